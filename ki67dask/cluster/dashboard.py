"""Make a scheduler's dashboard private, and add a page that says which slide is where.

dask scheduler --preload ki67dask.cluster.dashboard

As in the viewer, every path starts with a secret. Only a client can ask the scheduler for it.
"""

import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from functools import cache, partial
from importlib.resources import files
from typing import Any

import jinja2
from distributed import Client, Scheduler, SchedulerPlugin
from tornado import routing, web

TOPIC = "ki67dask"  # of the events that tell of a run: each has its `run`, and some a `slide`
_ADDRESS = "ki67dask-dashboard"


def dashboard_url(client: Client, port: int | None = None) -> str | None:
    """On the scheduler's own machine, or through a forwarded `port`. None without this preload."""
    found = client.get_metadata(_ADDRESS, None)
    return found and f"http://127.0.0.1:{port or found['port']}/{found['secret']}/slides"


def dask_setup(scheduler: Scheduler) -> None:
    secret, board = secrets.token_urlsafe(24), _Board()
    first_visit = cache(partial(_add_pages, scheduler, board))
    scheduler.http_server.request_callback = _Guard(scheduler.http_application, secret, first_visit)
    scheduler.set_metadata(
        [_ADDRESS], {"secret": secret, "port": scheduler.service_ports["dashboard"]}
    )
    scheduler.add_plugin(board)


def _add_pages(scheduler: Scheduler, board: "_Board") -> None:
    """Bokeh takes half a second to load, and most runs have no visitor."""
    application, links = scheduler.http_application, dict[str, Any]()
    with suppress(ImportError):  # as when Dask finds Bokeh too old
        from distributed.dashboard.scheduler import connect, template_variables

        if not application.applications:
            connect(application, scheduler.http_server, scheduler)
        links = template_variables(scheduler)
        links["pages"].insert(0, "slides")
    application.add_handlers(".*$", [("/slides", _Page, {"board": board, "links": links})])


class _Guard(routing.Router):
    def __init__(
        self, application: web.Application, secret: str, on_visit: Callable[[], None]
    ) -> None:
        self._application, self._prefix, self._on_visit = application, f"/{secret}/", on_visit

    def find_handler(self, request: Any, **options: Any) -> Any:
        length = len(self._prefix)
        if not secrets.compare_digest(request.path[:length].encode(), self._prefix.encode()):
            refusal = {"status_code": 403}
            return self._application.get_handler_delegate(request, web.ErrorHandler, refusal)
        self._on_visit()
        request.path, request.uri = request.path[length - 1 :], request.uri[length - 1 :]
        if request.path == "/":  # Dask would redirect it to a path without the secret.
            request.path = "/slides"
        return self._application.find_handler(request, **options)


class _Board(SchedulerPlugin):
    """The latest event of each run, and of each of its slides that is being worked on."""

    name = "ki67dask-slides"

    def __init__(self) -> None:
        self.runs: dict[str, dict[str, Any]] = {}
        self.slides: dict[tuple[str, str], dict[str, Any]] = {}

    def log_event(self, topic: str, msg: Any) -> None:
        if topic != TOPIC:
            return
        run, now = msg["run"], time.time()
        if "slide" not in msg:
            self.runs[run] = self.runs.get(run, {"began": now}) | msg | {"heard": now}
            self.slides = {
                key: slide
                for key, slide in self.slides.items()
                if key[0] != run or not (msg["over"] or key[1] in msg["ended"])
            }
        elif run in self.runs and not self.runs[run]["over"]:
            self.slides[run, msg["slide"]] = msg | {"began": now - msg["seconds"]}

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        for run in [run for run in self.runs.values() if run["client"] == client]:
            self.log_event(TOPIC, run | {"over": True})
            del self.runs[run["run"]]


class _Page(web.RequestHandler):
    def initialize(self, board: _Board, links: dict[str, Any]) -> None:
        self._board, self._links = board, links

    def get(self) -> None:
        loader = jinja2.PackageLoader("distributed.http")
        source = (files("ki67dask.cluster") / "slides.html").read_text("utf-8")
        page = jinja2.Environment(loader=loader, autoescape=True).from_string(source)

        def since(began: float, end: float | None = None) -> timedelta:
            return timedelta(seconds=round((end or time.time()) - began))

        self.set_header("Referrer-Policy", "same-origin")
        self.write(page.render(self._links, board=self._board, since=since))
