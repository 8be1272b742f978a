"""The least that OpenSlide and Zeiss's library take for each vendor's file, at 0.5 µm/px."""

import re
import struct

import imagecodecs
import numpy as np
import tifffile
from pylibCZIrw import czi as libczi

from tests.slides.writers import JPEG, NAME, halved, tiff

TILED = {"tile": (256, 256), **JPEG}


def ndpi(path, rgb, compression=7):
    """A TIFF with 64-bit offsets, and one JPEG for the whole level."""
    data = bytes(imagecodecs.jpeg_encode(rgb, level=95, subsampling="444"))
    values = struct.pack("<2I3H", 20_000, 1, 8, 8, 8) + b"Hamamatsu\0"
    height, width = rgb.shape[:2]
    start = 12 + len(values)
    lens = struct.unpack("<I", struct.pack("<f", 20))[0]
    tags = [
        *((256, 4, 1, width), (257, 4, 1, height), (258, 3, 3, 20), (259, 3, 1, compression)),
        *((262, 3, 1, 6), (271, 2, 10, 26), (273, 4, 1, start), (277, 3, 1, 3)),
        *((278, 4, 1, height), (279, 4, 1, len(data)), (282, 5, 1, 12), (283, 5, 1, 12)),
        *((296, 3, 1, 3), (65420, 4, 1, 1), (65421, 11, 1, lens), (65424, 9, 1, 0)),
    ]
    entries = b"".join(struct.pack("<2H2I", *tag) for tag in tags)
    directory = struct.pack("<H", len(tags)) + entries + bytes(8 + 4 * len(tags))
    path.write_bytes(b"II*\0" + struct.pack("<Q", start + len(data)) + values + data + directory)
    return path


def bif(path, rgb, direction="RIGHT"):
    """Four tiles, which do not overlap."""
    height, width = rgb.shape[0] // 2, rgb.shape[1] // 2
    joint = 'FlagJoined="1" Confidence="100" OverlapX="0" OverlapY="0"'
    scan = b'<iScan Magnification="20" ScanRes="0.5" Z-layers="1"/>'
    stitching = (
        f'<EncodeInfo><SlideStitchInfo><ImageInfo AOIScanned="1" Width="{width}" Height="{height}" '
        f'NumRows="2" NumCols="2" Pos-X="0" Pos-Y="0"><TileJointInfo {joint} Tile1="1" Tile2="2" '
        f'Direction="{direction}"/><TileJointInfo {joint} Tile1="2" Tile2="3" Direction="UP"/>'
        "</ImageInfo></SlideStitchInfo>"
        '<AoiOrigin><AOI0 OriginX="0" OriginY="0"/></AoiOrigin></EncodeInfo>'
    ).encode()
    with tifffile.TiffWriter(path, bigtiff=True) as file:
        for pixels, text, xml in (
            (halved(rgb), "Label Image", scan),
            (rgb, "level=0 mag=20 quality=95", stitching),
        ):
            tags = {"description": text, "extratags": [(700, 1, len(xml), xml, True)]}
            file.write(pixels, tile=(height, width), metadata=None, **tags, **JPEG)
    return path


def scn(path, rgb, light="brightfield"):
    height, width = rgb.shape[:2]
    xml = (
        '<scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">'
        f'<collection sizeX="2000000" sizeY="2000000"><barcode>{NAME}</barcode><image><pixels>'
        f'<dimension sizeX="{width}" sizeY="{height}" r="0" ifd="0"/></pixels>'
        f'<view sizeX="{500 * width}" sizeY="{500 * height}" offsetX="50000" offsetY="100000"/>'
        "<scanSettings><objectiveSettings><objective>20</objective></objectiveSettings>"
        f"<illuminationSettings><illuminationSource>{light}</illuminationSource>"
        "</illuminationSettings></scanSettings></image></collection></scn>"
    )
    return tiff(path, rgb, description=xml, **TILED)


def philips(path, rgb, stated=0.5, level_0=0.5, **options):
    def attribute(name, value):
        return f'<Attribute Name="{name}">{value}</Attribute>'

    def array(name, kind, value):
        return attribute(
            name, f'<Array><DataObject ObjectType="{kind}">{value}</DataObject></Array>'
        )

    def spacing(mpp):
        return attribute("DICOM_PIXEL_SPACING", f'"{mpp / 1000}" "{mpp / 1000}"')

    levels = array(
        "PIIM_PIXEL_DATA_REPRESENTATION_SEQUENCE", "PixelDataRepresentation", spacing(level_0)
    )
    image = attribute("PIM_DP_IMAGE_TYPE", "WSI") + spacing(stated) + levels
    images = array("PIM_DP_SCANNED_IMAGES", "DPScannedImage", image)
    xml = f'<DataObject ObjectType="DPUfsImport">{images}</DataObject>'
    return tiff(path, rgb, description=xml, software="Philips DP v1.0", **TILED | options)


def avs(path, rgb):
    xml = "<Argos.Scan.Metadata><MinZ>0</MinZ><MaxZ>0</MaxZ></Argos.Scan.Metadata>"
    return tiff(path, rgb, extratags=[(65000, "s", 0, xml, True)], **TILED)


def czi(path, rgb, compression=None):
    """The stage's origin is far from the image's corner."""
    with libczi.create_czi(str(path), compression_options=compression) as file:
        for x in range(0, rgb.shape[1], 256):
            file.write(np.ascontiguousarray(rgb[:, x : x + 256, ::-1]), (x - 9000, 700))
        file.write_metadata(document_name=NAME, scale_x=5e-7, scale_y=5e-7)
    return path


def jpeg_xr_czi(path, rgb):
    """Zeiss's library writes no JPEG XR, so each raw tile is replaced, and marked as that."""
    content = czi(path, rgb).read_bytes()
    for x in range(0, rgb.shape[1], 256):
        tile = rgb[:, x : x + 256]
        raw = tile[..., ::-1].tobytes()
        # The last byte of the pixel format's GUID: BGR, as ZEN writes, in place of RGB.
        data = imagecodecs.jpegxr_encode(tile.copy()).replace(b"\x8d\xc9\x0d", b"\x8d\xc9\x0c", 1)
        content = content.replace(raw, data.ljust(len(raw), b"\0"))
    entry = rb"(?s)(DV\x03\0\0\0.{8}\0{4})\0{4}"  # pixel type, place, file part and compression
    path.write_bytes(re.sub(entry, lambda found: found[1] + struct.pack("<i", 4), content))
    return path
