"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, BadParameter, Option

import ki67dask


def decimal(text: str) -> float:
    try:
        return float(str(text).replace(",", "."))
    except ValueError:
        raise BadParameter(f"{text!r} is not a number; write it as 0.25, for example.") from None


Mpp = Annotated[
    float | None,
    Option(parser=decimal, metavar="UM", help="Pixel size in µm, in place of the file's."),
]
Workers = Annotated[
    int | None, Option(metavar="N", help="Worker processes. [default: as cores and memory allow]")
]
Scheduler = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="Join a running cluster, by its address or scheduler file."),
]
TlsFile = Annotated[Path | None, Option(metavar="PEM", help="For a scheduler that uses TLS.")]
ClusterFile = Annotated[
    Path | None, Option(metavar="FILE", help="Start a cluster on SLURM or Kubernetes, from TOML.")
]
Timeout = Annotated[
    float | None,
    Option(parser=decimal, metavar="SECONDS", help="How long to wait for a cluster's workers."),
]
ModelFile = Annotated[
    str | None, Option(metavar="FILE", help="A model from `train`. [default: the bundled one]")
]
DabCutoff = Annotated[
    float | None,
    Option(
        parser=decimal,
        metavar="OD",
        help="Call nuclei positive from this optical density of DAB. [default: the model decides]",
    ),
]
Device = Annotated[
    Literal["auto", "cpu", "gpu"],
    Option(case_sensitive=False, help="Where the network runs; auto takes GPUs if there are any."),
]
Precision = Annotated[
    Literal["auto", "float32"], Option(help="auto is half precision where that is fast.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Manifest = Annotated[Path, Argument(metavar="MANIFEST", help="The slides, with their roi if any.")]
PointsFile = Annotated[
    Path, Argument(metavar="POINTS", help="A table of slide,x,y,label, or QuPath GeoJSON.")
]


def remote_of(
    scheduler: str | None,
    tls_ca_file: Path | None,
    tls_cert: Path | None,
    tls_key: Path | None,
    cluster: Path | None,
    timeout: float | None,
) -> "ki67dask.Remote | None":
    """The cluster that these options name; None for one on this machine."""
    if all(one is None for one in (scheduler, tls_ca_file, tls_cert, tls_key, cluster, timeout)):
        return None
    return ki67dask.Remote(
        scheduler=scheduler,
        tls_ca_file=tls_ca_file,
        tls_cert=tls_cert,
        tls_key=tls_key,
        cluster=cluster,
        timeout=timeout,
    )
