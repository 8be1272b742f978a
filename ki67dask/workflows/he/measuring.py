"""One pair of a data set: register it, and measure its patches or reuse those of an earlier run."""

import hashlib
import io
import math
import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from ki67dask.analysis.settings import Settings
from ki67dask.cluster.pool import Pool
from ki67dask.errors import PixelSizeError, SlideError
from ki67dask.nuclei.model_file import open_model
from ki67dask.quality.flags import Flag
from ki67dask.registration.transform import Transform
from ki67dask.slides.opener import Slide, open_slide
from ki67dask.slides.working import Resampling
from ki67dask.storage.files import clear_scratch, folder_name, make_folder, remove, replace_bytes
from ki67dask.storage.locations import Location
from ki67dask.workflows.he.cells import find_cells
from ki67dask.workflows.he.cutting import Source
from ki67dask.workflows.he.labels import measure_patches
from ki67dask.workflows.he.pairs import Pair
from ki67dask.workflows.record import hash_of, versions
from ki67dask.workflows.registration.pair import TRANSFORM, register_pair
from ki67dask.workflows.score_slide import examine
from ki67dask.workflows.store import WORKING

PAIRS = "pairs"
MEASURED = "measured.parquet"
_SIZE_RATIO = 1.3  # two sections of a block differ by less than this in width


@dataclass
class PairWork:
    """What is known of a pair. It has failed if it ends with no `source`."""

    pair: Pair
    message: str = ""
    slides: tuple[Slide, Slide] | None = None
    reported: bool = False  # its folder has the report of this run's registration
    quality: float | None = None
    source: Source | None = None
    patches: pd.DataFrame = field(default_factory=pd.DataFrame)

    @property
    def folder(self) -> str:
        return f"{PAIRS}/{folder_name(self.pair.name)}"

    @property
    def he_mpp(self) -> float:
        return min(self.slides[0].require_mpp()) if self.slides else 0.0


def open_pair(pair: Pair) -> PairWork:
    try:
        slides = open_slide(pair.he, mpp=pair.he_mpp), open_slide(pair.ki67, mpp=pair.ki67_mpp)
        for slide in slides:
            slide.require_mpp()
    except PixelSizeError as error:
        return PairWork(pair, str(error).replace("manifest's mpp", "table's mpp"))
    except SlideError as error:
        return PairWork(pair, str(error))
    return PairWork(pair, slides=slides)


def measure_pair(work: PairWork, out: Location, pool: Pool, *, patch_px: int, mpp: float) -> None:
    """Fill in `work`, or raise what is wrong with the pair."""
    assert work.slides
    (he, ki67), pair, folder = work.slides, work.pair, out / work.folder
    make_folder(folder)
    found = register_pair(he, ki67, folder, pool, section=pair.section, landmarks=pair.landmarks)
    work.reported, work.quality, work.message = True, found.quality, found.message
    if found.transform is None:
        raise SlideError(found.message)
    _check_scale(he, ki67, found.transform)
    resampling = Resampling.for_pixel_size(he.require_mpp(), mpp)
    fingerprint = digest(
        [(slide.fingerprint, slide.mpp) for slide in work.slides],
        _digest_of(found.transform),
        resampling.source_px,
        patch_px,
    )
    patches = _stored(folder / MEASURED, fingerprint)
    if patches is None:
        try:
            patches = _measure(he, ki67, found.transform, out / WORKING, pool, patch_px, mpp)
        finally:
            clear_scratch(out / WORKING)
        patches.attrs["fingerprint"] = fingerprint
        replace_bytes(folder / MEASURED, patches.to_parquet(index=False))
    work.message = f"{work.message} {patches.attrs['flags']}".strip()
    patches.attrs = {}
    work.patches, work.source = patches, Source(he, ki67, folder / TRANSFORM, fingerprint)


def digest(*facts: Any) -> str:
    """It changes with ki67dask's version too."""
    return hash_of(*facts, versions()["ki67dask"])


def _digest_of(transform: Transform) -> str:
    """Not of its file, whose header comes in any order."""
    parts = [np.asarray(part) for part in vars(transform).values()]
    numbers = b"".join(part.tobytes() for part in parts if part.dtype != object)
    return hashlib.sha256(numbers).hexdigest()


def _stored(path: Location, fingerprint: str) -> pd.DataFrame | None:
    with suppress(OSError, ValueError):
        patches = pd.read_parquet(io.BytesIO(path.read_bytes()))
        if patches.attrs.get("fingerprint") == fingerprint and "flags" in patches.attrs:
            return patches
    return None


def _check_scale(he: Slide, ki67: Slide, transform: Transform) -> None:
    areas = math.prod(ki67.require_mpp()) / math.prod(he.require_mpp())
    ratio = math.sqrt(abs(np.linalg.det(transform.affine[:, :2])) * areas)
    if not 1 / _SIZE_RATIO < ratio < _SIZE_RATIO:
        raise SlideError(
            f"By the pixel sizes, the Ki67 section is {ratio:.2g} times as wide as the H&E one, so "
            "one of them is wrong; give the real ones in the he_mpp and ki67_mpp columns."
        )


def _measure(
    he: Slide,
    ki67: Slide,
    transform: Transform,
    scratch: Location,
    pool: Pool,
    patch_px: int,
    mpp: float,
) -> pd.DataFrame:
    remove(scratch)
    make_folder(scratch)
    cells = find_cells(he, scratch / "he", pool, patch_px=patch_px, mpp=mpp)
    if isinstance(cells, str):
        raise SlideError(f"{he.path}, in the he column: {cells}")
    found, refusal = examine(ki67, None, Settings(method="pixels"), open_model(), scratch, pool)
    if refusal := refusal or found.refusal:
        # A data set takes no --roi.
        refusal = re.sub(r", or draw a --roi[^.]*", "", refusal)
        raise SlideError(f"{ki67.path}, in the ki67 column: {refusal}")
    assert found.pyramid
    pyramid, tissue, grid = cells
    patches = measure_patches(grid, pyramid, tissue, found.pyramid, transform, pool)
    if patches.empty:
        raise SlideError(f"No whole patch with tissue fits on {he.path}; lower --patch-px.")
    patches.attrs["flags"] = " ".join(map(_said, found.flags))
    return patches


def _said(flag: Flag) -> str:
    if flag.name == "control":  # Its message is of what `score` does with the piece.
        return "On the Ki67 slide, a piece looks like a control; check that it gave no patches."
    return f"On the Ki67 slide, {flag.message}"
