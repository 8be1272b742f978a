"""What `score --dry-run` prints."""

from typing import Any

from dask.system import CPU_COUNT
from rich.filesize import decimal

from ki67dask.cli.output import printable
from ki67dask.cohort.plan import Plan
from ki67dask.cohort.remote import Remote
from ki67dask.storage.files import free_bytes
from ki67dask.storage.locations import locate


def print_plan(plan: Plan[Any], out: str, workers: int | None, remote: Remote | None) -> None:
    table = plan.table()
    for row in table.to_dict("records"):
        size = f"{row['pixels'] / 1e6:,.1f} Mpx" if row["pixels"] else ""
        about = row["path"] if row["pixels"] or row["action"] == "reuse" else row["message"]
        print(printable(f"{row['action']:5} {size:>12}  {row['slide']}: {about}"))
    counts = table.action.value_counts()
    print(
        f"\n{counts.get('score', 0):,} to score ({table.pixels.sum() / 1e6:,.1f} Mpx), "
        f"{counts.get('reuse', 0):,} to reuse, and {counts.get('fail', 0):,} that cannot be scored."
    )
    if not plan.jobs:
        return
    threads = (
        remote.recipe.cpu.maximum * remote.recipe.cpu.workers
        if remote and remote.recipe
        else workers or CPU_COUNT
    )
    results_bytes, temporary_bytes = plan.disk_bytes(threads)
    print(f"Disk: up to {decimal(results_bytes)} for the results.")
    if temporary_bytes:
        print(
            f"      Up to {decimal(temporary_bytes)} more for working images, on {threads:,} "
            f"worker{'s' if threads > 1 else ''}. Glass takes no room."
        )
    if (free := free_bytes(locate(out))) is not None:
        short = ", which may not be enough" if free < results_bytes + temporary_bytes else ""
        print(f"      {decimal(free)} are free{short}.")
