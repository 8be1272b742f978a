"""Pages from templates. Whatever goes into one is escaped."""

import base64
import hashlib
from typing import Any

import jinja2

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("ki67dask.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
)


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(values)


def source_of(name: str) -> str:
    assert _TEMPLATES.loader
    return _TEMPLATES.loader.get_source(_TEMPLATES, name)[0]


def script_hash(script: str) -> str:
    """What a page's Content-Security-Policy names to let this script, and no other, run."""
    return base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
