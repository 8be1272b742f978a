import struct
from functools import partial

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from pydicom import uid

import ki67dask
from ki67dask import Unscorable, open_slide
from tests.slides import vendors, writers
from tests.slides.writers import j2k, ycbcr

jpeg = partial(imagecodecs.jpeg_encode, level=95)
rgb_jpeg = partial(jpeg, colorspace="RGB", outcolorspace="RGB", subsampling="444")


def unmarked(data):
    """Without the JFIF or Adobe segment, and with components named as Aperio names them."""
    data = data[:2] + data[4 + data[5] :]
    data = data.replace(b"R\x11\0G\x11\0B\x11\0", b"\0\x11\0\1\x11\0\2\x11\0")
    return data.replace(b"\3R\0G\0B\0", b"\3\0\0\1\0\2\0")


def subsampled_j2k(rgb):
    """YCbCr 4:2:2, which the encoder here cannot write: three grey streams, joined."""
    planes = [
        plane[:, ::step].copy()
        for plane, step in zip(cv2.split(ycbcr(rgb)), (1, 2, 2), strict=True)
    ]
    streams = [bytes(j2k(plane, resolutions=1)) for plane in planes]
    packets = b"".join(one[one.index(b"\xff\x93") + 2 : -2] for one in streams)
    first = streams[0]
    sizes = b"\xff\x4f\xff\x51\0\x2f" + first[6:40] + b"\0\3" + b"\7\1\1" + b"\7\2\1" * 2
    tile = struct.pack(">HHHIBBH", 0xFF90, 10, 0, 14 + len(packets), 0, 1, 0xFF93)
    return sizes + first[45 : first.index(b"\xff\x90")] + tile + packets + b"\xff\xd9"


def plain_j2k(rgb):
    return j2k(ycbcr(rgb), mct=False)


# The codec, how a tile is encoded, and the file's label.
TILES = {
    "jfif as rgb": ("jpeg", partial(jpeg, subsampling="444"), "rgb"),
    "subsampled jpeg as rgb": ("jpeg", lambda rgb: unmarked(jpeg(rgb, subsampling="420")), "rgb"),
    "unmarked rgb jpeg": ("jpeg", lambda rgb: unmarked(rgb_jpeg(rgb)), "rgb"),
    "unmarked ycbcr jpeg": ("jpeg", lambda rgb: unmarked(jpeg(rgb, subsampling="444")), "ycbcr"),
    "adobe rgb as ycbcr": ("jpeg", rgb_jpeg, "ycbcr"),
    "subsampled j2k as rgb": ("j2k", subsampled_j2k, "rgb"),
    "subsampled j2k": ("j2k", subsampled_j2k, "ycbcr"),
    "transformed j2k as ycbcr": ("j2k", j2k, "ycbcr"),
    "plain j2k": ("j2k", plain_j2k, "ycbcr"),
}


def tiled(write, path, rgb, encode, compression, label="rgb"):
    tiles = (bytes(encode(tile)) for tile in writers.tiles_of(rgb, 256).values())
    write(path, tiles, shape=rgb.shape, dtype="uint8", tile=(256, 256), compression=compression)
    with tifffile.TiffFile(path, mode="r+b") as file:
        file.pages.first.tags["PhotometricInterpretation"].overwrite(2 if label == "rgb" else 6)
    return path


def assert_colours(path, rgb):
    assert np.abs(open_slide(path).read().astype(int) - rgb).mean() < 2.5


@pytest.fixture
def rgb(scene):
    return scene.rgb[:256, :512]


@pytest.mark.parametrize("kind", TILES)
def test_the_codestream_is_believed_before_the_label(kind, rgb, tmp_path):
    codec, encode, label = TILES[kind]
    compression, syntax = (7, uid.JPEGBaseline8Bit) if codec == "jpeg" else (33005, uid.JPEG2000)
    assert_colours(tiled(writers.tiff, tmp_path / "a.tif", rgb, encode, compression, label), rgb)
    label = "RGB" if label == "rgb" else "YBR_FULL_422" if codec == "jpeg" else "YBR_ICT"
    folder = writers.dicom(tmp_path / "a", rgb, codec=(syntax, label, encode), absent=[(1, 0)])
    assert_colours(folder, np.where(np.arange(512)[:, None] < 256, rgb, 255))


@pytest.mark.parametrize("description", ["Aperio Image Library\n512x256|MPP = 0.5", "copied"])
@pytest.mark.parametrize("encode", [plain_j2k, j2k, subsampled_j2k])
def test_aperios_ycbcr_compression_is_read_in_any_tiff(encode, description, rgb, tmp_path):
    write = partial(writers.tiff, description=description)
    assert_colours(tiled(write, tmp_path / "a.tif", rgb, encode, 33003), rgb)


def test_a_vendors_mislabelled_tiles_get_their_colours(rgb, tmp_path):
    encode = partial(jpeg, subsampling="420")
    assert_colours(tiled(vendors.philips, tmp_path / "a.tiff", rgb, encode, 7), rgb)


IMPOSSIBLE = {
    "ycbcr as rgb": ycbcr,
    "dim ycbcr as rgb": lambda rgb: ycbcr((rgb * 0.65).astype(np.uint8)),
    "ycbcr as bgr": lambda rgb: ycbcr(rgb)[..., ::-1],
    "rgb as ycbcr": lambda rgb: cv2.cvtColor(rgb[..., [0, 2, 1]], cv2.COLOR_YCrCb2RGB),
}


@pytest.mark.parametrize("stain", ["ki67", "marker"])
@pytest.mark.parametrize("kind", IMPOSSIBLE)
def test_glass_of_an_impossible_colour_gets_no_score(kind, stain, rgb, tmp_path):
    with pytest.raises(Unscorable) as refusal:
        ki67dask.prepare(writers.tiff(tmp_path / "a.tif", IMPOSSIBLE[kind](rgb)), stain=stain)
    assert refusal.value.code == "wrong_colours"
