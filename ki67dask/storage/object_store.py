"""URLs as paths, on an fsspec file system that never hides a failure.

An unwrapped back end answers "not a file" when the network is down, takes `case[1]` for a pattern
when it deletes, fetches up to 50 MB for a small read, and raises errors of its own.
"""

import glob
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import fsspec
from fsspec.spec import AbstractBufferedFile, AbstractFileSystem
from upath import UPath
from upath.registry import get_upath_class

from ki67dask.errors import StorageError, UsageError

# A task reads about 300 kB of consecutive bytes from each row of a slide's tiles.
BLOCK_BYTES = 2**18
_CACHED_BLOCKS = 64
_DRIVERS = {
    "s3": "ki67dask's s3 extra (pip install '.[s3]' in its folder)",
    **dict.fromkeys(["gs", "gcs"], "gcsfs"),
    **dict.fromkeys(["az", "abfs", "abfss"], "adlfs"),
}
# Otherwise s3fs asks for each chunk's size before reading it.
_OPTIONS: dict[str, dict[str, Any]] = {"s3": {"max_concurrency": 1}}


def open_url(protocol: str, rest: str) -> UPath:
    if protocol not in _DRIVERS:
        known = ", ".join(f"{name}://" for name in _DRIVERS)
        raise UsageError(f"{protocol}:// URLs cannot be used; give a path, or one of {known}.")
    try:
        fsspec.get_filesystem_class(protocol)
    except ImportError as error:
        raise UsageError(
            f"{protocol}:// URLs need {_DRIVERS[protocol]}; install it here and on every worker."
        ) from error
    if not rest or rest.startswith("/"):
        raise UsageError(f"A {protocol}:// URL must start with its bucket.")
    return _path_class(protocol)(f"{protocol}://{rest.rstrip('/')}")


@cache
def _path_class(protocol: str) -> type[UPath]:
    base: Any = get_upath_class(protocol)

    class Url(base):  # type: ignore[misc]
        located = True

        def __new__(cls, *args: Any, **options: Any) -> "Url":
            return object.__new__(cls)  # UPath would pick the class registered for the protocol.

        def __reduce__(self) -> tuple[Any, ...]:
            return open_url, (protocol, str(self).partition("://")[2])

        def __str__(self) -> str:
            """UPath moves an Azure account from the URL to its options."""
            text, account = str(super().__str__()), self.storage_options.get("account_name")
            host = f"@{account}.dfs.core.windows.net" if account else ""
            return re.sub(r"^\w+://[^/@]+(?=/|$)", lambda start: start[0] + host, text)

        @classmethod
        def _fs_factory(cls, url: str, _: str, options: dict[str, Any]) -> "ObjectStore":
            return ObjectStore(protocol, options.get("account_name"))

        def read_bytes(self) -> bytes:
            return bytes(self.fs.cat_file(self.path))

    return Url


class ObjectStore(AbstractFileSystem):  # type: ignore[misc]
    """Names are literal, nothing is cached, and only an absent file raises FileNotFoundError.

    The back end finds its own keys, in the environment of the process that uses it.
    """

    cachable = False

    def __init__(self, protocol: str, account: str | None = None) -> None:
        super().__init__()
        self.protocol = protocol
        options = _OPTIONS.get(protocol, {}) | ({"account_name": account} if account else {})
        self._inner = inner = fsspec.filesystem(protocol, use_listings_cache=False, **options)
        # adlfs prefers a connection string to the account, and would read another's files.
        connection = getattr(inner, "connection_string", None)
        if account and connection and f"AccountName={account}" not in connection.split(";"):
            raise StorageError(
                f"The Azure connection string is not for the account {account}; set "
                "AZURE_STORAGE_CONNECTION_STRING to that account's, or unset it."
            )
        self._strip_protocol, self._parent = inner._strip_protocol, inner._parent

    def _call(self, method: str, path: str, *args: Any, **options: Any) -> Any:
        with _as_storage_error(self.unstrip_protocol(path)):
            return getattr(self._inner, method)(path, *args, **options)

    def info(self, path: str, **options: Any) -> Any:
        return self._call("info", path)

    def ls(self, path: str, detail: bool = True, **options: Any) -> Any:
        return self._call("ls", path, detail=detail)

    def find(self, path: str, *, detail: bool = False, **options: Any) -> Any:
        found = self._call("find", path, detail=True, **options)
        if not options.get("withdirs"):  # s3fs gives an empty folder, and its marker, as files.
            found = {name: info for name, info in found.items() if _is_file(info)}
        return found if detail else list(found)

    def cat_file(self, path: str, start: int | None = None, end: int | None = None) -> Any:
        return self._call("cat_file", path, start=start, end=end)

    def pipe_file(self, path: str, value: bytes) -> None:
        self._call("pipe_file", path, value)

    def put_file(self, local: str, path: str) -> None:
        with _as_storage_error(self.unstrip_protocol(path)):
            self._inner.put_file(local, path)

    def cp_file(self, source: str, target: str) -> None:
        self._call("cp_file", source, target)

    def rm(self, path: str, recursive: bool = False) -> None:
        if recursive:
            self._call("rm", glob.escape(path), recursive=True)
            if self.isdir(path):
                self._prune(path)
        else:
            self._call("rm_file", path)

    def _prune(self, path: str) -> None:
        """A store that has real folders, as SeaweedFS does, goes on listing them once empty."""
        with suppress(FileNotFoundError):
            for entry in self.ls(path):
                name = entry["name"].rstrip("/")
                if entry["type"] == "directory" and name != path:
                    self._prune(name)
        self._call("rm_file", path)

    def _kind(self, path: str) -> str | None:
        try:
            return str(self.info(path)["type"])
        except FileNotFoundError:
            return None

    def exists(self, path: str, **options: Any) -> bool:
        return self._kind(path) is not None

    def isfile(self, path: str) -> bool:
        return self._kind(path) == "file"

    def isdir(self, path: str) -> bool:
        return self._kind(path) == "directory"

    def _open(self, path: str, mode: str = "rb", **options: Any) -> "_Object":
        if options.get("cache_type") == "none":
            return _Object(self, path, mode, cache_type="none")
        blocks = {"maxblocks": _CACHED_BLOCKS}
        return _Object(self, path, mode, BLOCK_BYTES, cache_type="blockcache", cache_options=blocks)


class _Object(AbstractBufferedFile):  # type: ignore[misc]
    """Read by ranges; written in one piece, as it is closed."""

    def _fetch_range(self, start: int, end: int) -> Any:
        end = min(end, self.size)
        return self.fs.cat_file(self.path, start, end) if start < end else b""

    def _upload_chunk(self, final: bool = False) -> bool:
        if final:
            self.fs.pipe_file(self.path, self.buffer.getvalue())
        return final


def _is_file(info: dict[str, Any]) -> bool:
    return info["type"] == "file" and not info["name"].endswith("/")


@contextmanager
def _as_storage_error(url: str) -> Iterator[None]:
    """A back end's message is never quoted, since it may hold a key or a signed URL."""
    try:
        yield
    except FileNotFoundError as error:
        if "NoSuchBucket" in str(error.__cause__) or url.rstrip("/").count("/") == 2:
            raise StorageError(
                f"There is no bucket for {url}; check its name and the endpoint, or create it."
            ) from None
        raise FileNotFoundError(2, "No such file or directory", url) from None
    except Exception as error:
        if isinstance(error, PermissionError) or "Credentials" in type(error).__name__:
            raise StorageError(
                f"Access to {url} is denied; check the keys (for S3, AWS_ACCESS_KEY_ID and "
                "AWS_SECRET_ACCESS_KEY) and their rights, here and on every worker."
            ) from None
        cause = error.__cause__ or error
        code = re.match(r"An error occurred \((\w+)\)", str(cause))  # S3's, such as QuotaExceeded
        reason = code[1] if code else type(cause).__name__
        raise StorageError(
            f"The store of {url} does not answer correctly ({reason}); check the network and the "
            "endpoint (for S3, AWS_ENDPOINT_URL), and run the command again."
        ) from None
