"""What several readers need: checks on JPEG data, transparency, and the meaning of channels."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from ki67dask.slides.header import Colour

# Vendors start a line with the word, and exporters end a name with it: "case.svs - label image".
NOT_THE_SLIDE = re.compile(
    r"^(label|macro|overview|thumbnail)\b|[\W_](label|macro|overview|thumbnail)( image)?\W*$",
    re.IGNORECASE | re.MULTILINE,
)
_BROKEN_JPEG = re.compile(
    r"premature end|bad huffman|bad arithmetic|instead of RST|\d\d+ extraneous", re.IGNORECASE
)


def check_jpeg(data: bytes, tables: bytes | None = None) -> None:
    """Raise ValueError if JPEG data is cut short or corrupt.

    libjpeg only warns of that and fills in with grey, and the usual decoders drop the warning.
    """
    decode_jpeg(data, tables, colorspace="GRAY", min_height=1, min_width=1)


def decode_jpeg(data: bytes, tables: bytes | None, **options: Any) -> NDArray[np.uint8] | None:
    """As `check_jpeg`, and return the pixels as RGB, or None if another decoder is needed."""
    stream = with_tables(data, tables)
    try:
        return np.asarray(simplejpeg.decode_jpeg(stream, strict=True, **options))
    except ValueError as error:
        # Anything else is harmless, or will stop the other decoder too.
        if _BROKEN_JPEG.search(str(error)):
            raise
        return None


def with_tables(data: bytes, tables: bytes | None) -> bytes:
    """A whole JPEG stream, from a TIFF's tile and the tables that its tiles share."""
    return tables[:-2] + data[2:] if tables else data


def over_white(
    colour: NDArray[Any], alpha: NDArray[Any], *, premultiplied: bool = False
) -> NDArray[Any]:
    """(y, x, channel) pixels of opacity `alpha` (y, x), laid on white."""
    full = np.iinfo(colour.dtype).max
    clear = alpha < full
    if not clear.any():
        return colour
    opacity = alpha[clear][:, None].astype(np.float32) / full
    seen = colour[clear] * (1 if premultiplied else opacity) + full * (1 - opacity)
    result = colour.copy()
    result[clear] = np.minimum(seen + 0.5, full)
    return result


def read_channels(names: Sequence[str]) -> tuple[Colour, list[int]]:
    """What separately stored channels are, and the order that puts red, green and blue first.

    Three channels with generic names count as RGB here; scoring then checks that the
    background is bright.
    """
    names = [name.strip().lower() for name in names]
    stored = list(range(len(names)))
    if len(names) == 1:
        return "greyscale", stored
    for rgb in (["red", "green", "blue"], ["r", "g", "b"]):
        if set(rgb) <= set(names) <= {*rgb, "alpha", "a"}:
            return "rgb", [names.index(name) for name in rgb]
    alike = len({re.sub(r"\d", "", name) for name in names}) == 1
    dyes = re.match("cy|alexa|af|opal|atto|cd", names[0])
    return ("rgb" if len(names) == 3 and alike and not dyes else "fluorescence"), stored
