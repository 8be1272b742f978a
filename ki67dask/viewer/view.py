"""Review a folder of results in the browser, from a server on this machine."""

from __future__ import annotations

import threading
import webbrowser
from contextlib import AbstractContextManager
from functools import partial

from ki67dask.cohort.inputs import Inputs
from ki67dask.storage.locations import AnyPath, locate
from ki67dask.viewer.cohort import ShownCohort
from ki67dask.viewer.routes import answer
from ki67dask.viewer.server import Server


def view(folder: AnyPath, *, slides: Inputs = (), port: int = 0, browser: bool = True) -> Viewer:
    """Serve results to a browser on this machine, for review, until the viewer is closed.

    Parameters
    ----------
    folder : What `score` wrote: a path or a URL. Edits are saved in it, and its tables follow them.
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
    viewer = Viewer(ShownCohort(locate(folder), slides), port)
    if browser:  # In a thread, since a terminal browser would block.
        threading.Thread(target=webbrowser.open, args=[viewer.url], daemon=True).start()
    return viewer


class Viewer(AbstractContextManager["Viewer"]):
    def __init__(self, cohort: ShownCohort, port: int) -> None:
        self._cohort, self._server = cohort, Server(port, partial(answer, cohort))
        self.url = self._server.url
        self._thread = threading.Thread(target=self._server.serve_forever, args=[0.1], daemon=True)
        self._thread.start()
        cohort.catch_up()

    def wait(self) -> None:
        """Until Ctrl-C, or until another thread closes the viewer."""
        while self._thread.is_alive():
            self._thread.join(1)  # On Windows, Ctrl-C cannot end an endless wait.

    def close(self) -> None:
        """It returns when the tables show every edit, and raises if they cannot."""
        self._server.shutdown()
        self._server.server_close()
        self._cohort.close()

    def __exit__(self, *_: object) -> None:
        self.close()
