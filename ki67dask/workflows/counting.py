"""Count a slide's nuclei, and sort them into those that count and those that are left out."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from tempfile import SpooledTemporaryFile

import numpy as np
import shapely
from numpy.typing import NDArray

from ki67dask.analysis.settings import Settings
from ki67dask.cell_types import CellType
from ki67dask.cluster.pool import Pool
from ki67dask.nuclei.sorting import TypeMap
from ki67dask.quality.artefacts import REASONS, Artefacts, with_deposits
from ki67dask.quality.census import CountGrid
from ki67dask.quality.nuclear import NuclearSummary
from ki67dask.report.page import Evidence
from ki67dask.scoring.nuclei_table import NOT_TUMOUR, write_nuclei
from ki67dask.scoring.tumour_area import TumourArea
from ki67dask.storage.locations import Location
from ki67dask.workflows.checking import empty_census, look_for_control

_IN_MEMORY_BYTES = 2**25


@dataclass(frozen=True)
class Counted:
    artefacts: Artefacts  # with what the network saw
    census: CountGrid  # of all nuclei outside them
    summary: NuclearSummary  # of those that count, or would with --cells all


def count_nuclei(
    parts: Iterator[tuple[NDArray[np.void], NDArray[np.void]]],
    found: Evidence,
    artefacts: Artefacts,
    settings: Settings,
    folder: Location,
    pool: Pool,
) -> Counted:
    """Write the tables. With a DAB cut-off, that and not the network decides what is positive."""
    # Types, pigment and the control are known only when the last nucleus has been found.
    with SpooledTemporaryFile(_IN_MEMORY_BYTES) as spool:
        deposits, positive_um2 = [], 0.0
        for nuclei, own in parts:
            np.lib.format.write_array(spool, nuclei, allow_pickle=False)
            deposits.append(own)
            positive_um2 += float(np.nansum(nuclei["area_um2"][nuclei["positive"]], dtype=float))
        artefacts = with_deposits(artefacts, np.concatenate(deposits), positive_um2)

        def again() -> Iterator[tuple[NDArray[np.void], NDArray[np.uint8]]]:
            spool.seek(0)
            for _ in deposits:
                nuclei = np.lib.format.read_array(spool)
                yield nuclei, artefacts.kinds_at(nuclei["x"], nuclei["y"])

        def called(nuclei: NDArray[np.void]) -> NDArray[np.void]:
            if settings.dab_cutoff is not None:
                nuclei["positive"] = nuclei["dab_od"] >= np.float32(settings.dab_cutoff)
            return nuclei

        bounds, mpp = found.slide.bounds, found.slide.require_mpp()
        types = TypeMap.of((nuclei[kinds == 0] for nuclei, kinds in again()), bounds, mpp)
        census, summary, area = (
            empty_census(artefacts.pyramid),
            NuclearSummary(),
            TumourArea(bounds, mpp),
        )
        for nuclei, kinds in again():
            census.add(called(nuclei[kinds == 0]))
        look_for_control(found, census, pool)

        def judged() -> Iterator[tuple[NDArray[np.void], NDArray[np.str_]]]:
            for nuclei, kinds in again():
                nuclei["cell_type"] = types.types_of(nuclei)
                tumour = nuclei["cell_type"] == CellType.TUMOUR
                reasons = _reasons(nuclei, kinds, found)
                summary.add(nuclei[reasons == ""])
                # Whatever the region, so that scoring with this outline leaves it as it is.
                anywhere = (
                    _reasons(nuclei, kinds, replace(found, region=None))
                    if found.region
                    else reasons
                )
                area.add(nuclei[tumour & (anywhere == "")])
                if settings.cells == "tumour":
                    reasons[~tumour & (reasons == "")] = NOT_TUMOUR
                yield called(nuclei), reasons

        found.tally = write_nuclei(judged(), folder)
    found.tumour_area = area.outline()
    return Counted(artefacts, census, summary)


def _reasons(
    nuclei: NDArray[np.void], kinds: NDArray[np.uint8], found: Evidence
) -> NDArray[np.str_]:
    """Why each nucleus is left out whatever its type, or "". A later reason comes first."""
    x, y, region, control = nuclei["x"], nuclei["y"], found.region, found.control
    reasons = np.zeros(len(nuclei), f"U{len(NOT_TUMOUR)}")
    inside = region.holds(x, y) if region else np.ones(len(nuclei), bool)
    reasons[~inside] = "region"
    if control and control.left_out:
        shapely.prepare(control.area)
        chosen = inside & bool(region and region.classes)
        reasons[shapely.intersects_xy(control.area, x, y) & ~chosen] = "control"
    return np.where(kinds > 0, np.array(REASONS)[kinds], reasons)
