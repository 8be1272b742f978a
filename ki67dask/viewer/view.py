"""Show a folder of results in the browser, from a server on this machine."""

from __future__ import annotations

import re
import threading
import webbrowser
from contextlib import AbstractContextManager
from http import HTTPStatus
from pathlib import Path
from typing import Any

from ki67dask.analysis.file_names import REPORT, THUMBNAIL
from ki67dask.cohort.inputs import Inputs
from ki67dask.cohort.records import STATUS
from ki67dask.cohort.results import open_scores
from ki67dask.cohort.sources import Sources
from ki67dask.errors import UsageError
from ki67dask.scoring.row import COLUMNS
from ki67dask.storage.locations import AnyPath, Location, locate
from ki67dask.storage.stamped import hash_of, read_stamped
from ki67dask.viewer.deep_zoom import Tile
from ki67dask.viewer.drawing import format_percents
from ki67dask.viewer.server import REPORT_POLICY, Reply, Server
from ki67dask.viewer.slide import ShownSlide, current_record

_OPEN_AT_ONCE = 3  # slides, each with its nuclei in memory
_TILE = re.compile(r"([\w-]+)/(-?[0-9]{1,2})/([0-9]{1,6})/([0-9]{1,6})")
_ABSENT = Reply.refusal(HTTPStatus.NOT_FOUND)
_OUTDATED = Reply.refusal(HTTPStatus.GONE, "This slide or its results have changed.")


def view(folder: AnyPath, *, slides: Inputs = (), port: int = 0, browser: bool = True) -> Viewer:
    """Serve the results of `score` to a browser on this machine, until the viewer is closed.

    Parameters
    ----------
    folder : What `score` wrote: a path or a URL. Nothing is written to it.
    slides : Slides, folders or manifests in which to look for slides that have moved.
    port : On 127.0.0.1; by default, any that is free.
    browser : Open the page in the default browser.

    Returns
    -------
    The running viewer, without waiting. Its `url` holds a secret, without which nothing is served.

    Examples
    --------
    >>> _ = ki67dask.score("slide.svs", "results")
    >>> with ki67dask.view("results", browser=False) as viewer:
    ...     viewer.url.startswith("http://127.0.0.1:")
    True
    """
    viewer = Viewer(_Results(locate(folder), slides), port)
    if browser:  # In a thread, since a terminal browser would block.
        threading.Thread(target=webbrowser.open, args=[viewer.url], daemon=True).start()
    return viewer


class Viewer(AbstractContextManager["Viewer"]):
    def __init__(self, results: _Results, port: int) -> None:
        self._results, self._server = results, Server(port, results.answer)
        self.url = self._server.url
        self._thread = threading.Thread(target=self._server.serve_forever, args=[0.1], daemon=True)
        self._thread.start()

    def wait(self) -> None:
        """Until Ctrl-C, or until another thread closes the viewer."""
        while self._thread.is_alive():
            self._thread.join(1)  # On Windows, Ctrl-C cannot end an endless wait.

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
        self._results.close()

    def __exit__(self, *_: object) -> None:
        self.close()


class _Results:
    """The page names a slide by a hash of its row, so no request names a file, or an old result."""

    def __init__(self, out: Location, inputs: Inputs) -> None:
        self._out, self._lock, self._closed = out, threading.Lock(), False
        self._shown: dict[str, ShownSlide] = {}  # the last one used comes last
        if (out / STATUS).is_file():
            raise UsageError(f"{out} is one slide's folder; give {out.parent}, which holds it.")
        if not self._list():
            raise UsageError(
                f"{out} holds no results of `ki67dask score`; give the folder that was its --out."
            )
        self._sources = Sources(out, inputs)

    def _list(self) -> list[dict[str, Any]]:
        self._rows = rows = {hash_of(row)[:20]: row for row in open_scores(self._out).rows()}
        return [
            {"id": key} | format_percents({name: row[name] for name in (*COLUMNS, "pictured")})
            for key, row in rows.items()
        ]

    def close(self) -> None:
        self._closed = True
        while self._shown:
            self._shown.popitem()[1].close()

    def answer(self, path: str, body: bytes | None) -> Reply:
        if self._closed:
            return _ABSENT
        if path == "slides":
            return Reply.of({"folder": self._out.name, "slides": self._list()})
        key, _, part = path.partition("/")
        if not (row := self._rows.get(key)):
            return _OUTDATED if re.fullmatch("[0-9a-f]{20}", key) else _ABSENT
        if part in (REPORT, THUMBNAIL):
            return self._file(row, part)
        tile = _TILE.fullmatch(part)
        slide = self._open(key, row, again=part == "about")
        if not slide or not slide.is_current(age_s=1 if tile else 0):
            return _OUTDATED
        if tile:
            content = slide.tile(tile[1], Tile(*map(int, tile.groups()[1:])))
            kind = "image/jpeg" if tile[1] == "slide" else "image/png"
            return Reply(content, kind) if content else _ABSENT
        if part == "about":
            return Reply.of(slide.describe())
        if part == "progress":
            return Reply.of(slide.progress())
        if part == "count" and body is not None:
            return Reply.of(slide.count(body))
        scale = slide.scale(part.removesuffix("/scale"))
        return Reply.of(scale) if scale else _ABSENT

    def _file(self, row: dict[str, Any], name: str) -> Reply:
        path = self._out / row["folder"] / name
        linked = isinstance(path, Path) and path.is_symlink()
        if linked or not (path.is_file() and current_record(path.parent, row)):
            return _ABSENT
        kind = "text/html; charset=utf-8" if name == REPORT else "image/jpeg"
        return Reply(path.read_bytes(), kind, policy=REPORT_POLICY)

    def _open(self, key: str, row: dict[str, Any], *, again: bool) -> ShownSlide | None:
        """With `again`, a slide whose files have changed, or were missing, is opened again."""
        with self._lock:
            slide = self._shown.pop(key, None)
            if slide and again and not (slide.image and slide.is_current(age_s=0)):
                slide.close()
                slide = None
            if not slide:
                folder = self._out / row["folder"]
                status = read_stamped(folder / STATUS)
                if not status or status["wanted"] != row["wanted"]:
                    return None
                slide = ShownSlide(folder, row, status["contents"], self._sources)
            self._shown[key] = slide
            if len(self._shown) > _OPEN_AT_ONCE:
                self._shown.pop(next(iter(self._shown))).close()
            return slide
