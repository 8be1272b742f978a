from contextlib import suppress
from typing import Annotated

from typer import Argument, Option

import ki67dask
from ki67dask.cli import options


def view(
    folder: Annotated[str, Argument(metavar="DIR", help="What `score` wrote.")],
    slides: options.MovedSlides = None,
    port: Annotated[
        int, Option(metavar="N", min=0, max=65535, help="On 127.0.0.1; 0 is any that is free.")
    ] = 0,
    browser: Annotated[bool, Option(help="Open the page in the default browser.")] = True,
) -> None:
    """Review scored slides in the browser. Edits are saved in DIR. Ctrl-C ends it.

    Example: ki67dask view results
    """
    with (
        suppress(KeyboardInterrupt),
        ki67dask.view(folder, slides=slides or (), port=port, browser=browser) as viewer,
    ):
        print(f"Viewer: {viewer.url}", flush=True)
        print("Press Ctrl-C to stop it.", flush=True)
        viewer.wait()
