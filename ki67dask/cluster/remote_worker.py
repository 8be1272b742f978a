"""How a worker is started on another machine, so that it behaves as a local one."""

from __future__ import annotations

from pathlib import PurePath
from typing import TYPE_CHECKING

from ki67dask.cluster.resources import GPU, WORKER_ENVIRONMENT

if TYPE_CHECKING:
    from distributed import Security

# One self-signed certificate is the authority, and stands for scheduler, workers and client.
CERT_FILE, KEY_FILE = "tls.crt", "tls.key"
DEATH_SECONDS = 60  # A worker that finds no scheduler for this long ends.


def worker_environment(*, gpu: bool) -> dict[str, str]:
    return {
        **WORKER_ENVIRONMENT,
        "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
        **({} if gpu else {"CUDA_VISIBLE_DEVICES": ""}),
    }


def key_files(security: Security) -> dict[str, str]:
    """The name and text of each file that holds a `Security.temporary()`."""
    config = security.get_tls_config_for_role("worker")
    return {CERT_FILE: config["cert"], KEY_FILE: config["key"]}


def tls_options(keys: PurePath) -> list[str]:
    """For `dask scheduler` and `dask worker`, with the certificate and key in the folder `keys`."""
    cert, key = keys / CERT_FILE, keys / KEY_FILE
    return [f"--tls-ca-file={cert}", f"--tls-cert={cert}", f"--tls-key={key}"]


def worker_options(keys: PurePath, *, gpu: bool) -> list[str]:
    return [
        *tls_options(keys),
        # The job's own limit holds. An equal share of it would only kill the one worker that has
        # to decode a large untiled picture.
        "--memory-limit=0",
        f"--death-timeout={DEATH_SECONDS}",
        "--no-dashboard",
        "--dashboard-address=127.0.0.1:0",  # A worker serves HTTP even with no dashboard.
        *([f"--resources={GPU}=1"] if gpu else []),
    ]
