import numpy as np
import pytest

from ki67dask.scoring.batches import MEASURES, compare_batches


def batch(name, slides, *, dab=1.0, marker=None, seed=0):
    """Stains vary by a tenth between slides, and the index by far more."""
    rng, columns = np.random.default_rng([seed, ord(name)]), [one.column for one in MEASURES]
    values = (0.3, dab, 7, 15) * rng.lognormal(0, (0.1, 0.1, 0.05, 0.8), (slides, 4))
    fixed = {"status": "scored", "positive": 1, "marker": marker, "extras": {"batch": name}}
    return [
        {"slide": f"{name}{n}", **fixed, **dict(zip(columns, own, strict=True))}
        for n, own in enumerate(values)
    ]


def flags(slides):
    batches = [one for of_marker in compare_batches(slides) for one in of_marker]
    odd = {slide for one in batches for slides in one.odd_slides.values() for slide in slides}
    return {one.name: list(one.flags.values()) for one in batches if one.flags}, odd


@pytest.mark.parametrize("sizes", [(1, 1), (2, 2), (3, 3, 3), (4, 40), (20, 20, 20, 20)])
def test_only_the_batch_with_half_the_dab_is_flagged(sizes):
    slides = batch("A", sizes[0], dab=0.5)
    for name, size in zip("BCD", sizes[1:], strict=False):
        slides += batch(name, size)
    assert flags(slides)[0] == {"A": ["low DAB strength"]}


def test_like_batches_are_seldom_flagged():
    studies = ([s for name in "ABCD" for s in batch(name, 8, seed=seed)] for seed in range(100))
    assert sum(flags(slides) != ({}, set()) for slides in studies) <= 10


def test_an_odd_slide_is_flagged_and_markers_are_compared_apart():
    slides = batch("A", 6) + batch("B", 6) + batch("C", 6, dab=0.4, marker="ER")
    slides[1]["counterstain_od"] = 0.12
    assert flags(slides) == ({}, {"A1"})
