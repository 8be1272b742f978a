"""Which of a TIFF file's images is the slide, and what the file says of its pixels."""

import math
import re
from typing import Any
from xml.etree import ElementTree

from tiffslide import TiffSlide

from ki67dask.slides.header import several_images
from ki67dask.slides.pixel_size import MICROMETRES, SAME_WITHIN, StatedSize
from ki67dask.slides.readers.samples import NOT_THE_SLIDE
from ki67dask.storage.locations import Location

_RESOLUTION_UNITS = {2: "inch", 3: "cm", 4: "mm", 5: "um"}


def vendor_by_tags(file: Any) -> str | None:
    """The vendor of a TIFF that needs OpenSlide, which cannot identify a remote file itself."""
    page = file.pages.first
    xmp = b"".join(tag.value for tag in page.tags.getall(700, []) if isinstance(tag.value, bytes))
    signs = {
        "Hamamatsu": file.is_ndpi,
        "Leica": "leica-microsystems.com/scn" in page.description,
        "Ventana": b"<iScan" in xmp,
        "Philips": page.software.startswith("Philips") and "DPUfsImport" in page.description,
        "Trestle": page.software.startswith("MedScan"),
        "Huron": str(page.tags.valueof("Make", "")).startswith("Huron"),
        "Argos": "Argos.Scan.Metadata" in str(page.tags.valueof(65000, "")),
    }
    return next((vendor for vendor, found in signs.items() if found), None)


def choose_series(path: Location, file: Any) -> int:
    """The largest image that is not a label or macro. Two scans in one file are refused."""
    if file.is_svs or file.is_qpi:
        return 0

    def area(index: int) -> int:
        page = file.series[index].keyframe
        return int(page.imagewidth * page.imagelength)

    def is_scan(series: Any) -> bool:
        words = series.name if file.is_ome else series.keyframe.description[:80]
        return not NOT_THE_SLIDE.search(words) and not series.keyframe.is_reduced

    scans = [index for index, series in enumerate(file.series) if is_scan(series)]
    if not scans and len(file.series) > 1:
        raise several_images(path, "only images named as labels or overviews")
    scans = scans or [0]
    chosen = max(scans, key=area)
    size = _ome_size(file, chosen)
    for other in scans:
        # A pyramid's second level, where it is a separate image, has a quarter of the area.
        if other != chosen and (
            area(other) > 0.3 * area(chosen) or (size and size == _ome_size(file, other))
        ):
            raise several_images(path, "several scans")
    return chosen


def stated_size(slide: TiffSlide, index: int) -> StatedSize | None:
    """The first plausible pixel size, from the most specific source down; else the first."""
    file = slide.ts_tifffile
    ome, tags = _ome_size(file, index), _tag_size(file, index)
    found = [ome if file.series[index].kind == "ome" else None, _aperio_size(slide)]
    # The source is part of the content hash, so the tags stay the source where these agree.
    for size in (ome, _described_size(file), _olympus_size(file)):
        if size and not size.fault and not (tags and _agree(size, tags)):
            found.append(size)
    found.append(tags)
    sizes = [size for size in found if size]
    return next((size for size in sizes if not size.fault), sizes[0] if sizes else None)


def _agree(one: StatedSize, other: StatedSize) -> bool:
    pairs = (one.x, other.x), (one.y, other.y)
    return not other.fault and all(math.isclose(*pair, rel_tol=SAME_WITHIN) for pair in pairs)


def pages_are_channels(file: Any, index: int) -> bool:
    """libvips writes a page for each channel, and no TiffData element to say which is which."""
    series, pixels = file.series[index], _ome_pixels(file, index)
    if series.kind == "ome" or pixels is None:
        return False
    sizes = [pixels.get(f"Size{axis}", "1") for axis in "CZT"]
    return sizes == [str(len(series.pages)), "1", "1"]


def channel_names(file: Any, index: int, count: int) -> list[str]:
    pixels = _ome_pixels(file, index)
    channels = [] if pixels is None else pixels.findall("{*}Channel")
    names = [channel.get("Name", "") for channel in channels]
    return names if len(names) == count else [""] * count


def _ome_pixels(file: Any, index: int) -> ElementTree.Element | None:
    if not file.is_ome:
        return None
    try:
        images = ElementTree.fromstring(file.ome_metadata).findall("{*}Image/{*}Pixels")
    except ElementTree.ParseError:
        return None
    if file.series[index].kind == "ome":
        return images[index]
    page = file.series[index].keyframe
    size = str(page.imagewidth), str(page.imagelength)
    return next((one for one in images if (one.get("SizeX"), one.get("SizeY")) == size), None)


def _ome_size(file: Any, index: int) -> StatedSize | None:
    pixels = _ome_pixels(file, index)
    if pixels is None:
        return None
    try:
        x, y = (
            float(pixels.attrib[f"PhysicalSize{axis}"])
            * MICROMETRES[pixels.get(f"PhysicalSize{axis}Unit", "µm")]
            for axis in "XY"
        )
    except (KeyError, ValueError):
        return None
    return StatedSize(x, y, "OME metadata")


def _aperio_size(slide: TiffSlide) -> StatedSize | None:
    if not slide.ts_tifffile.is_svs:
        return None
    try:
        text = slide.properties.get("aperio.MPP")
    except (ValueError, NotImplementedError):  # tiffslide wants ASCII and interleaved samples.
        found = re.search(r"\|MPP = ([^|]+)", slide.ts_tifffile.pages.first.description)
        text = found and found[1]
    try:
        mpp = float(str(text).replace(",", "."))
    except ValueError:
        return None
    return StatedSize(mpp, mpp, "Aperio metadata")


def _described_size(file: Any) -> StatedSize | None:
    """Motic and others write Aperio's fields under their own name."""
    found = re.search(r"\|\s*MPP\s*=\s*(\d*[.,]?\d+)", file.pages.first.description)
    mpp = float(found[1].replace(",", ".")) if found else 0
    return StatedSize(mpp, mpp, "TIFF description") if mpp else None


def _olympus_size(file: Any) -> StatedSize | None:
    known = file.pages.first.tags.valueof("OlympusSIS")
    if not isinstance(known, dict) or "pixelsizex" not in known:
        return None
    x, y = (round(known[f"pixelsize{axis}"] * MICROMETRES["m"], 9) for axis in "xy")
    return StatedSize(x, y, "Olympus metadata")


def _tag_size(file: Any, index: int) -> StatedSize | None:
    page = file.series[index].keyframe
    name = _RESOLUTION_UNITS.get(page.resolutionunit) or (file.imagej_metadata or {}).get("unit")
    if "XResolution" not in page.tags or name not in MICROMETRES or min(page.resolution) <= 0:
        return None
    x, y = (MICROMETRES[name] / per_unit for per_unit in page.resolution)
    return StatedSize(x, y, "TIFF resolution tags")
