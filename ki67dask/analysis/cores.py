"""The figures of each core of a microarray, from the slide's measurements."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from ki67dask.analysis.measurements import Measurements
from ki67dask.cell_types import Reason
from ki67dask.geometry import Box
from ki67dask.quality import flags as checks
from ki67dask.quality.nuclear import positive_area_um2
from ki67dask.scoring.assessment import Rules, assess
from ki67dask.scoring.grades import stored
from ki67dask.scoring.nuclei_table import Tally
from ki67dask.slides.region import Region
from ki67dask.stains.absorbance import StainClass
from ki67dask.stains.patches import FEWEST_STAINED_PX
from ki67dask.tma.fit import ArrayFit
from ki67dask.tma.layout import CoreChoices
from ki67dask.tma.placings import MOST_PLACINGS
from ki67dask.tma.sites import Sites

FEWEST_IN_CORE = 50  # counted nuclei
_TORN = 0.65  # of a usual core's disc
_SAMPLED_RADIUS_PX = 128  # of a core, at least, in the level of the class map that is read
CoreRow = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Array:
    fit: ArrayFit
    mpp: tuple[float, float]
    mapped: bool
    choices: CoreChoices
    cores: list[CoreRow] = field(default_factory=list)  # one for each position

    def explains(self, area: shapely.Geometry) -> bool:
        """Whether tissue that looks like a control is a hot core, or is in no patient's anyway."""
        if self.mapped or not (sites := self.fit.sites):
            return True
        centres = sites.centres[: len(self.fit.layout.positions)] / self.mpp
        return bool(shapely.intersects_xy(area.convex_hull, centres).any())

    @property
    def note(self) -> str:
        """For the slide's row."""
        statuses = Counter(core["status"].replace("_", " ") for core in self.cores)
        counts = ", ".join(f"{count} {status}" for status, count in statuses.most_common())
        notes = [
            f"An array ({counts}); see cores.csv. These figures pool all its tissue, so there is "
            "no grade or hot spot."
        ]
        if not self.mapped:
            notes.append("Give its map with --tma, or a --roi if it is one specimen.")
        elif self.fit.sites and (strays := len(self.fit.sites.centres) - len(self.cores)):
            notes.append(f"Cores that are in no position of the map: {strays}.")
        return " ".join(notes)

    def record(self) -> dict[str, Any]:
        """All that is needed to draw it, in the source's pixels."""
        fit, discs = self.fit, self.fit.discs
        names = [position.name for position in fit.layout.positions]

        def in_pixels(points: NDArray[np.float64]) -> list[list[int]]:
            return list((points / self.mpp).round().astype(int).tolist())

        return {
            "placing": fit.placing and fit.placing.name,
            "problem": fit.problem,
            "radius": discs and round(discs.radius / float(np.mean(self.mpp))),
            "found": in_pixels(discs.centres) if discs else [],
            "placings": [
                {"name": one.name, "description": one.description}
                | {"places": dict(zip(names, in_pixels(one.places), strict=True))}
                for one in fit.placings[:MOST_PLACINGS]
            ],
            "cores": self.cores,
        }


def score_cores(
    array: Array,
    measured: Measurements,
    nuclei: NDArray[np.void] | None,
    region: Region | None,
    rules: Rules,
) -> list[CoreRow]:
    """`nuclei` have their calls and reasons."""
    fit, choices = array.fit, array.choices
    positions, sites, mpp = fit.layout.positions, fit.sites, np.array(rules.mpp)
    if not (sites and fit.placing and fit.discs):
        return [position.columns() | {"status": "unplaced"} for position in positions]
    area_mm2 = sites.cover * np.pi * (fit.discs.radius / 1000) ** 2
    spoilt, rows = _artefacts(measured, sites, region, mpp), []
    groups = _by_site(nuclei, sites, mpp) if nuclei is not None else iter(())
    for index, position in enumerate(positions):
        own, name, missing = next(groups, None), position.name, sites.missing[index]
        moved = name in (core for core, _, _ in choices.moved)
        centre = fit.placing.places[index] if missing and not moved else sites.centres[index]
        x, y, radius = (np.append(centre, sites.radii[index]) / [*mpp, mpp.mean()]).round().tolist()
        row = position.columns() | {"x": int(x), "y": int(y), "radius": int(radius)}
        if missing:
            rows.append(row | {"status": "missing"})
            continue
        accepted = name in choices.accepted
        mm2 = {kind: float(areas[index]) for kind, areas in spoilt.items()}
        flags, fault = _quality(mm2, float(area_mm2[index]), own)
        raised = {"torn": sites.cover[index] < _TORN, "moved": moved, "accepted": accepted}
        flags += [flag for flag, holds in raised.items() if holds]
        row |= {"area_mm2": round(float(area_mm2[index]), 4), "flags": "; ".join(flags) or None}
        if name in choices.rejected:
            row |= {"status": "rejected"}
        elif sites.doubtful[index] and not accepted:
            message = "This tissue is small or out of place; accept it in the viewer if it belongs."
            row |= {"status": "doubtful", "message": message}
        elif fault:
            row |= {"status": "no_score", "message": fault}
        else:
            ratio = _pixel_percent(measured, sites, index, region, mpp)
            # A control is no tumour, and so has no grade.
            graded = replace(rules, guideline=None) if position.label else rules
            row |= _figures(own, ratio, graded, accepted=accepted)
        rows.append(row)
    return rows


def is_mostly_sound(cores: list[CoreRow]) -> bool:
    """Whether DAB outside nuclei is the fault of a few cores, such as liver, and not the stain."""
    seen = [core for core in cores if core.get("area_mm2")]
    stained = sum("non_nuclear" in (core["flags"] or "") for core in seen)
    return 0 < stained <= len(seen) / 4


def _by_site(
    nuclei: NDArray[np.void], sites: Sites, mpp: NDArray[np.float64]
) -> Iterator[NDArray[np.void]]:
    owners = sites.owners(np.column_stack([nuclei["x"], nuclei["y"]]) * mpp)
    order = np.argsort(owners, kind="stable")
    for rows in np.split(order, owners[order].searchsorted(np.arange(len(sites.centres))))[1:]:
        yield nuclei[rows]


def _figures(
    nuclei: NDArray[np.void] | None, ratio: float | None, rules: Rules, *, accepted: bool
) -> CoreRow:
    too_little = {"status": "too_little_tumour"}
    if nuclei is None:
        if ratio is None:
            return too_little | {"message": "Too few pixels are stained for a pixel ratio."}
        return {"status": "scored", "pixel_percent": ratio}
    tally = Tally.of(nuclei)
    figures = assess(nuclei[nuclei["reason"] == Reason.COUNTED], [], {}, rules).whole.columns()
    total, everything = tally.count.total, tally.all_cells.total
    enough = total >= FEWEST_IN_CORE and not tally.is_lymphoid
    if figures["ki67_percent"] is None or not (enough or accepted):
        why = (
            "the rest are mostly lymphoid" if tally.is_lymphoid else f"{FEWEST_IN_CORE} are needed"
        )
        message = f"Too little tumour: {total:,} of {everything:,} nuclei count, and {why}."
        return too_little | {"message": message}
    figures["all_cells_percent"] = stored(tally.all_cells.percent or 0)
    return figures | {"status": "scored", "pixel_percent": ratio}


def _artefacts(
    measured: Measurements, sites: Sites, region: Region | None, mpp: NDArray[np.float64]
) -> dict[str, NDArray[np.float64]]:
    """For each kind of artefact, its mm² in each site."""
    found = measured.artefacts
    grid = found.clean.grid

    def total(values: NDArray[Any]) -> NDArray[np.float64]:
        rows, columns = np.nonzero(values)
        xy = (np.column_stack([grid.columns[columns], grid.rows[rows]]) + 0.5) * found.cell_px
        weights = values[rows, columns] * (region.holds(*xy.T) if region else 1.0)
        sums = np.bincount(sites.owners(xy * mpp) + 1, weights, len(sites.centres) + 1)
        return np.asarray(sums[1:], np.float64)

    kinds = {kind.name.lower(): kind for kind in (Reason.BLUR, Reason.PEN, Reason.PIGMENT)}
    areas = {name: total(found.kinds == kind) * found.cell_mm2 for name, kind in kinds.items()}
    if found.stray_um2 is not None:
        stray_um2 = found.stray_um2 * found.clean.mask
        areas |= {"stray": total(stray_um2) / 1e6, "cover": total(stray_um2 > 0) * found.cell_mm2}
    return areas


def _quality(
    mm2: dict[str, float], tissue_mm2: float, nuclei: NDArray[np.void] | None
) -> tuple[list[str], str]:
    """A core's flags, and why it has no score, by the limits that hold for a slide."""
    flags = [name for name in ("blur", "pen", "pigment") if mm2[name] > 0.01 * tissue_mm2]
    if mm2["blur"] > checks.TOO_BLURRED * tissue_mm2:
        return flags, "The core is out of focus."
    if nuclei is None or not mm2.get("stray"):
        return flags, ""
    seen = nuclei[np.isin(nuclei["reason"], (Reason.COUNTED, Reason.NOT_TUMOUR))]
    stray_um2 = 1e6 * mm2["stray"]
    share = stray_um2 / (stray_um2 + positive_area_um2(seen))
    if share > checks.STRAY_REFUSED and mm2["cover"] >= checks.STRAY_COVER * tissue_mm2:
        return [*flags, "non_nuclear"], f"{share:.0%} of its DAB is not in the shape of nuclei."
    if share > checks.STRAY_FLAGGED and stray_um2 >= checks.FEW_STRAY_UM2:
        flags.append("non_nuclear")
    return flags, ""


def _pixel_percent(
    measured: Measurements,
    sites: Sites,
    index: int,
    region: Region | None,
    mpp: NDArray[np.float64],
) -> float | None:
    """From an even sample of the class map's pixels."""
    if not (classes := measured.classes):
        return None
    radius_px = sites.radii[index] / classes.mean_mpp
    level = int(np.clip(np.log2(radius_px / _SAMPLED_RADIUS_PX), 0, classes.level_count - 1))
    size = mpp * classes.scale * 2**level
    x, y = (sites.centres[index] / size).astype(int).tolist()
    box = Box(x, y, x, y).grown(int(1.5 * radius_px / 2**level))
    box = box.clipped(classes.bounds.coarser(2**level))
    sample = classes.read(box, level)[..., 0]
    rows, columns = np.nonzero(sample >= StainClass.NEGATIVE)
    xy = (np.column_stack([columns + box.x0, rows + box.y0]) + 0.5) * size
    own = (sites.owners(xy) == index) & (region.holds(*(xy / mpp).T) if region else True)
    if own.sum() * 4**level < FEWEST_STAINED_PX:
        return None
    return round(100 * float(np.mean(sample[rows, columns][own] == StainClass.POSITIVE)), 3)
