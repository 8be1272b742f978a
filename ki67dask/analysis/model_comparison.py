"""Whether marked slides show that a new model is better than an old one."""

import math
from collections.abc import Collection, Mapping
from dataclasses import astuple, replace

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import cKDTree

from ki67dask.scoring.matching import Comparison, pooled

BySlide = Mapping[str, Comparison]

_PARTS = 30  # that the held-out marks are cut into, to be resampled
# Stricter than the usual 2.5%, since the same marks chose the weights and the threshold.
_CHANCE = 0.01
_INDEX_POINTS = 0.5  # by which the mean error may rise


def doubt_of_gain(old: BySlide, new: BySlide, held_out: Collection[str]) -> str:
    """Why the new model cannot be called better; empty if it can.

    Only the `held_out` slides can show a gain, but any slide can show harm.
    """
    for slide in old:
        if harm := _harm(old[slide], new[slide]):
            return f"it is worse on {slide}, {harm}"
    before, after = ([model[slide] for slide in held_out] for model in (old, new))
    was, now = (pooled(comparisons)["index_error"] for comparisons in (before, after))
    if was is not None and now is not None and now > was + _INDEX_POINTS:
        return f"its index error is worse, {now:.1f} points against {was:.1f}"
    if _least_gain(before, after) <= 0:
        return "its F1 is no higher than chance would explain"
    return ""


def _harm(old: Comparison, new: Comparison) -> str:
    """An index that has moved away from the marks' by over three of their standard errors."""
    truth, was, now = old.marked.percent, old.detected.percent, new.detected.percent
    if truth is None or was is None:
        return ""
    if now is None:
        return "where it finds no nucleus"
    marks = len(old.marked.xy)
    share = (truth / 100 * marks + 1) / (marks + 2)  # so that 0% has an error too
    error = 100 * math.sqrt(share * (1 - share) / marks)
    if abs(now - truth) - abs(was - truth) <= max(3 * error, _INDEX_POINTS):
        return ""
    return f"where the marks give {truth:.1f}%, the old model {was:.1f}% and the new {now:.1f}%"


def _least_gain(old: list[Comparison], new: list[Comparison]) -> float:
    """The lower confidence bound of the gain in the classes' mean F1, by a paired bootstrap."""
    strips = math.ceil(_PARTS / len(old))
    # (model, strip, class, count)
    counts = np.array([np.concatenate([_counts(c, strips) for c in model]) for model in (old, new)])
    marked = counts[0, :, :, 2].sum(axis=0) > 0
    classes = np.flatnonzero(marked[:2]) if marked[:2].any() else np.array([2])
    size = counts.shape[1]
    draws = np.random.default_rng(0).multinomial(size, np.full(size, 1 / size), 2000)
    matched, detected, truth = np.einsum("ds,msck->kmdc", draws, counts[:, :, classes])
    before, after = (2 * matched / np.maximum(detected + truth, 1)).mean(axis=-1)
    return float(np.quantile(after - before, _CHANCE))


def _counts(whole: Comparison, strips: int) -> NDArray[np.int64]:
    """`Matches` of negative, positive and either, in strips that hold equally many marks.

    A detection goes with its nearest mark, so that a strip's edge parts no pair.
    """
    marks = whole.marked.xy
    own = marks[:, 0].argsort().argsort() * strips // max(len(marks), 1)
    found = np.append(own, 0)[cKDTree(marks).query(whole.detected.xy)[1]]
    parts = [
        replace(
            whole, detected=whole.detected.where(found == n), marked=whole.marked.where(own == n)
        )
        for n in range(strips)
    ]
    return np.array([[astuple(p.matches(c)) for c in (False, True, None)] for p in parts])
