import numpy as np
import pytest

from ki67dask.he.nuclear_colours import is_nuclear

GLASS, INK = (243.0, 242.0, 244.0), (35, 35, 35)


@pytest.mark.parametrize(
    ("nucleus", "cytoplasm", "stroma"),
    [
        ((75, 45, 120), (190, 130, 195), (215, 110, 150)),
        ((135, 30, 90), (205, 85, 140), (230, 140, 185)),  # so much eosin that nuclei are maroon
        ((145, 125, 190), (225, 200, 225), (240, 200, 220)),  # faded
    ],
)
def test_nuclei_are_found_in_any_balance_of_stains_and_ink_is_not(nucleus, cytoplasm, stroma):
    colours = np.array([nucleus, cytoplasm, stroma, INK], float)
    assert is_nuclear(colours, np.array([25, 45, 29, 1]), GLASS).tolist() == [1, 0, 0, 0]
    assert not is_nuclear(colours[1:3], np.array([50, 50]), GLASS).any()
