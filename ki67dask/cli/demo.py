from pathlib import Path
from typing import Annotated

from typer import Exit, Option

import ki67dask
from ki67dask.cli.options import Workers

SHAPE = (4000, 5200)  # 1 × 1.3 mm
NAME = "rendered-ki67"


def demo(
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the slide and its results.")],
    workers: Workers = None,
) -> None:
    """Render a Ki67 slide whose truth is known, and score it.

    Example: ki67dask demo --out demo
    """
    from ki67dask.cli.terminal import terminal
    from ki67dask.files import make_writable_folder
    from ki67dask.synthetic.slide import render_slide

    make_writable_folder(out)
    slide = out / f"{NAME}.tif"
    with terminal() as watcher:
        watcher.note(f"Rendering {slide}")
        truth = render_slide(slide, SHAPE, zoom=2, seed=7)
        truth.insert(0, "slide", NAME)
        truth.round(1).to_csv(out / f"{NAME}-truth.csv", index=False)
        score = ki67dask.score(slide, out, workers=workers, watcher=watcher).iloc[0]
    if score.status != "scored":
        raise Exit(1)
    print(
        f"True index:     {100 * (truth.label == 'positive').mean():.1f}% of {len(truth):,} nuclei"
    )
    print(
        f"Measured index: {score.ki67_percent:.1f}% of {score.positive + score.negative:,} nuclei"
    )
    print(f"Report: {(out / score.folder / 'report.html').absolute()}")
