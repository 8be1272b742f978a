"""A slide's patches, each called low or high or left without a call."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit

from ki67dask.he.dataset import CLASSES


@dataclass(frozen=True)
class Calls:
    """Arrays are (rows, columns), on a grid from the slide's top left corner."""

    size_px: tuple[float, float]  # a patch's width and height, in the source's pixels
    tissue: NDArray[np.bool_]  # whether the patch has any
    whole: NDArray[np.bool_]  # not cut by the slide's edge
    cover: NDArray[np.float64]  # its cellular share
    logits: NDArray[np.float64]  # the log odds of high; NaN with no call
    devices: list[str] = field(default_factory=list)

    @property
    def figures(self) -> dict[str, Any]:
        low, high = int((self.logits <= 0).sum()), int((self.logits > 0).sum())
        return {
            "patches_low": low,
            "patches_high": high,
            "patches_without_call": int(self.tissue.sum()) - low - high,
            "share_of_patches_low": round(low / (low + high), 4),
            "share_of_patches_high": round(high / (low + high), 4),
        }

    def table(self) -> pd.DataFrame:
        """A row for each patch with tissue."""
        rows, columns = at = np.nonzero(self.tissue)
        (width, height), logits = self.size_px, self.logits[at]
        reasons = np.where(self.whole[at], "too few cells", "cut by the slide's edge")
        return pd.DataFrame(
            {
                "x": columns * width,
                "y": rows * height,
                "width": width,
                "height": height,
                "cell_cover": self.cover[at],
                "call": np.select([logits <= 0, logits > 0], CLASSES, ""),
                "score_for_high": expit(logits),
                "no_call_reason": np.where(np.isnan(logits), reasons, ""),
            }
        )


@dataclass(frozen=True)
class PredictionRow:
    """A row of predictions.csv. The shares are of the patches with a call, from 0 to 1."""

    slide: str
    patient: str
    status: Literal["predicted", "no_prediction", "failed"]
    message: str = ""
    mpp: float | None = None
    patches_low: int | None = None
    patches_high: int | None = None
    patches_without_call: int | None = None
    share_of_patches_low: float | None = None
    share_of_patches_high: float | None = None
    folder: str = ""
    roi: str | None = None
