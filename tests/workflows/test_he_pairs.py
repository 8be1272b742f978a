import shutil

import numpy as np
import pytest
from PIL import Image

from ki67dask import UsageError
from ki67dask.cohort.pairs import read_pairs


@pytest.fixture
def read(tmp_path):
    for seed, name in enumerate("abcd"):
        pixels = np.random.default_rng(seed).integers(0, 256, (16, 16, 3), np.uint8)
        Image.fromarray(pixels).save(tmp_path / f"{name}.png")
    shutil.copy(tmp_path / "b.png", tmp_path / "copy.png")

    def run(*rows, header="he,ki67,patient", **options):
        (tmp_path / "pairs.csv").write_text("\n".join([header, *rows]))
        return read_pairs(tmp_path / "pairs.csv", **options)

    return run


def test_a_patient_typed_in_two_cases_is_one(read):
    pairs = read("a.png,b.png,case 7", "c.png,d.png,CASE  7")
    assert [(p.name, p.patient) for p in pairs] == [("CASE 7_a", "CASE 7"), ("CASE 7_c", "CASE 7")]


def test_a_slides_pixel_size_comes_before_its_rows_and_the_commands(read):
    header = "he;ki67;patient;mpp;he_mpp"
    pairs = read("a.png;b.png;1;0,5;0,25 µm", "c.png;d.png;2;;", header=header, mpp=2)
    assert [(pair.fixed_mpp, pair.moving_mpp) for pair in pairs] == [(0.25, 0.5), (2, 2)]


def test_sections_of_one_slide_are_pairs_of_their_own(read):
    pairs = read("a.png,b.png,p,1", "a.png,b.png,p,2.0", header="he,ki67,patient,section")
    assert [(pair.name, pair.section) for pair in pairs] == [("p_a", 1), ("p_a_2", 2)]


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("c.png,copy.png,P2", "ki67 image is also in row 2, under another patient"),
        ("b.png,c.png,P2", "he image is also in row 2, under another patient"),
        ("c.png,d.png,p-01", "looks like 'P1'"),
        ("a.png,d.png,P1", "row 2 has the same he image"),
        ("c.png,c.png,P2", "the same image"),
        ("c.png,d.png,Unknown", "patient is missing"),
        ("c.png,,P2", "ki67 is empty"),
        ("c.png,e.png,P2", "no file"),
        ("c.png,d.png,P2,FIRST", "taken by row 2"),
        ("c.png,d.png,P2,,0", "not a whole number"),
    ],
)
def test_what_would_leak_or_count_twice_is_refused(read, row, words):
    with pytest.raises(UsageError, match=f"row 3: .*{words}"):
        read("a.png,b.png,P1,first", row, header="he,ki67,patient,pair,section")
