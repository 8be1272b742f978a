"""Pages from templates. Every value is escaped."""

import base64
import hashlib
from collections.abc import Sequence
from typing import Any

import jinja2

_FILES = jinja2.PackageLoader("ki67dask.report")
_TEMPLATES = jinja2.Environment(
    loader=_FILES, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
)


def render(template: str, *, scripts: Sequence[str] = (), **values: Any) -> str:
    """The page's Content-Security-Policy lets these `scripts` run, and no others."""
    script = "\n".join(_FILES.get_source(_TEMPLATES, name)[0] for name in scripts)
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return _TEMPLATES.get_template(template).render(values, script=script, script_hash=script_hash)
