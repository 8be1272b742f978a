"""Which nuclei count. The summary and the viewer's running index both come from here."""

import numpy as np
from numpy.typing import NDArray

from ki67dask.analysis.measurements import Measurements
from ki67dask.analysis.scope import Scope
from ki67dask.cell_types import Cells, CellType, Reason
from ki67dask.quality.areas import FIELD_PX
from ki67dask.quality.controls import Control, find_control
from ki67dask.quality.count_grid import CountGrid
from ki67dask.scoring.teaching import read_classifier
from ki67dask.slides.opener import Slide
from ki67dask.storage.locations import AnyPath, locate


def taught_types(
    slide: Slide, measured: Measurements, classifier: AnyPath | None
) -> NDArray[np.uint8] | None:
    if not classifier or measured.nuclei is None:
        return None
    return read_classifier(locate(classifier)).types_of(measured.nuclei, slide.require_mpp())


def nuclei_in_fields(measured: Measurements, dab_cutoff: float | None) -> CountGrid:
    """Before any correction, so that no click moves a control in or out of the index."""
    assert measured.nuclei is not None
    raster, nuclei = measured.raster, measured.nuclei
    zeros = np.zeros((2, *raster.bounds.coarser(FIELD_PX).shape), np.float32)
    counts = CountGrid(zeros, (FIELD_PX * raster.scale[0], FIELD_PX * raster.scale[1]))
    positive = nuclei["dab_od"] >= np.float32(dab_cutoff) if dab_cutoff else nuclei["positive"]
    sound = nuclei["reason"] == 0
    counts.add(nuclei["x"][sound], nuclei["y"][sound], positive[sound])
    return counts


def control_of(slide: Slide, measured: Measurements, counts: CountGrid) -> Control | None:
    return find_control(measured.pieces, counts, mpp=float(np.sqrt(np.prod(slide.require_mpp()))))


def give_reasons(nuclei: NDArray[np.void], scope: Scope, cells: Cells) -> None:
    """Fill in why each of the `MEASURED` records is left out, if it is."""
    reasons = scope.reasons(nuclei)
    if cells == "tumour":
        reasons[(nuclei["cell_type"] != CellType.TUMOUR) & (reasons == 0)] = Reason.NOT_TUMOUR
    nuclei["reason"] = reasons
