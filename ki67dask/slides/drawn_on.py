"""Which slide an outline was drawn on, and where on it another program's coordinates lie."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

import shapely

from ki67dask.errors import SlideError
from ki67dask.slides.annotation_xml import ASAP, IMAGESCOPE, NDP_VIEW
from ki67dask.slides.features import Feature, properties_of
from ki67dask.slides.opener import Slide
from ki67dask.storage.files import encodable
from ki67dask.storage.listing import file_version
from ki67dask.storage.locations import Location
from ki67dask.storage.ranges import sampled_bytes

# In a feature's metadata, which QuPath keeps when it imports and exports.
_FILE, _HASHES = "ki67dask_slide", "ki67dask_slide_hash"
# A slide's file name, for people; and its content hashes, any one of which identifies it.
SlideTag = tuple[str, frozenset[str]]


def source_hash(slide: Slide) -> str | None:
    """The content hash of the slide that `convert` made this one from, if it did."""
    if slide.header.reader != "zarr":
        return None
    from ki67dask.slides.ome_zarr import open_group

    attributes = open_group(slide.path, "r").attrs.get("ki67dask")
    source = attributes.get("copy_of") if isinstance(attributes, dict) else None
    return source if isinstance(source, str) else None


def _sampled_hash(slide: Slide) -> str | None:
    """Of a slide in one file. Unlike its content hash, it is the same on a disk and in a bucket."""
    if slide.header.reader not in ("tiffslide", "pillow"):
        return None
    size, _ = file_version(slide.path)
    return hashlib.sha256(str(size).encode() + sampled_bytes(slide.path, size)).hexdigest()


def hashes_of(slide: Slide) -> frozenset[str]:
    return frozenset(filter(None, (slide.content_hash, source_hash(slide), _sampled_hash(slide))))


def tag(file: str, hashes: Iterable[str]) -> dict[str, str]:
    """The metadata with which a feature names its slide."""
    return {_FILE: encodable(file), _HASHES: " ".join(sorted(hashes))}


def tag_for(slide: Slide) -> dict[str, str]:
    return tag(slide.path.name, hashes_of(slide))


def tags_in(features: Iterable[Feature]) -> frozenset[SlideTag]:
    every = (properties_of(feature).get("metadata") for feature in features)
    return frozenset(
        (str(one.get(_FILE)), frozenset(str(one[_HASHES]).split()))
        for one in every
        if isinstance(one, dict) and one.get(_HASHES)
    )


def other_slide(tags: Iterable[SlideTag], hashes: frozenset[str]) -> str | None:
    """The file name in a tag that is not of the slide with these `hashes`."""
    return min((file for file, own in tags if own.isdisjoint(hashes)), default=None)


def wrong_slide(path: Location | None, drawn_on: str, given: object) -> str:
    return (
        f"{path} was made for another slide ({drawn_on}), not for {given}; give that slide its own "
        f"region. If both are one scan, delete the {_HASHES} entries from the file."
    )


def to_pixels(program: str, slide: Slide, area: shapely.Geometry, path: object) -> list[float]:
    """The matrix, as Shapely takes it, from the coordinates of `program` to the slide's pixels."""
    if program == IMAGESCOPE and slide.header.format == "leica":
        raise SlideError(
            f"{path} is from ImageScope, which shows Leica's SCN files turned; draw the region on "
            f"{slide.path} in QuPath."
        )
    if program not in (ASAP, NDP_VIEW):
        return [1, 0, 0, 1, 0, 0]
    if source_hash(slide):
        raise SlideError(
            f"{path} is from {program}, whose coordinates depend on the scanner's own file; give "
            f"that file in place of {slide.path}, or GeoJSON."
        )
    stated = _openslide_properties(slide)
    if program == ASAP:  # It counts from the corner of the glass, and we from that of the scan.
        return [1, 0, 0, 1, *(-int(stated.get(f"openslide.bounds-{axis}", 0)) for axis in "xy")]
    own = slide.header.stated
    across, down = (own.x, own.y) if own and not own.fault else slide.require_mpp()
    offsets_nm = [stated.get(f"hamamatsu.{axis}OffsetFromSlideCentre") for axis in "XY"]
    x_um, y_um = (float(offset or 0) / 1000 for offset in offsets_nm)
    width, height = slide.bounds.width, slide.bounds.height
    # With no offset the image is taken to be centred, and then the outline must fit it.
    x_reach, y_reach = 0.55 * width * across, 0.55 * height * down
    if None in offsets_nm and not shapely.box(-x_reach, -y_reach, x_reach, y_reach).covers(area):
        raise SlideError(
            f"{path} is from NDP.view, and {slide.path} does not say where on the glass it lies; "
            "give the NDPI file, or GeoJSON."
        )
    return [1 / across, 0, 0, 1 / down, width / 2 - x_um / across, height / 2 - y_um / down]


def _openslide_properties(slide: Slide) -> dict[str, str]:
    if slide.header.reader != "openslide" or not isinstance(slide.path, Path):
        return {}
    import openslide

    with openslide.OpenSlide(slide.path) as opened:
        return dict(opened.properties)
