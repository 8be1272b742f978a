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
    import pandas as pd

    from ki67dask.cli.terminal import terminal
    from ki67dask.storage.files import make_writable_folder, replace_text
    from ki67dask.synthetic.slide import render_slide

    make_writable_folder(out)
    slide, marks = out / f"{NAME}.tif", out / f"{NAME}-truth.csv"
    with terminal() as watcher:
        if not (slide.exists() and marks.exists()):
            watcher.note(f"Rendering {slide}")
            marks.unlink(missing_ok=True)  # Written last, it shows that the slide is complete.
            truth = render_slide(slide, SHAPE, zoom=2, seed=7)
            truth.insert(0, "slide", NAME)
            replace_text(marks, truth.round(1).to_csv(index=False))
        truth = pd.read_csv(marks)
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
