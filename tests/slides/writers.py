"""One picture in every format and encoding that can be written here, with a name planted in it."""

import struct
from functools import partial

import cv2
import imagecodecs
import ngff_zarr
import numpy as np
import pydicom
import tifffile
from PIL import Image, PngImagePlugin
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset

NAME = "Quillfeather"  # stands for a patient's
LABEL = np.full((300, 400, 3), (255, 0, 255), np.uint8)
JPEG = {"compression": "jpeg", "compressionargs": {"level": 95}}


def tiles_of(rgb, side):
    """{(column, row): tile}, padded with white."""
    padded = np.pad(rgb, ((0, side), (0, side), (0, 0)), constant_values=255)
    return {
        (x // side, y // side): np.ascontiguousarray(padded[y : y + side, x : x + side])
        for y in range(0, rgb.shape[0], side)
        for x in range(0, rgb.shape[1], side)
    }


def halved(rgb):
    size = (-(-rgb.shape[1] // 2), -(-rgb.shape[0] // 2))
    return cv2.resize(rgb, size, interpolation=cv2.INTER_AREA)


def with_alpha(rgb):
    return np.dstack([rgb, np.full(rgb.shape[:2], np.iinfo(rgb.dtype).max, rgb.dtype)])


def tiff(path, pixels, mpp=(0.5, 0.5), **options):
    resolution = {"resolution": (1e4 / mpp[0], 1e4 / mpp[1]), "resolutionunit": "centimeter"}
    defaults = {"photometric": "rgb", "metadata": None, "description": NAME, "software": NAME}
    tifffile.imwrite(path, pixels, **(defaults | resolution | options))
    return path


def svs(path, rgb, **encoding):
    head = f"Aperio Image Library v12\n{rgb.shape[1]}x{rgb.shape[0]}"
    common = {"metadata": None, "photometric": "rgb"}
    tiled = common | {"tile": (240, 240)} | (encoding or JPEG)
    with tifffile.TiffWriter(path) as file:
        file.write(rgb, description=f"{head}|AppMag = 20|MPP = 0.5|Patient = {NAME}", **tiled)
        file.write(halved(halved(rgb)), description=head, **common)
        file.write(halved(rgb), description=head, **tiled)
        file.write(
            LABEL, description=f"Aperio Image Library\nlabel {NAME}", subfiletype=1, **common
        )
    return path


def ome_tiff(path, rgb, channels=None):
    """With a label before the scan, as exports from Olympus scanners have."""
    metadata = {"Name": NAME, "PhysicalSizeX": 500, "PhysicalSizeY": 500}
    metadata |= {"PhysicalSizeXUnit": "nm", "PhysicalSizeYUnit": "nm"}
    options = {"tile": (256, 256), "compression": "zlib", "photometric": "rgb"}
    levels = [rgb, halved(rgb)]
    if channels:
        metadata |= {"axes": "CYX", "Channel": {"Name": channels}}
        options["photometric"] = "minisblack"
        levels = [level.transpose(2, 0, 1) for level in levels]
    with tifffile.TiffWriter(path, ome=True, bigtiff=True) as file:
        file.write(np.tile(LABEL, (4, 4, 1)), photometric="rgb", metadata={"Name": "label image"})
        file.write(levels[0], subifds=1, metadata=metadata, **options)
        file.write(levels[1], subfiletype=1, **options)
    return path


def png(path, pixels):
    text = PngImagePlugin.PngInfo()
    text.add_text("Author", NAME)
    Image.fromarray(pixels).save(path, "PNG", dpi=(50_800, 50_800), pnginfo=text)
    return path


def jpeg(path, rgb, **options):
    Image.fromarray(rgb).save(path, "JPEG", quality=95, dpi=(50_800,) * 2, comment=NAME, **options)
    return path


def other_zarr(path, rgb, version, dims="cyx"):
    data = rgb.transpose(["yxc".index(axis) for axis in dims if axis in "yxc"])
    data = data.reshape([1 if axis in "tz" else rgb.shape["yxc".index(axis)] for axis in dims])
    space = [axis for axis in dims if axis in "zyx"]
    image = ngff_zarr.to_ngff_image(
        data,
        dims=list(dims),
        scale=dict.fromkeys(space, 0.5),
        axes_units=dict.fromkeys(space, "micrometer"),
        name=NAME,
    )
    scales = ngff_zarr.to_multiscales(image, [], chunks=300)
    ngff_zarr.to_ngff_zarr(str(path), scales, version=version)
    return path


def _item(**tags):
    item = Dataset()
    item.update(tags)
    return [item]


j2k = partial(imagecodecs.jpeg2k_encode, reversible=True, codecformat="j2k")
_CODECS = {
    "jpeg": (
        uid.JPEGBaseline8Bit,
        "YBR_FULL_422",
        partial(imagecodecs.jpeg_encode, level=95, subsampling="422"),
    ),
    "jpeg2k": (uid.JPEG2000Lossless, "YBR_RCT", j2k),
    "raw": (uid.ExplicitVRLittleEndian, "RGB", np.asarray),
}


def dicom(folder, rgb, *, codec="jpeg", absent=None, series="1", mpp=(0.5, 0.5)):
    """Two levels and a label. Giving `absent` (column, row) tiles makes the tiling sparse.

    A `codec` is a name, or a transfer syntax, a photometric label and a function to encode with.
    """
    folder.mkdir(exist_ok=True)
    images = [("ORIGINAL", "VOLUME", "NONE", rgb), ("DERIVED", "VOLUME", "RESAMPLED", halved(rgb))]
    for level, (origin, flavour, made, pixels) in enumerate(
        [*images, ("ORIGINAL", "LABEL", "NONE", LABEL)]
    ):
        tiles = tiles_of(pixels, 256)
        sparse = absent is not None and level == 0
        if sparse:  # Frames may come in any order.
            tiles = {place: tiles[place] for place in reversed(tiles) if place not in absent}
        x_mm, y_mm = (side * 2**level / 1000 for side in mpp)
        file = _dicom_image(pixels.shape, list(tiles.values()), codec)
        file.SOPInstanceUID = f"2.25.{series}.{level + 1}"
        file.SeriesInstanceUID = f"2.25.{series}"
        file.ImageType = [origin, "PRIMARY", flavour, made]
        file.DimensionOrganizationType = "TILED_SPARSE" if sparse else "TILED_FULL"
        file.ImagedVolumeWidth, file.ImagedVolumeHeight = (
            pixels.shape[1] * x_mm,
            pixels.shape[0] * y_mm,
        )
        file.SharedFunctionalGroupsSequence = _item(
            PixelMeasuresSequence=_item(PixelSpacing=[y_mm, x_mm], SliceThickness=0.004),
            OpticalPathIdentificationSequence=_item(OpticalPathIdentifier="1"),
        )
        if sparse:
            file.PerFrameFunctionalGroupsSequence = [_frame_place(*place) for place in tiles]
        file.save_as(folder / f"{series}-{level}.dcm", enforce_file_format=True)
    return folder


def _frame_place(column, row):
    place = _item(
        ColumnPositionInTotalImagePixelMatrix=256 * column + 1,
        RowPositionInTotalImagePixelMatrix=256 * row + 1,
        **{f"{axis}OffsetInSlideCoordinateSystem": 0 for axis in "XYZ"},
    )
    return _item(PlanePositionSlideSequence=place)[0]


def _dicom_image(shape, tiles, codec):
    syntax, photometric, encode = _CODECS.get(codec, codec)
    (file,) = _item(
        SOPClassUID=uid.VLWholeSlideMicroscopyImageStorage,
        StudyInstanceUID="2.25.100",
        FrameOfReferenceUID="2.25.101",
        Modality="SM",
        PatientName=NAME,
        PatientID=NAME,
        ContainerIdentifier=NAME,
        TotalPixelMatrixRows=shape[0],
        TotalPixelMatrixColumns=shape[1],
        TotalPixelMatrixFocalPlanes=1,
        TotalPixelMatrixOriginSequence=_item(
            XOffsetInSlideCoordinateSystem=0, YOffsetInSlideCoordinateSystem=0
        ),
        ImageOrientationSlide=[0, 1, 0, 1, 0, 0],
        ImagedVolumeDepth=4.0,
        Rows=256,
        Columns=256,
        NumberOfFrames=len(tiles),
        SamplesPerPixel=3,
        PlanarConfiguration=0,
        PhotometricInterpretation=photometric,
        BitsAllocated=8,
        BitsStored=8,
        HighBit=7,
        PixelRepresentation=0,
        FocusMethod="AUTO",
        ExtendedDepthOfField="NO",
        NumberOfOpticalPaths=1,
        OpticalPathSequence=_item(OpticalPathIdentifier="1"),
    )
    file.file_meta = FileMetaDataset()
    file.file_meta.TransferSyntaxUID = syntax
    frames = [bytes(encode(tile)) for tile in tiles]
    file.PixelData = (
        pydicom.encaps.encapsulate(frames) if syntax.is_compressed else b"".join(frames)
    )
    return file


def mrxs(path, rgb, *, absent=()):
    """The scanned area starts two tiles right of the slide's corner, and one below it."""
    tiles = {(c + 2, r + 1): t for (c, r), t in tiles_of(rgb, 256).items() if (c, r) not in absent}
    columns, rows = (max(place[axis] for place in tiles) + 3 for axis in (0, 1))
    folder = path.with_suffix("")
    folder.mkdir()
    Image.fromarray(LABEL).save(path, "JPEG")  # The file itself is only a preview.
    data, entries = b"", b""
    for (column, row), tile in tiles.items():
        packed = bytes(imagecodecs.jpeg_encode(tile, level=95))
        entries += struct.pack("<4i", row * columns + column, len(data), len(packed), 0)
        data += packed
    (folder / "Data0000.dat").write_bytes(data)
    head = b"01.02" + b"0" * 32
    # Pointers to the table of levels, to the level's list, and to its one page of tiles.
    links = [len(head) + 8, 0, len(head) + 12, 0, len(head) + 20, len(tiles), 0]
    (folder / "Index.dat").write_bytes(head + struct.pack("<7i", *links) + entries)
    (folder / "Slidedat.ini").write_text(
        f"[GENERAL]\nSLIDE_VERSION=1.9\nSLIDE_ID={'0' * 32}\nSLIDE_NAME={NAME}\n"
        f"IMAGENUMBER_X={columns}\nIMAGENUMBER_Y={rows}\nOBJECTIVE_MAGNIFICATION=20\n"
        "[HIERARCHICAL]\nINDEXFILE=Index.dat\nHIER_COUNT=1\nHIER_0_NAME=Slide zoom level\n"
        "HIER_0_COUNT=1\nHIER_0_VAL_0_SECTION=LEVEL\n"
        "NONHIER_COUNT=1\nNONHIER_0_NAME=Other\nNONHIER_0_COUNT=1\nNONHIER_0_VAL_0=Other\n"
        "[DATAFILE]\nFILE_COUNT=1\nFILE_0=Data0000.dat\n"
        "[LEVEL]\nIMAGE_CONCAT_FACTOR=0\nOVERLAP_X=0\nOVERLAP_Y=0\nIMAGE_FILL_COLOR_BGR=0\n"
        "MICROMETER_PER_PIXEL_X=0.5\nMICROMETER_PER_PIXEL_Y=0.5\n"
        "DIGITIZER_WIDTH=256\nDIGITIZER_HEIGHT=256\nIMAGE_FORMAT=JPEG\n"
    )
    return path


def ycbcr(rgb):
    return cv2.cvtColor(rgb, cv2.COLOR_RGB2YCrCb)[..., [0, 2, 1]]


def _aperio_ycbcr(path, rgb):
    options = {"reversible": True, "mct": False, "codecformat": "j2k"}
    return svs(path, ycbcr(rgb), compression=33003, compressionargs=options)


_TILED = {"tile": (256, 256)}
_PLANAR = {"planarconfig": "separate", "compression": "lzw"}

# Each takes a folder and an RGB picture at 0.5 µm/px, and gives the slide's path.
LOSSLESS = {
    "tiled": lambda to, rgb: tiff(to / "a.tif", rgb, compression="zlib", predictor=True, **_TILED),
    "striped": lambda to, rgb: tiff(to / "a.tif", rgb, rowsperstrip=37, compression="lzw"),
    "one strip, big-endian": lambda to, rgb: tiff(to / "a.tif", rgb, byteorder=">"),
    "planar, tiled": lambda to, rgb: tiff(
        to / "a.tif", rgb.transpose(2, 0, 1), **_PLANAR, **_TILED
    ),
    "planar, striped": lambda to, rgb: tiff(to / "a.tif", rgb.transpose(2, 0, 1), **_PLANAR),
    "alpha": lambda to, rgb: tiff(to / "a.tif", with_alpha(rgb), extrasamples=[2], **_TILED),
    "ome-tiff": lambda to, rgb: ome_tiff(to / "a.ome.tif", rgb),
    "ome-tiff, channels apart": lambda to, rgb: ome_tiff(
        to / "a.ome.tif", rgb[..., ::-1], ["Blue", "Green", "Red"]
    ),
    "svs, jpeg 2000": lambda to, rgb: svs(
        to / "a.svs", rgb, compression=33005, compressionargs={"reversible": True}
    ),
    "png": lambda to, rgb: png(to / "a.png", rgb),
    "png, alpha": lambda to, rgb: png(to / "a.png", with_alpha(rgb)),
    "png named svs": lambda to, rgb: png(to / "a.svs", rgb),
    "dicom, jpeg 2000": lambda to, rgb: dicom(to / "a", rgb, codec="jpeg2k"),
    "dicom, raw and sparse": lambda to, rgb: dicom(to / "a", rgb, codec="raw", absent=[]),
    "ome-zarr 0.4": lambda to, rgb: other_zarr(to / "a.ome.zarr", rgb, "0.4", "tczyx"),
    "ome-zarr 0.5": lambda to, rgb: other_zarr(to / "a.ome.zarr", rgb, "0.5"),
}
LOSSY = {
    "svs, jpeg": lambda to, rgb: svs(to / "a.svs", rgb),
    "svs, jpeg 2000 ycbcr": lambda to, rgb: _aperio_ycbcr(to / "a.svs", rgb),
    "jpeg strips": lambda to, rgb: tiff(to / "a.tif", rgb, rowsperstrip=64, **JPEG),
    "raw ycbcr": lambda to, rgb: tiff(
        to / "a.tif", ycbcr(rgb), photometric="ycbcr", subsampling=(1, 1)
    ),
    "jpeg": lambda to, rgb: jpeg(to / "a.jpg", rgb),
    "progressive jpeg": lambda to, rgb: jpeg(to / "a.JPG", rgb, progressive=True),
    "dicom, jpeg": lambda to, rgb: dicom(to / "a", rgb),
    "mrxs": lambda to, rgb: mrxs(to / "a.mrxs", rgb),
}
RESCALED = {
    "16 bits": lambda to, rgb: tiff(to / "a.tif", rgb.astype(np.uint16) * 257, **_TILED),
    "12 bits in 16": lambda to, rgb: tiff(to / "a.tif", rgb.astype(np.uint16) * 16, byteorder=">"),
    "non-square pixels": lambda to, rgb: tiff(to / "a.tif", rgb.repeat(2, axis=1), (0.25, 0.5)),
    "dicom, non-square pixels": lambda to, rgb: dicom(
        to / "a", rgb.repeat(2, axis=0), codec="raw", mpp=(0.5, 0.25)
    ),
}
ALL = LOSSLESS | LOSSY | RESCALED
