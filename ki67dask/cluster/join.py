"""Join a cluster that is already running, and leave it running.

`Client(timeout=)` waits for ever on a port that is open and silent, and on a scheduler file that is
absent. So we wait for the file, and greet the scheduler, before making a client.
"""

from __future__ import annotations

import asyncio
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from ki67dask.errors import UsageError

if TYPE_CHECKING:
    from distributed import Client, Security

SCHEDULER_PORT = 8786
_GREETING_SECONDS = 10.0  # Dask itself waits for ever on a port that is open and says nothing.
_PAUSE_SECONDS = 0.2
_TLS_OPTIONS = "--tls-ca-file, --tls-cert and --tls-key"


@dataclass(frozen=True)
class Tls:
    """PEM files: the cluster's authority, and a certificate that it signed for this client."""

    ca_file: Path
    cert: Path
    key: Path | None = None  # None if `cert` holds the key too


@contextmanager
def joined_cluster(scheduler: str, *, tls: Tls | None, timeout: float) -> Iterator[Client]:
    """A client of `scheduler`, an address or a scheduler file, once it has a worker.

    Without `tls`, certificates come from Dask's own configuration, if that names any. `timeout`
    is in seconds, for the file, the scheduler and the first worker together.
    """
    deadline = time.monotonic() + timeout
    security = _security(tls)
    if "://" not in scheduler and (
        "/" in scheduler or scheduler.endswith(".json") or Path(scheduler).is_file()
    ):
        scheduler = _address_in(Path(scheduler), deadline)
    address = _full_address(scheduler, security)
    with connected(address, security, deadline) as client:
        try:
            client.wait_for_workers(1, timeout=max(deadline - time.monotonic(), 1))
        except TimeoutError as error:
            raise UsageError(
                f"The scheduler at {address} has had no worker for {timeout:g} s; start one "
                f"with `dask worker {address}`, or wait longer with --timeout."
            ) from error
        yield client


def connected(address: str, security: Security, deadline: float) -> Client:
    """A client of the scheduler, which has until `deadline` (on `time.monotonic`) to listen."""
    from distributed import Client
    from distributed.utils import LoopRunner

    runner = LoopRunner()
    runner.start()
    try:
        runner.run_sync(_greet, address, security.get_connection_args("client"), deadline)
    finally:
        runner.stop()
    return Client(address, security=security, set_as_default=False, direct_to_workers=False)


def _security(tls: Tls | None) -> Security:
    from distributed import Security

    security = Security()
    if tls:
        security = Security(
            require_encryption=True,
            tls_ca_file=str(tls.ca_file),
            tls_client_cert=str(tls.cert),
            tls_client_key=str(tls.key) if tls.key else None,
        )
    config = security.get_tls_config_for_role("client")
    files = [config["ca_file"], config["cert"], config["key"]]
    try:
        security.get_connection_args("client")
    except OSError as error:
        named = [name for name in files if name and "\n" not in name]  # Dask also takes PEM text.
        if missing := [name for name in named if not Path(name).is_file()]:
            raise UsageError(f"There is no file {missing[0]}; check {_TLS_OPTIONS}.") from error
        raise UsageError(
            f"Cannot use {', '.join(named)} for TLS ({error.strerror}); {_TLS_OPTIONS} must be "
            "readable PEM files, and the key must be the certificate's own."
        ) from error
    return security


def _address_in(path: Path, deadline: float) -> str:
    """Dask's own `scheduler_file` has no time-out."""
    while True:
        try:
            # A scheduler that is starting makes the file, and then fills it.
            if text := path.read_text():
                return str(json.loads(text)["address"])
        except FileNotFoundError:
            pass
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise UsageError(
                f"Cannot read an address from {path}; give the file that "
                "`dask scheduler --scheduler-file` wrote, or the scheduler's address."
            ) from error
        if time.monotonic() > deadline:
            raise UsageError(
                f"No scheduler has written {path}; check the path and that the scheduler is "
                "running, or wait longer with --timeout."
            )
        time.sleep(_PAUSE_SECONDS)


def _full_address(given: str, security: Security) -> str:
    certified = security.get_connection_args("client")["ssl_context"] is not None
    address = given if "://" in given else f"{'tls' if certified else 'tcp'}://{given}"
    try:
        parts = urlsplit(address)
        port = parts.port
        valid = parts.scheme in ("tcp", "tls") and bool(parts.hostname)
    except ValueError:
        valid = False
    if not valid:
        raise UsageError(
            f"{given!r} is not a scheduler's address; give one like tls://host:{SCHEDULER_PORT}, "
            "or a scheduler file."
        )
    if parts.scheme == "tls" and not certified:
        raise UsageError(f"{address} needs certificates; give {_TLS_OPTIONS}.")
    if parts.scheme == "tcp" and security.require_encryption:
        raise UsageError(
            f"{address} is not encrypted, but TLS was asked for; give the scheduler's tls:// "
            "address, or leave out the certificates."
        )
    return f"{parts.scheme}://{parts.netloc}" + ("" if port else f":{SCHEDULER_PORT}")


async def _greet(address: str, options: dict[str, Any], deadline: float) -> None:
    """Wait for the scheduler to listen. What waiting cannot mend is refused at once."""
    from distributed.comm.core import connect

    seconds = max(deadline - time.monotonic(), 1)
    try:
        greeting = connect(address, timeout=seconds, **options)
        comm = await asyncio.wait_for(greeting, seconds + _GREETING_SECONDS)
    except Exception as error:  # Another program's greeting can fail to parse in any way.
        raise UsageError(_refusal(address, error)) from error
    await comm.close()


def _refusal(address: str, error: Exception) -> str:
    if type(error) is OSError:
        return (
            f"No scheduler answers at {address}; check the address, that the scheduler is running "
            "and that no firewall is in the way, or wait longer with --timeout."
        )
    if address.startswith("tcp"):
        return (
            f"What listens at {address} does not answer as a Dask scheduler without TLS. If it "
            f"uses TLS, give its tls:// address with {_TLS_OPTIONS}; else check the port, which "
            "is not the dashboard's."
        )
    if "CERTIFICATE_VERIFY_FAILED" in f"{error} {error.__cause__}":
        return (
            f"The certificate of {address} is out of date, or not signed by the authority in "
            "--tls-ca-file; give the file that the scheduler was started with."
        )
    return (
        f"What listens at {address} refused our certificate, or is not a Dask scheduler with TLS; "
        "check the address, and give a --tls-cert that the scheduler's authority signed."
    )
