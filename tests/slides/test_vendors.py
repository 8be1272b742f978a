import struct

import numpy as np
import pytest
import tifffile
from pydicom import uid

import ki67dask
from ki67dask import SlideError, open_slide
from tests.slides import vendors, writers


@pytest.fixture
def rgb(scene):
    return scene.rgb[:256, :512]


def assert_reads(path, rgb):
    slide = open_slide(path)
    assert slide.mpp == pytest.approx((0.5, 0.5))
    assert np.abs(slide.read().astype(int) - rgb).mean() < 2.5
    assert writers.NAME not in repr(slide)
    return slide


@pytest.mark.parametrize("kind", ["ndpi", "bif", "scn", "philips", "avs", "czi"])
def test_a_vendors_file_gives_its_pixels_and_their_size_unless_cut_short(kind, rgb, tmp_path):
    path = getattr(vendors, kind)(tmp_path / f"a.{kind}", rgb)
    assert assert_reads(path, rgb).header.reader != "tiffslide"
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(SlideError, match="is damaged"):
        open_slide(path).read()


def test_czi_in_jpeg_xr_is_read_or_names_the_extra(rgb, tmp_path, monkeypatch):
    path = vendors.jpeg_xr_czi(tmp_path / "a.czi", rgb)
    assert assert_reads(path, rgb).header.reader == "pylibczirw"
    monkeypatch.setattr("ki67dask.slides.reader_choice.find_spec", lambda name: None)
    with pytest.raises(SlideError, match=r"unsupported; install.*czi extra"):
        open_slide(path)


def test_a_12_bit_czi_keeps_its_low_bits(rgb, tmp_path):
    deep = rgb.astype(np.uint16) * 16 + 3
    np.testing.assert_array_equal(open_slide(vendors.czi(tmp_path / "a.czi", deep)).read(), deep)


def unknown_compression(path, rgb):
    with tifffile.TiffFile(writers.tiff(path, rgb), mode="r+b") as file:
        file.pages.first.tags["Compression"].overwrite(32909)
    return path


VARIANTS = {
    "dp200.bif": lambda path, rgb: vendors.bif(path, rgb, "DOWN"),
    "fluorescence.scn": lambda path, rgb: vendors.scn(path, rgb, "fluorescence"),
    "jpeg-xr.ndpi": lambda path, rgb: vendors.ndpi(path, rgb, 22610),
    "pixarlog.tif": unknown_compression,
    "video": lambda path, rgb: writers.dicom(path, rgb, codec=(uid.HEVCMP51, "RGB", np.asarray)),
    "raw.dng": writers.tiff,
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_sound_variant_is_unsupported_and_not_damaged(name, rgb, tmp_path):
    with pytest.raises(SlideError, match="unsupported; export it"):
        open_slide(VARIANTS[name](tmp_path / name, rgb))


def test_each_slide_of_a_folder_gets_a_row_even_if_it_cannot_be_read(rgb, client, tmp_path):
    vendors.avs(tmp_path / "a.avs", rgb)
    for name in ("b.kfb", "c.SDPC", "d.i2syntax", "e.heic", "notes.txt"):
        (tmp_path / name).write_bytes(bytes(200))
    rows = ki67dask.score(tmp_path, tmp_path / "out", client=client)
    assert rows.slide.tolist() == list("abcde")
    assert rows.positive[0] > 0
    assert rows.message[1:].str.contains("unsupported; export it").all()


@pytest.mark.parametrize(("stated", "used"), [(0.25, 0.5), (0.498, 0.498)])
def test_philips_pixel_size_is_that_of_its_finest_level(stated, used, rgb, tmp_path):
    slide = open_slide(vendors.philips(tmp_path / "a.tiff", rgb, stated))
    assert slide.mpp == pytest.approx((used, used))
    assert ("0.25" in slide.caution) == (stated != used)


def test_motic_describes_its_pixel_size(rgb, tmp_path):
    text = "Motic V1.0.0\n512x256 JPEG/RGB Q = 92|AppMag = 20|MPP = 0.500000|Barcode = 7"
    assert_reads(writers.tiff(tmp_path / "a.svs", rgb, (352.8, 352.8), description=text), rgb)


@pytest.mark.parametrize(("size", "exponent", "mpp"), [(500, -9, (0.5, 0.5)), (1, 0, None)])
def test_olympus_keeps_its_pixel_size_in_a_tag(size, exponent, mpp, rgb, tmp_path):
    path = tmp_path / "a.tif"
    head = struct.pack("<4s6x5h6x32sH", b"SIS0", 0, 0, 1, 0, 100, b"", 1)
    writers.tiff(path, rgb, (25_400 / 72,) * 2, extratags=[(33560, 1, 68, head + bytes(8), True)])
    content = path.read_bytes()
    linked = content.replace(head + bytes(8), head + struct.pack("<2hI", 1, 1, len(content)))
    path.write_bytes(linked + struct.pack("<10xh2d8xd68x", exponent, size, size, 20))
    assert open_slide(path).mpp == mpp


@pytest.mark.parametrize("depth", [1, 3])
def test_libvips_ome_tiff_has_a_page_for_each_channel(depth, rgb, tmp_path):
    xml = (
        '<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06"><Image ID="Image:0">'
        f'<Pixels ID="Pixels:0" DimensionOrder="XYCZT" Type="uint8" SizeC="{3 // depth}" '
        f'SizeZ="{depth}" SizeT="1" SizeX="512" SizeY="256" PhysicalSizeX="0.5" '
        'PhysicalSizeY="0.5"/></Image></OME>'
    )
    with tifffile.TiffWriter(tmp_path / "a.ome.tif", ome=False) as file:
        for plane in rgb.transpose(2, 0, 1):
            file.write(plane, description=xml, metadata=None, subifds=1, tile=(128, 128))
            file.write(writers.halved(plane), metadata=None, subfiletype=1, tile=(128, 128))
    if depth == 1:
        assert len(assert_reads(tmp_path / "a.ome.tif", rgb).header.levels) == 2
    else:
        with pytest.raises(SlideError, match="a stack"):
            open_slide(tmp_path / "a.ome.tif")
