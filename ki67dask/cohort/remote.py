"""A cluster on other machines, to join or to start when there is work for it."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING

from ki67dask.cluster.join import Tls, joined_cluster
from ki67dask.cluster.recipe import Recipe, read_recipe
from ki67dask.cluster.start import started_cluster
from ki67dask.errors import UsageError

if TYPE_CHECKING:
    from distributed import Client

JOIN_TIMEOUT_S = 60


@dataclass(frozen=True, kw_only=True)
class Remote:
    """Give `scheduler` or `cluster`.

    Attributes
    ----------
    scheduler : The address or scheduler file of a running cluster, which is left running.
    tls_ca_file, tls_cert, tls_key : PEM files, if that scheduler uses TLS.
    cluster : A recipe for a cluster on SLURM or Kubernetes, which lasts as long as the run.
    timeout : Seconds to wait for the scheduler and its first worker.
    """

    scheduler: str | PathLike[str] | None = None
    tls_ca_file: str | PathLike[str] | None = None
    tls_cert: str | PathLike[str] | None = None
    tls_key: str | PathLike[str] | None = None
    cluster: str | PathLike[str] | None = None
    timeout: float | None = None

    def __post_init__(self) -> None:
        certified = self.tls_ca_file or self.tls_cert or self.tls_key
        if not (self.scheduler or self.cluster):
            raise UsageError("--timeout and the TLS options need --scheduler or --cluster.")
        if self.scheduler and self.cluster:
            raise UsageError("Give --scheduler or --cluster, not both.")
        if certified and self.cluster:
            raise UsageError("--cluster makes its own certificates; leave out the TLS options.")
        if certified and not (self.tls_ca_file and self.tls_cert):
            raise UsageError("TLS needs both --tls-ca-file and --tls-cert.")
        if self.timeout is not None and not 0 < self.timeout < math.inf:
            raise UsageError("--timeout must be a number of seconds above 0.")

    @cached_property
    def recipe(self) -> Recipe | None:
        return read_recipe(Path(self.cluster)) if self.cluster else None

    def connect(
        self, *, wanted: Callable[[], int], gpus: bool, note: Callable[[str], None]
    ) -> AbstractContextManager[Client]:
        if self.recipe:
            return started_cluster(
                self.recipe, wanted=wanted, gpus=gpus, timeout=self.timeout, note=note
            )
        tls = None
        if self.tls_ca_file and self.tls_cert:
            key = Path(self.tls_key) if self.tls_key else None
            tls = Tls(Path(self.tls_ca_file), Path(self.tls_cert), key)
        timeout = self.timeout or JOIN_TIMEOUT_S
        return joined_cluster(fspath(self.scheduler or ""), tls=tls, timeout=timeout)
