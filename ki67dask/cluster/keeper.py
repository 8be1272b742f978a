"""A program that ends when a scheduler's client has gone, so that the operator deletes the cluster.

python -m ki67dask.cluster.keeper ADDRESS KEY_FOLDER FIRST_SECONDS LATER_SECONDS
"""

import sys
import time
from contextlib import suppress
from pathlib import Path

from distributed import Client, Scheduler, Security

from ki67dask.cluster.remote_worker import CERT_FILE, KEY_FILE

_NAME = "keeper"


def keep(address: str, keys: Path, *, first_seconds: float, later_seconds: float) -> None:
    """Return if no client comes in `first_seconds`, or once none is heard for `later_seconds`."""
    cert, key = str(keys / CERT_FILE), str(keys / KEY_FILE)
    security = Security(tls_ca_file=cert, tls_client_cert=cert, tls_client_key=key)
    deadline = time.monotonic() + first_seconds
    while time.monotonic() < deadline:
        # The scheduler may not be up yet, or may be restarting.
        with suppress(OSError), Client(address, security=security, name=_NAME) as client:
            if client.run_on_scheduler(_heard_within, later_seconds):
                deadline = time.monotonic() + later_seconds
        time.sleep(later_seconds / 8)


def _heard_within(seconds: float, dask_scheduler: Scheduler) -> bool:
    # A client whose machine has vanished stays listed, but sends no heartbeat.
    return any(
        time.time() - state.last_seen < seconds
        for name, state in dask_scheduler.clients.items()
        if name.startswith("Client-") and not name.startswith(f"Client-{_NAME}")
    )


if __name__ == "__main__":
    scheduler, folder, first, later = sys.argv[1:]
    keep(scheduler, Path(folder), first_seconds=float(first), later_seconds=float(later))
