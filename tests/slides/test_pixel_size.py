import numpy as np
import pytest
import tifffile
from PIL import Image

from ki67dask import PixelSizeError, UsageError, open_slide
from tests.slides import writers

PIXELS = np.full((32, 32, 3), 200, np.uint8)


@pytest.mark.parametrize(
    "mpp", [0.00025, 0.00499, 1.0, 25_400 / 72, 25_400 / 300, 25_400 / 600, 25_400 / 3200, 1000]
)
def test_a_false_pixel_size_is_not_believed(mpp, tmp_path):
    path = writers.tiff(tmp_path / "a.tif", PIXELS, (mpp, mpp))
    assert open_slide(path).mpp is None
    with pytest.raises(PixelSizeError, match=r"a\.tif gives its pixel size as .*--mpp"):
        open_slide(path).require_mpp()
    assert open_slide(path, mpp=0.25).mpp == (0.25, 0.25)


@pytest.mark.parametrize("mpp", [0.12, 0.2525, 1.004, 2, 8, 10, 28.969])
def test_a_real_pixel_size_is_believed_even_at_low_power(mpp, tmp_path):
    assert open_slide(writers.tiff(tmp_path / "a.tif", PIXELS, (mpp, mpp))).mpp == pytest.approx(
        (mpp, mpp)
    )


def test_a_photograph_at_300_dpi_has_no_pixel_size(tmp_path):
    for name in ("a.png", "a.jpg"):
        Image.fromarray(PIXELS).save(tmp_path / name, dpi=(300, 300))
        assert open_slide(tmp_path / name).mpp is None


def test_magnification_is_not_taken_for_a_pixel_size(tmp_path):
    description = "Aperio Image Library\n32x32|AppMag = 40"
    tifffile.imwrite(
        tmp_path / "a.svs", PIXELS, description=description, metadata=None, tile=(16, 16)
    )
    with pytest.raises(PixelSizeError, match="gives no pixel size"):
        open_slide(tmp_path / "a.svs").require_mpp()


def test_imagej_calibration_is_read(tmp_path):
    tifffile.imwrite(
        tmp_path / "a.tif", PIXELS, imagej=True, resolution=(4, 4), metadata={"unit": "micron"}
    )
    assert open_slide(tmp_path / "a.tif").mpp == (0.25, 0.25)


@pytest.mark.parametrize("mpp", [0, -0.5, 0.0005, 250, float("nan")])
def test_an_implausible_given_pixel_size_is_refused(mpp, tmp_path):
    with pytest.raises(UsageError, match="not a plausible pixel size"):
        open_slide(writers.tiff(tmp_path / "a.tif", PIXELS), mpp=mpp)
