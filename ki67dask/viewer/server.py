"""An HTTP server on loopback that answers only its own page.

Every path starts with a secret. That is not a cookie, since browsers send those to every port.
"""

import html
import json
import re
import secrets
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib.resources import files
from socketserver import ThreadingTCPServer
from typing import Any
from urllib.parse import parse_qsl

from pydantic import TypeAdapter, ValidationError

from ki67dask.errors import Ki67Error, UsageError
from ki67dask.slides.annotation_files import MAX_BYTES

# The port is free to differ, as it does through an SSH tunnel.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")
_CLOSED = "default-src 'none'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
_PAGE_POLICY = (
    f"{_CLOSED}; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
    "connect-src 'self'"
)
REPORT_POLICY = f"{_CLOSED}; style-src 'unsafe-inline'; img-src data:; sandbox allow-modals"
_HEADERS = {
    "Cache-Control": "no-store",  # No picture of a patient's tissue stays on the disk.
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_KINDS = {"html": "text/html", "js": "text/javascript", "css": "text/css", "txt": "text/plain"}


_OLD_ADDRESS = (
    "This address is incomplete, or is from an earlier start of the viewer. Open the one that "
    "`ki67dask view` printed. Your edits are in the results folder."
)
_adapter = cache(TypeAdapter)


@dataclass(frozen=True)
class Request:
    path: str  # after the secret
    query: dict[str, str]
    body: bytes | None  # of a POST


def parsed(kind: Any, given: bytes | dict[str, str]) -> Any:
    """JSON or a query, as a pydantic type."""
    try:
        adapter = _adapter(kind)
        if isinstance(given, bytes):
            return adapter.validate_json(given)
        return adapter.validate_python(given)
    except ValidationError as error:
        reason = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise UsageError(f"That cannot be used: {reason}.") from error


@dataclass(frozen=True)
class Reply:
    content: bytes
    kind: str
    status: HTTPStatus = HTTPStatus.OK
    policy: str = _PAGE_POLICY

    @classmethod
    def of(cls, value: Any, status: HTTPStatus = HTTPStatus.OK) -> "Reply":
        return cls(json.dumps(value, allow_nan=False).encode(), "application/json", status)

    @classmethod
    def refusal(cls, status: HTTPStatus, message: str = "") -> "Reply":
        return cls.of({"error": message or status.phrase}, status)

    def as_page(self) -> "Reply":
        """A refusal, for someone who has opened its address."""
        message = html.escape(json.loads(self.content)["error"])
        style = "font: 18px/1.5 system-ui; max-width: 36em; margin: 4em auto"
        page = f'<!doctype html><title>ki67dask</title><p style="{style}">{message}</p>'
        return Reply(page.encode(), "text/html; charset=utf-8", self.status)


class Server(ThreadingTCPServer):
    daemon_threads = True
    allow_reuse_address = sys.platform != "win32"  # There, it would share a port that is in use.
    request_queue_size = 64

    def __init__(self, port: int, answer: Callable[[Request], Reply]) -> None:
        self.answer, self.secret = answer, secrets.token_urlsafe(24)
        self.page = {
            file.name: Reply(file.read_bytes(), f"{_KINDS[suffix]}; charset=utf-8")
            for file in (files("ki67dask.viewer") / "page").iterdir()
            if (suffix := file.name.rpartition(".")[2]) in _KINDS
        }
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except (OSError, OverflowError) as error:
            raise UsageError(
                f"Cannot listen on port {port} ({error}); choose another, or leave --port out."
            ) from error

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_address[1]}/{self.secret}/"

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # The browser cancelled the request.
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = 120

    def do_GET(self) -> None:
        try:
            reply = self._reply()
        except (Ki67Error, OSError) as error:
            reply = Reply.refusal(HTTPStatus.UNPROCESSABLE_ENTITY, str(error))
        if reply.status != HTTPStatus.OK and "text/html" in self.headers.get("Accept", ""):
            reply = reply.as_page()
        self.send_response(reply.status)
        own = {"Content-Type": reply.kind, "Content-Length": str(len(reply.content))}
        if reply.status != HTTPStatus.OK:  # Its body may not have been read.
            own["Connection"] = "close"
        for name, value in (_HEADERS | own | {"Content-Security-Policy": reply.policy}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply.content)

    do_POST = do_GET

    def _reply(self) -> Reply:
        address, _, query = self.path.partition("?")
        secret, slash, path = address.removeprefix("/").partition("/")
        known = slash and secrets.compare_digest(secret.encode(), self.server.secret.encode())
        if not (known and self._is_own_page(path)):
            return Reply.refusal(HTTPStatus.FORBIDDEN, _OLD_ADDRESS)
        request = Request(path, dict(parse_qsl(query)), None)
        if self.command == "GET":
            return self.server.page.get(path or "index.html") or self.server.answer(request)
        length = self.headers.get("Content-Length", "")
        if not re.fullmatch("[0-9]{1,12}", length) or int(length) > MAX_BYTES:
            return Reply.refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        return self.server.answer(replace(request, body=self.rfile.read(int(length))))

    def _is_own_page(self, path: str) -> bool:
        header, host = self.headers.get, self.headers.get("Host", "")
        # A link in a notebook may lead here; that page learns nothing by it.
        followed_link = not path and header("Sec-Fetch-Dest") == "document"
        return (
            bool(_LOOPBACK.fullmatch(host))
            and header("Origin") in (None, f"http://{host}")
            and (header("Sec-Fetch-Site") in (None, "none", "same-origin") or followed_link)
        )

    def log_message(self, format: str, *args: Any) -> None:
        """A log would hold the secret."""
