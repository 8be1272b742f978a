"""The options that name a cluster on other machines, for each command that can use one."""

from collections.abc import Callable
from functools import wraps
from inspect import signature
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import ki67dask
from ki67dask.cli.options import decimal

_TLS_FILE = Annotated[Path | None, Option(metavar="PEM", help="For a scheduler that uses TLS.")]
# Each key is a field of `Remote`.
CLUSTER_OPTIONS = {
    "scheduler": Annotated[
        str | None,
        Option(metavar="ADDRESS", help="Join a running cluster, by its address or scheduler file."),
    ],
    "tls_ca_file": _TLS_FILE,
    "tls_cert": _TLS_FILE,
    "tls_key": _TLS_FILE,
    "cluster": Annotated[
        Path | None,
        Option(metavar="FILE", help="Start a cluster on SLURM or Kubernetes, from TOML."),
    ],
    "timeout": Annotated[
        float | None,
        Option(parser=decimal, metavar="SECONDS", help="How long to wait for a cluster's workers."),
    ],
}


def with_cluster_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the parameter `remote` with these options. It is None if none of them is given.

    Typer cannot share a group of options, and reads them from each command's signature.
    """

    @wraps(command)
    def run(**given: Any) -> None:
        named = {name: given.pop(name) for name in CLUSTER_OPTIONS}
        unset = all(value is None for value in named.values())
        command(**given, remote=None if unset else ki67dask.Remote(**named))

    parameters = list(signature(command).parameters.values())
    at = [parameter.name for parameter in parameters].index("remote")
    parameters[at : at + 1] = [
        parameters[at].replace(name=name, annotation=option)
        for name, option in CLUSTER_OPTIONS.items()
    ]
    run.__signature__ = signature(command).replace(parameters=parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
