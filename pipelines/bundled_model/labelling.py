"""Find the nuclei of a real scene with a network, as surely as it can."""

import copy
from dataclasses import replace

import cv2
import numpy as np
from numpy.typing import NDArray

from ki67dask.geometry import Box
from ki67dask.inference.device import local_device
from ki67dask.inference.predictor import Predictor
from ki67dask.nuclei import details
from ki67dask.nuclei.describe import describe_nuclei
from ki67dask.nuclei.levels import Restaining
from ki67dask.nuclei.uvnet import UVNet
from ki67dask.slides.survey import survey_chunk
from ki67dask.stains.estimate import estimate_stains, sample_contrasts
from ki67dask.synthetic.morphology import RENDER_MPP
from ki67dask.synthetic.scanner import Scanner, scan
from pipelines.bundled_model.scene import Plane

FAINTEST = 0.13
_SCANNER = Scanner(blur_px=0.1, noise=0, flare=0)


class Labeller:
    def __init__(self, network: UVNet) -> None:
        self._predictor = Predictor(copy.deepcopy(network), local_device(gpu=False))

    def __call__(self, planes: Plane) -> NDArray[np.void]:
        """`NUCLEUS` records. The heat maps are the mean of those of four turns of the scene."""
        rgb = scan(planes[:4], _SCANNER, np.random.default_rng(0))
        survey = survey_chunk(rgb, Box.of_shape(rgb.shape))
        stains = estimate_stains(sample_contrasts(survey, survey.grainy, _SCANNER.white))
        how, side = Restaining(replace(stains, strength=max(stains.strength, 0.3))), len(rgb)
        padded = cv2.copyMakeBorder(
            rgb, 16, 16 + -side % 32, 16, 16 + -side % 32, cv2.BORDER_REFLECT
        )
        turns = np.stack([np.rot90(how.encode(padded), turn) for turn in range(4)])
        outputs = self._predictor(turns, how.table()).astype(np.float32)
        output = outputs[0]
        output[:2] = np.mean([np.rot90(o[:2], -turn, (1, 2)) for turn, o in enumerate(outputs)], 0)
        output = np.ascontiguousarray(
            output[
                :,
                16 : 16 + side + -side % details.STEP_PX,
                16 : 16 + side + -side % details.STEP_PX,
            ]
        )
        found = describe_nuclei(rgb, output, stains, threshold=FAINTEST, mpp=RENDER_MPP)
        return found[np.maximum(found["x"], found["y"]) < side]
