"""One pair of a data set: register it, and measure its patches."""

import math
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd

from ki67dask.analysis.file_names import SCRATCH_IMAGE
from ki67dask.analysis.he_assembly import PairRow
from ki67dask.analysis.he_cells import find_cells
from ki67dask.analysis.he_labels import measure_patches
from ki67dask.analysis.prepare import make_section
from ki67dask.analysis.request import ScoreRequest
from ki67dask.cell_types import Reason
from ki67dask.errors import SlideError, Unscorable
from ki67dask.quality.flags import Flag
from ki67dask.registration.request import Request
from ki67dask.registration.transform import Transform
from ki67dask.slides.opener import Slide
from ki67dask.storage.files import make_folder, replace_bytes
from ki67dask.storage.locations import Location
from ki67dask.workflows.register import run_request, stored_registration

PATCHES = "measured.parquet"
_SIZE_RATIO = 1.3  # two sections of a block differ by less than this in width
# By the refusal's code. For these, `score` advises options that `he dataset` does not have.
_REFUSALS = {
    "non_nuclear": "Most of the DAB is not in the shape of nuclei; check that this is the "
    "Ki67 slide.",
    "lymphoid": "The tissue is lymphoid, with too few tumour nuclei to count; for a lymphoma, give "
    "--label-by pixels.",
    "too_few": "Too few tumour nuclei were found; check the tissue and the pixel size, or give "
    "--label-by pixels.",
}


def measure_pair(
    name: str,
    request: Request,
    scoring: ScoreRequest,
    folder: Location,
    stored: Location | None,
    *,
    patch_px: int,
    mpp: float,
) -> dict[str, Any]:
    """A pair that fails after its registration keeps that, and its report."""
    found = stored_registration(request, stored) or run_request(request, folder)
    row = PairRow(name, "", "failed", found.message, mpp, found.quality)
    if found.transform:
        try:
            _check_scale(request.fixed, request.moving, found.transform)
            patches, flags = _measure(
                request.fixed, scoring, found.transform, folder, patch_px, mpp
            )
            replace_bytes(folder / PATCHES, patches.to_parquet(index=False))
            row = replace(row, status="ok", message=" ".join([row.message, *flags]).strip())
        except SlideError as error:
            row = replace(row, message=str(error))
    return {"score": asdict(row)}


def _measure(
    he: Slide,
    scoring: ScoreRequest,
    transform: Transform,
    folder: Location,
    patch_px: int,
    mpp: float,
) -> tuple[pd.DataFrame, list[str]]:
    try:
        section = make_section(he, "he", folder / SCRATCH_IMAGE, mpp=mpp)
    except Unscorable as refusal:
        raise SlideError(f"{he.path}, in the he column: {refusal}") from refusal
    make_folder(folder / "ki67")
    summary = scoring.summarise(folder / "ki67")
    if refused := summary.refusal:
        why = _REFUSALS.get(refused.code, refused.message)
        raise SlideError(f"{scoring.slide.path}, in the ki67 column: {why}")
    classes, nuclei = summary.measured and summary.measured.classes, summary.nuclei
    assert classes
    counted = None if nuclei is None else nuclei[nuclei["reason"] == Reason.COUNTED]
    patches = measure_patches(find_cells(section, patch_px), section, classes, transform, counted)
    if patches.empty:
        raise SlideError(f"No whole patch with tissue fits on {he.path}; lower --patch-px.")
    return patches, list(map(_flag_message, summary.flags))


def _check_scale(he: Slide, ki67: Slide, transform: Transform) -> None:
    areas = math.prod(ki67.require_mpp()) / math.prod(he.require_mpp())
    ratio = math.sqrt(abs(np.linalg.det(transform.affine[:, :2])) * areas)
    if not 1 / _SIZE_RATIO < ratio < _SIZE_RATIO:
        raise SlideError(
            f"By the pixel sizes, the Ki67 section is {ratio:.2g} times as wide as the H&E one, so "
            "one of them is wrong; give the real ones in the he_mpp and ki67_mpp columns."
        )


def _flag_message(flag: Flag) -> str:
    if flag.name == "control":  # Its own message describes what `score` does with the piece.
        return "On the Ki67 slide, a piece looks like a control; check that it gave no patches."
    return f"On the Ki67 slide, {flag.message}"
