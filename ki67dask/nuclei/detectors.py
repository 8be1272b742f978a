"""From a batch of tiles to their nuclei: by UV-Net, or by a function of the user's."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar
from uuid import uuid4

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ki67dask.errors import UsageError
from ki67dask.geometry import Box, ceil_div
from ki67dask.nuclei.describe import TileOutput, measure_peaks, read_output
from ki67dask.nuclei.details import STEP_PX, split_squares
from ki67dask.nuclei.heat import PEAK
from ki67dask.nuclei.levels import Input, Restaining
from ki67dask.nuclei.model_file import Model
from ki67dask.nuclei.patchwork import cover, stitch, with_halo
from ki67dask.nuclei.tiles import CORE_PX, TILE_PX
from ki67dask.optics import BROWN_FROM, LEAST_BROWN, Stains

if TYPE_CHECKING:
    from torch import Tensor

    from ki67dask.inference.device import Precision
    from ki67dask.inference.predictor import Predictor

Rgb8 = NDArray[np.uint8]
DetectorFunction = Callable[[NDArray[np.uint8]], Iterable[Any]]
TileResult = tuple[NDArray[np.void], NDArray[np.bool_] | None]  # `NUCLEUS`es, `TileOutput.areas`
Detected = tuple[list[TileResult], str]  # with the device's name
_Seen = tuple[Box, TileOutput]  # a part of a tile, and what the network found there
_GPU_TILES, _LARGEST_BATCH = 4, 64
_CPU_BATCH_PX = 2 * 320**2  # Each batch has a fixed cost, but the last is padded.
_FORM = (
    "return, for each tile, an (n, 2) array of x and y in the tile's pixels, or an (n, 3) one with "
    "1 for positive and 0 for negative, or a DataFrame with x, y and perhaps label and confidence"
)


@dataclass(frozen=True)
class NetworkDetector:
    model: Model
    stains: Stains
    how: Input
    precision: Precision
    gpu: bool
    core_px: ClassVar[int] = 2 * CORE_PX  # Less of a large tile is halo.

    @property
    def mpp(self) -> float:
        return self.model.mpp

    def __call__(self, tiles: Sequence[Rgb8], wanted: Sequence[NDArray[np.bool_]]) -> Detected:
        """`wanted` is each tile's `TileGrid.squares_with` tissue."""
        from ki67dask.inference.device import local_device
        from ki67dask.inference.predictor import cached_predictor
        from ki67dask.nuclei.counting_network import CountingModel

        device = local_device(gpu=self.gpu, precision=self.precision, eight_bit=self.model.typed)
        device = replace(device, batch_size=_LARGEST_BATCH)
        predictor = cached_predictor(CountingModel(self.model, device.eight_bit), device)
        if device.name == "cuda":
            outputs = self._whole_tiles(predictor, tiles)
        else:
            outputs = self._tissue_only(predictor, tiles, wanted)
        return [self._in_tile(rgb, *own) for rgb, own in zip(tiles, outputs, strict=True)], str(
            device
        )

    def _whole_tiles(self, predictor: Predictor, tiles: Sequence[Rgb8]) -> Iterator[_Seen]:
        """A GPU has time for glass, and sends back only points."""
        from ki67dask.nuclei.device_peaks import read_on_device

        read = partial(read_on_device, threshold=self.model.threshold)
        for output in predictor.map(self._encoded(tiles), self.how.table(), read, _GPU_TILES):
            yield Box.of_shape(tiles[0].shape), output

    def _tissue_only(
        self, predictor: Predictor, tiles: Sequence[Rgb8], wanted: Sequence[NDArray[np.bool_]]
    ) -> Iterator[_Seen]:
        unit_px, table = self.model.shape.stem * 2**self.model.shape.depth, self.how.table()
        by_shape = defaultdict[tuple[int, int], list[tuple[int, Box]]](list)
        for n, own in enumerate(wanted):
            for box in cover(own, unit_px=unit_px):
                by_shape[with_halo(box).shape].append((n, box))
        outputs: list[dict[Box, Tensor]] = [{} for _ in tiles]
        for (height, width), places in sorted(by_shape.items()):
            inputs = self._encoded([tiles[n][with_halo(box).slices] for n, box in places])
            found = predictor.map(inputs, table, list, ceil_div(_CPU_BATCH_PX, height * width))
            for (n, box), output in zip(places, found, strict=True):
                outputs[n][box] = output
        for part, squares in map(stitch, outputs):
            planes = (one[0].numpy() for one in split_squares(squares[None]))
            yield part, read_output(*planes, threshold=self.model.threshold)

    def _encoded(self, images: Sequence[Rgb8]) -> Rgb8:
        return self.how.encode(np.concatenate(images)).reshape(len(images), *images[0].shape)

    def _in_tile(self, rgb: Rgb8, part: Box, output: TileOutput) -> TileResult:
        nuclei, areas = measure_peaks(rgb[part.slices], output, self.stains, mpp=self.mpp), None
        nuclei["x"] += part.x0
        nuclei["y"] += part.y0
        if output.areas is not None:
            areas = np.zeros((2, *Box.of_shape(rgb.shape).coarser(STEP_PX).shape), bool)
            areas[:, *part.coarser(STEP_PX).slices] = output.areas
        return nuclei, areas


@dataclass(frozen=True)
class UserModel:
    """A detector function, with the attributes of a `Model` that results record."""

    function: DetectorFunction
    name: str
    sha256: str  # of its name and version
    fingerprint: str  # With no version, its code may have changed, so no result is reused.
    typed: bool = False

    @classmethod
    def of(cls, function: DetectorFunction) -> UserModel:
        if not callable(function):
            raise UsageError(
                f"detector must be a function. Given a batch of tiles, it must {_FORM}."
            )
        named = getattr(function, "func", function)  # of a `partial`
        name, version = getattr(named, "__name__", type(named).__name__), ""
        if hasattr(function, "version"):
            version = f" {function.version}"
        sha256 = hashlib.sha256((name + version).encode()).hexdigest()
        return cls(function, name + version, sha256, sha256 if version else uuid4().hex)


@dataclass(frozen=True)
class FunctionDetector:
    function: DetectorFunction
    stains: Stains
    mpp: float
    core_px: ClassVar[int] = CORE_PX

    def __call__(self, tiles: Sequence[Rgb8], _: Sequence[NDArray[np.bool_]]) -> Detected:
        results = self.function(np.stack(tiles))  # a copy, since stains are measured afterwards
        try:
            tables = [_checked(points) for points in results]
            if len(tables) != len(tiles):
                raise ValueError(f"{len(tables)} results for {len(tiles)} tiles")
        except (ValueError, TypeError, LookupError) as error:
            raise UsageError(f"The detector's result is wrong ({error}); {_FORM}.") from error
        return [(nuclei, None) for nuclei in map(self._measured, tiles, tables)], "workers"

    def _measured(
        self, tile: NDArray[np.uint8], table: dict[str, NDArray[Any]]
    ) -> NDArray[np.void]:
        peaks = np.zeros(len(table["x"]), PEAK)
        for name, values in ({"confidence": 1} | table).items():
            peaks[name] = values
        nuclei = measure_peaks(tile, TileOutput(peaks), self.stains, mpp=self.mpp)
        if "positive" not in table:
            least = np.maximum(LEAST_BROWN, BROWN_FROM * nuclei["haematoxylin_od"])
            nuclei["positive"] = nuclei["dab_od"] > least
        return nuclei


def _checked(points: Any) -> dict[str, NDArray[Any]]:
    """Columns of `PEAK`, from one tile's result."""
    if isinstance(points, pd.DataFrame | Mapping):
        table = {name: np.asarray(points[name]) for name in PEAK.names or () if name in points}
        if "label" in points:
            words = {"positive": 1, "negative": 0}
            table["positive"] = np.array([words.get(label, label) for label in points["label"]])
    else:
        array = np.asarray(points, float)
        if array.size and (array.ndim != 2 or array.shape[1] not in (2, 3)):
            raise ValueError(f"an array of shape {array.shape}")
        columns = array.T if array.size else np.zeros((2, 0))
        table = dict(zip(("x", "y", "positive"), columns, strict=False))
    places = np.array([table["x"], table["y"]], float)
    if not ((places >= 0) & (places <= TILE_PX)).all():
        raise ValueError("a point outside its tile")
    if not np.isin(table.get("positive", 0), (0, 1)).all():
        raise ValueError("a label that is neither positive nor negative")
    return table


TileDetector = NetworkDetector | FunctionDetector


def with_stains(detector: TileDetector, stains: Stains) -> TileDetector:
    if isinstance(detector, NetworkDetector) and isinstance(detector.how, Restaining):
        return replace(detector, stains=stains, how=Restaining(stains))
    return replace(detector, stains=stains)
