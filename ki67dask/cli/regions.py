from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Exit, Option

import ki67dask
from ki67dask.cli import options

if TYPE_CHECKING:
    from ki67dask.workflows.regions.row import SlideRegions


def regions(
    inputs: Annotated[
        list[str], Argument(metavar="INPUT...", help="Slides, folders or manifests.")
    ],
    out: Annotated[str, Option(metavar="DIR", help="The folder for tables and review pages.")],
    window_px: Annotated[
        int | None,
        Option(
            metavar="N",
            help="Window side, in the slide's own pixels. [default: 64 µm; with no pixel size, 32]",
        ),
    ] = None,
    truth: Annotated[
        str | None, Option(metavar="GEOJSON", help="Evaluate against this outline of the tumour.")
    ] = None,
    threshold: Annotated[
        float,
        Option(
            parser=options.decimal,
            metavar="OD",
            help="Regions whose DAB differs by no more optical density than this are alike.",
        ),
    ] = 0.05,
    nuclei: Annotated[
        Literal["absorbance", "yiq"],
        Option(case_sensitive=False, help="How nuclei are found; yiq is the paper's way."),
    ] = "absorbance",
    mpp: options.Mpp = None,
    roi: Annotated[
        str | None, Option(metavar="GEOJSON", help="Use only the windows in these annotations.")
    ] = None,
    block_px: Annotated[
        int, Option(metavar="N", help="Side of one task's block. It changes no result.")
    ] = 4096,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    tls_ca_file: options.TlsFile = None,
    tls_cert: options.TlsFile = None,
    tls_key: options.TlsFile = None,
    cluster: options.ClusterFile = None,
    timeout: options.Timeout = None,
) -> None:
    """Find tumour and normal regions by nuclear density, and compare a marker between them.

    Example: ki67dask regions liver.svs --out regions
    """
    remote = options.remote_of(scheduler, tls_ca_file, tls_cert, tls_key, cluster, timeout)
    from ki67dask.cli.terminal import printable, terminal
    from ki67dask.report.regions_page import DENSE_IS_NOT_TUMOUR

    def regions_done(row: "SlideRegions") -> None:
        if row.status == "failed":
            watcher.note(f"error: {printable(row.message)}")
        else:
            print(printable(_describe(row)), flush=True)

    with terminal() as watcher:
        watcher.regions_done = regions_done  # type: ignore[method-assign]
        rows = ki67dask.compare_regions(
            inputs,
            out,
            window_px=window_px,
            truth=truth,
            threshold=threshold,
            nuclei=nuclei,
            mpp=mpp,
            roi=roi,
            block_px=block_px,
            workers=workers,
            client=remote,
            watcher=watcher,
        )
    out, failed = out.rstrip("/"), (rows.status == "failed").any()
    if (rows.status == "scored").any():
        print(DENSE_IS_NOT_TUMOUR)
    print(f"Table: {out}/regions.csv")
    if len(rows) > 1:
        print(f"Review: {out}/index.html")
    elif not failed:
        print(printable(f"Review: {out}/{rows.folder[0]}/report.html"))
    if failed:
        raise Exit(1)


def _describe(row: "SlideRegions") -> str:
    from ki67dask.report.regions_page import VERDICTS

    parts = []
    if row.tumour_windows:
        parts.append(f"{row.tumour_windows:,} tumour and {row.normal_windows:,} normal windows.")
    if row.difference is not None:
        interval = f"{row.ci_low:+z.3f} to {row.ci_high:+z.3f}"
        parts.append(f"Tumour less normal: {row.difference:+z.3f} OD ({interval}).")
    if row.verdict:
        parts.append(f"{VERDICTS[row.verdict]}.")
    if row.f_score is not None:
        parts.append(
            f"F-score {row.f_score:.3f}, accuracy {row.accuracy:.3f} (F-score at the mean density "
            f"{row.mean_f_score or 0:.3f}, by an SVM {row.svm_f_score or 0:.3f})."
        )
    return f"{row.slide}: {' '.join([*parts, row.message])}".rstrip()
