"""Where a file is: a local path, or a URL on an object store."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, Union, cast
from urllib.parse import unquote

from ki67dask.errors import UsageError

if TYPE_CHECKING:
    from upath import UPath

# UPath is only named here: it imports fsspec, which local runs and `--help` need not wait for.
Location: TypeAlias = Union[Path, "UPath"]
AnyPath: TypeAlias = Union[str, os.PathLike[str], "UPath"]

_URL = re.compile(r"((?:\w+::)*)([a-z][a-z0-9+.-]+)://(.*)", re.IGNORECASE | re.DOTALL)
# A secret may hold a slash, so the "@" after "key:secret" can come anywhere.
_CREDENTIALS = re.compile(r"[^/]*@|[^/]*:(?!\d+/).*@", re.DOTALL)
# In Azure's URLs, the name before the "@" is a container's.
_AZURE = re.compile(
    r"(az|abfss?)://[a-z0-9$-]{3,63}@[a-z0-9]+\.(dfs|blob)\.core\.windows\.net(/|$)"
)
_MANGLED = re.compile(r"(s3|gs|az|abfss?|https?):[/\\]")
_KEYS_REMEDY = "give keys and endpoints in the environment or in fsspec's configuration"


def locate(given: AnyPath) -> Location:
    """An absolute `Path` for anything local, and a `UPath` for a URL."""
    if getattr(given, "located", False):
        return cast("UPath", given)
    if getattr(given, "storage_options", None):  # Tasks would carry them to the scheduler.
        raise UsageError(f"A UPath with storage options cannot be used; {_KEYS_REMEDY}.")
    text = os.fspath(given) if isinstance(given, os.PathLike) else str(given)
    url = _URL.fullmatch(text)
    if not url:
        if mangled := _MANGLED.match(text):
            raise UsageError(
                f"A URL starts with {mangled[1]}://; in Python, give it as a str and not a Path."
            )
        return Path(text).absolute()
    chain, protocol, rest = url[1], url[2].lower(), url[3]
    if protocol == "file" and not chain:
        return Path(re.sub(r"^localhost(?=/)|^/(?=[A-Za-z]:/)", "", unquote(rest))).absolute()
    # None of these messages quotes the URL, which may hold a secret.
    if chain or "::" in rest:
        raise UsageError("Chained URLs (with '::') cannot be used; give the file's own URL.")
    if (_CREDENTIALS.match(rest) and not _AZURE.match(f"{protocol}://{rest}")) or "?" in rest:
        raise UsageError(
            f"A {protocol}:// URL holds credentials or a query, which would end up in logs and "
            f"results; give the plain URL, and {_KEYS_REMEDY}."
        )
    from ki67dask.storage.object_store import open_url

    return open_url(protocol, rest).resolve()


def beside(folder: Location, text: str) -> Location:
    """Resolve a path that is written in a file in `folder`. URLs and absolute paths are kept."""
    if _URL.fullmatch(text):
        return locate(text)
    if isinstance(folder, Path):
        return folder / text
    # A manifest on an object store may name files on a mounted disk.
    return locate(text) if Path(text).is_absolute() else (folder / text).resolve()


def canonical(location: Location) -> str:
    """The same text for every way to name one file."""
    # `Path.resolve` raises for a link to itself.
    return os.path.realpath(location) if isinstance(location, Path) else str(location.resolve())
