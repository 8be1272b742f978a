"""Count a slide's nuclei, and sort them into those that count and those that are left out."""

from collections.abc import Iterator
from tempfile import SpooledTemporaryFile

import numpy as np
import shapely
from numpy.typing import NDArray

from ki67dask.cluster.pool import Pool
from ki67dask.locations import Location
from ki67dask.quality.artefacts import REASONS, Artefacts
from ki67dask.quality.census import Census
from ki67dask.report.page import Evidence
from ki67dask.scoring.nuclei_table import write_nuclei
from ki67dask.workflows.checking import empty_census, look_for_control

_IN_MEMORY_BYTES = 2**25


def count_nuclei(
    parts: Iterator[NDArray[np.void]],
    found: Evidence,
    artefacts: Artefacts,
    folder: Location,
    pool: Pool,
    *,
    dab_cutoff: float | None,
) -> Census:
    """Write the tables, and give the census of all nuclei outside artefacts.

    With a `dab_cutoff`, that and not the network decides which are positive.
    """
    census, waiting = empty_census(artefacts.pyramid), 0
    # Which piece is a control is known only when the last nucleus has been found.
    with SpooledTemporaryFile(_IN_MEMORY_BYTES) as spool:
        for nuclei in parts:
            if dab_cutoff is not None:
                nuclei["positive"] = nuclei["dab_od"] >= np.float32(dab_cutoff)
            census.add(nuclei[artefacts.kinds_at(nuclei["x"], nuclei["y"]) == 0])
            np.lib.format.write_array(spool, nuclei, allow_pickle=False)
            waiting += 1
        look_for_control(found, census, pool)
        spool.seek(0)
        again = (np.lib.format.read_array(spool) for _ in range(waiting))
        judged = ((nuclei, _reasons(nuclei, found, artefacts)) for nuclei in again)
        found.tally = write_nuclei(judged, folder)
    return census


def _reasons(nuclei: NDArray[np.void], found: Evidence, artefacts: Artefacts) -> NDArray[np.str_]:
    """Why each nucleus is left out, or "". A later reason comes before an earlier one."""
    x, y, region, control = nuclei["x"], nuclei["y"], found.region, found.control
    reasons = np.zeros(len(nuclei), "U7")
    inside = region.holds(x, y) if region else np.ones(len(nuclei), bool)
    reasons[~inside] = "region"
    if control and control.left_out:
        shapely.prepare(control.area)
        chosen = inside & bool(region and region.classes)
        reasons[shapely.intersects_xy(control.area, x, y) & ~chosen] = "control"
    kinds = artefacts.kinds_at(x, y)
    return np.where(kinds > 0, np.array(REASONS)[kinds], reasons)
