"""Whether a tile holds RGB or YCbCr. Converters mislabel tiles, so the codestream comes first."""

from io import BytesIO
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL.JpegImagePlugin import JpegImageFile

_START_AND_SIZ, _COD = b"\xff\x4f\xff\x51", b"\xff\x52"  # markers of JPEG 2000
_SYCC = b"colr\1\0\0\0\0\0\x12"


def jpeg_is_ycbcr(data: bytes, *, labelled: bool) -> bool:
    """Aperio's RGB tiles have no marker for their colours, so there the file's label decides."""
    try:
        image = JpegImageFile(BytesIO(data))
    except (SyntaxError, OSError) as error:
        raise ValueError("no JPEG header") from error
    transform = image.info.get("adobe_transform")
    if transform == 0 or bytes(layer[0] for layer in image.layer) == b"RGB":
        return False
    subsampled = len({layer[1:3] for layer in image.layer}) > 1
    return transform == 1 or "jfif" in image.info or subsampled or labelled


def jpeg2000_decodes_to_ycbcr(data: bytes, *, labelled: bool) -> bool:
    """Whether the decoder's samples still need converting.

    It gives RGB if the stream has a colour transform, subsampled chroma, or a JP2 box that says
    sYCC. Otherwise the stream cannot tell, and the file's label decides.
    """
    if not labelled:
        return False
    start = data.index(_START_AND_SIZ)
    subsampled = data[start + 46 : start + 48] != data[start + 43 : start + 45]
    return not (jpeg2000_has_transform(data) or subsampled or _SYCC in data[:start])


def jpeg2000_has_transform(data: bytes) -> bool:
    """Whether the encoder was given RGB, and changed it in a way that the decoder undoes."""
    at = data.index(_START_AND_SIZ) + 2
    while data[at : at + 2] != _COD:
        at += 2 + 256 * data[at + 2] + data[at + 3]
    return data[at + 8] == 1


def ycbcr_to_rgb(samples: NDArray[Any]) -> NDArray[Any]:
    return cv2.cvtColor(np.ascontiguousarray(samples[..., [0, 2, 1]]), cv2.COLOR_YCrCb2RGB)
