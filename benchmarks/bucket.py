"""A folder as a slow S3 bucket on loopback, with only what reading a file needs."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

DELAY_S = 0.03  # of each request


@contextmanager
def slow_bucket(folder: Path) -> Iterator[list[str]]:
    """Gives the `env` command under which s3://slides/NAME is a file of `folder`."""
    files = {f"/slides/{file.name}": file for file in folder.glob("*.tif")}

    class Handler(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def do_GET(self) -> None:
            time.sleep(DELAY_S)
            if not (file := files.get(self.path)):
                return self.send_error(404)
            size, asked = file.stat().st_size, self.headers["Range"]
            first, last = map(int, asked.removeprefix("bytes=").split("-")) if asked else (0, size)
            length = min(last + 1, size) - first
            self.send_response(206 if asked else 200)
            self.send_header("ETag", f'"{file.stat().st_mtime_ns}"')
            self.send_header("Content-Length", str(length))
            self.end_headers()
            if self.command == "GET":
                with file.open("rb") as content:
                    self.connection.sendfile(content, first, length)
            return None

        do_HEAD = do_GET

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler, bind_and_activate=False) as server:
        server.request_queue_size = 64
        server.server_bind()
        server.server_activate()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        settings = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            **dict.fromkeys(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], "benchmark"),
            **dict.fromkeys(["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"], os.devnull),
            "no_proxy": "127.0.0.1",
        }
        others = [f"--unset={name}" for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]
        try:
            yield ["env", *others, *(f"{name}={value}" for name, value in settings.items())]
        finally:
            server.shutdown()
