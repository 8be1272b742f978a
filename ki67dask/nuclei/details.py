"""A typed UV-Net's outputs besides its heat maps: nucleus type and shape, stray DAB and pigment.

These need only a value for each square of `STEP_PX`. They are packed into one more plane of the
output, in which each pixel of a square holds a different value.
"""

from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from torch import Tensor

STEP_PX = 4
TYPES = slice(0, 3)  # logits of `CellType`
# The log of the radius over `UNIT_RADIUS_PX`; then the log of the elongation times the cosine and
# the sine of twice the long axis's angle.
ELLIPSE = slice(3, 6)
AREAS = slice(6, 8)  # logits of DAB that marks something other than nuclei, and of pigment
COUNT = 8
UNIT_RADIUS_PX = 7.0


def unpack(plane: Any) -> Any:
    """The (..., COUNT, y / 4, x / 4) details in a (..., y, x) array or tensor."""
    *lead, height, width = plane.shape
    rows, columns = height // STEP_PX, width // STEP_PX
    squares = plane.reshape(*lead, rows, STEP_PX, columns, STEP_PX)
    squares = squares.swapaxes(-4, -3).swapaxes(-1, -2).swapaxes(-2, -3)
    return squares.reshape(*lead, STEP_PX**2, rows, columns)[..., :COUNT, :, :]


def squares_of(output: "Tensor") -> "Tensor":
    """A network's (n, planes, y, x) output, as (n, values, y / 4, x / 4) with all that counts.

    The values are the sum of the two heat maps, their difference at half size, and any details.
    """
    import torch
    from torch.nn.functional import avg_pool2d, pixel_unshuffle

    negative, positive = output[:, :1], output[:, 1:2]
    total = pixel_unshuffle(negative + positive, STEP_PX)
    lead = pixel_unshuffle(avg_pool2d(positive - negative, 2), STEP_PX // 2)
    return torch.cat([total, lead, *([unpack(output[:, 2])] if output.shape[1] > 2 else [])], dim=1)


def split_squares(squares: "Tensor") -> tuple["Tensor", "Tensor", "Tensor"]:
    """Those three parts: (n, y, x), (n, y / 2, x / 2), and (n, `COUNT` or 0, y / 4, x / 4)."""
    (count, _, rows, columns), whole = squares.shape, STEP_PX**2

    def shuffled(values: "Tensor", side: int) -> "Tensor":
        """PyTorch's own is slow with channels last."""
        spread: Tensor = values.unflatten(1, (side, side)).permute(0, 3, 1, 4, 2)
        return spread.reshape(count, side * rows, side * columns)

    total, lead, rest = squares.float().tensor_split((whole, whole + whole // 4), dim=1)
    return shuffled(total, STEP_PX), shuffled(lead, STEP_PX // 2), rest.contiguous()


def details_at(
    details: NDArray[np.float32],
    x: NDArray[np.floating],
    y: NDArray[np.floating],
    *,
    step_px: int = STEP_PX,
) -> NDArray[np.float32]:
    """(n, COUNT) values at points in pixels, interpolated between the squares' middles."""
    places = (np.column_stack([x, y])[None] / step_px - 0.5).astype(np.float32)
    return np.concatenate(
        [
            cv2.remap(plane, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
            for plane in details
        ],
        dtype=np.float32,
    ).T


def encode_ellipse(
    radius_px: NDArray[np.floating], elongation: NDArray[np.floating], angle: NDArray[np.floating]
) -> NDArray[np.floating]:
    """(n, 3) values for `ELLIPSE`. The radius is that of a disc of the same area."""
    stretch = np.log(elongation)
    size = np.log(radius_px / UNIT_RADIUS_PX)
    return np.column_stack([size, stretch * np.cos(2 * angle), stretch * np.sin(2 * angle)])


def decode_ellipse(values: NDArray[np.floating]) -> tuple[NDArray[np.floating], ...]:
    size, cosine, sine = values.clip(-2.5, 2.5).T
    angle = np.arctan2(sine, cosine) / 2 % np.pi
    return UNIT_RADIUS_PX * np.exp(size), np.exp(np.hypot(cosine, sine)), angle
