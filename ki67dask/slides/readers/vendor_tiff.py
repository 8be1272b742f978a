"""What OpenSlide does not say of a vendor's TIFF: whether it is whole, and its tiles' colours."""

from pathlib import Path
from typing import Any

import numpy as np
from tifffile import COMPRESSION, PHOTOMETRIC, TiffFile

from ki67dask.slides.header import unsupported
from ki67dask.slides.readers.colour_space import jpeg_is_ycbcr
from ki67dask.slides.readers.samples import with_tables
from ki67dask.slides.readers.tiff import first_tile, has_every_page


def is_whole(path: Path) -> bool:
    size = path.stat().st_size
    with TiffFile(path) as file:
        ends = (np.add(page.dataoffsets, page.databytecounts) for page in file.pages)
        return has_every_page(file) and all((end <= size).all() for end in ends)


def openslide_gives_ycbcr(path: Path) -> bool:
    """OpenSlide believes the label of JPEG tiles, and so leaves mislabelled ones unconverted."""
    with TiffFile(path) as file:
        page: Any = file.pages.first if file.is_ndpi else max(file.pages, key=lambda one: one.size)
        if page.compression in (COMPRESSION.JPEGXR, COMPRESSION.JPEGXR_NDPI):
            raise unsupported(path, "a slide compressed with JPEG XR")
        # In NDPI, OpenSlide follows the stream.
        if file.is_ndpi or page.compression != COMPRESSION.JPEG or page.shaped[-1] != 3:
            return False
        labelled = page.photometric == PHOTOMETRIC.YCBCR
        stored = jpeg_is_ycbcr(with_tables(first_tile(page), page.jpegtables), labelled=labelled)
    if labelled and not stored:  # The wrong conversion clips, so it cannot be undone.
        raise unsupported(path, "a slide whose RGB tiles are labelled as YCbCr")
    return stored and not labelled
