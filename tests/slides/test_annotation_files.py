import gzip
import json
import math
import zipfile

import numpy as np
import pytest
import tifffile

from ki67dask import SlideError, UsageError, open_slide
from ki67dask.slides import annotation_files, drawn_on
from ki67dask.slides.region import read_region
from tests.scenes import feature, ring, save_geojson
from tests.slides import writers

LEFT, RIGHT, BOTH = (0, 0, 100, 100), (100, 0, 200, 100), (0, 0, 200, 100)


def box(corners, class_name=None, kind="annotation", **properties):
    drawn = feature("Polygon", [ring(*corners)], class_name, kind)
    drawn["properties"] |= properties
    return drawn


def bounds(parts):
    return {name: area.bounds for name, area in parts if area.area}


@pytest.fixture
def region(tmp_path):
    return lambda *features: read_region(save_geojson(tmp_path / "a.geojson", *features))


@pytest.fixture
def slide(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((100, 200, 3), np.uint8))
    return open_slide(tmp_path / "a.tif", mpp=0.5)


@pytest.mark.parametrize(
    "cell",
    [
        box(RIGHT, kind=None) | {"id": "PathCellObject"},
        box(RIGHT, kind=None) | {"id": "PathTileObject"},
        box(RIGHT, kind=None, object_type="detection"),
        box(RIGHT, kind="cell"),
    ],
)
def test_cells_of_every_qupath_version_are_no_part_of_the_region(cell, region):
    assert region(box(LEFT), cell).area.bounds == LEFT


@pytest.mark.parametrize("name", ["Tumor", "Invasive carcinoma", "Tumor: Negative", "Tumour A"])
def test_tumour_annotations_count_alone_and_the_others_are_kept_apart(name, region):
    found = region(box(LEFT, name), box(RIGHT, "Tumor: Stroma"), box(BOTH))
    assert (found.area.bounds, found.classes) == (LEFT, (name,))
    assert bounds(found.apart) == {"Tumor: Stroma": RIGHT, "Unnamed": BOTH}
    assert found.with_apart().area.bounds == BOTH
    assert found.fingerprint != found.with_apart().fingerprint


@pytest.mark.parametrize("name", ["Fold*", "Tumor: Necrosis*", "Exclusion"])
def test_a_class_that_ends_in_a_star_is_left_out(name, region):
    assert region(box(BOTH, "Region*"), box(RIGHT, name)).area.bounds == LEFT


def test_a_core_never_widens_an_outline_and_a_missing_one_is_left_out(region):
    core = box(BOTH, kind="tmaCore", name="A-1", childObjects=[box(LEFT, "Stroma")])
    assert region(core).area.bounds == LEFT
    assert bounds(region(core).named) == {"Stroma": LEFT, "A-1": LEFT}
    present = box(LEFT, kind="tma_core", isMissing=False)
    missing = box((90, 0, 200, 100), kind="tma_core", isMissing=True)
    assert region(present, missing).area.bounds == LEFT
    assert region(present, missing, box(BOTH, "Tumor")).area.bounds == LEFT


def test_a_whole_hierarchy_is_read_to_any_depth(tmp_path):
    tumour = box(BOTH, "Tumor", childObjects=[box(RIGHT, "Ignore*")])
    root = {"type": "Feature", "properties": {"objectType": "root", "childObjects": [tumour]}}
    (tmp_path / "a.json").write_text(json.dumps({"root": root}))
    assert read_region(tmp_path / "a.json").area.bounds == LEFT


def test_a_stray_click_is_passed_over(region):
    assert region(box(LEFT), feature("Polygon", [[[500, 5], [600, 6]]])).area.bounds == LEFT


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_compressed_files_and_other_encodings_are_read(encoding, tmp_path):
    content = json.dumps(box(LEFT, name="Région"), ensure_ascii=False).encode(encoding)
    (tmp_path / "a.json").write_bytes(content)
    (tmp_path / "a.gz").write_bytes(gzip.compress(content))
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.geojson", content)
        archive.writestr("__MACOSX/._a.geojson", "")
    for name in "a.json", "a.gz", "a.zip":
        assert bounds(read_region(tmp_path / name).named) == {"Région": LEFT}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (gzip.compress(b" " * 5000), "past the limit"),
        (gzip.compress(b"[]" * 50)[:-12], "cannot be unpacked"),
        (b"PK\x03\x04", "cannot be unpacked"),
        (b'<!DOCTYPE a [<!ENTITY b "c">]><annotations>&b;</annotations>', "entities"),
        (b"<svg/>", "starts with <svg>"),
        (b"<annotations><ndpviewstate>", "not valid XML"),
    ],
    ids=range(6),
)
def test_a_bad_archive_or_xml_file_is_refused(content, message, tmp_path, monkeypatch):
    monkeypatch.setattr(annotation_files, "MAX_BYTES", 1000)
    (tmp_path / "a").write_bytes(content)
    with pytest.raises(UsageError, match=message):
        read_region(tmp_path / "a")


def vertices(tag, corners):
    return "".join(f'<{tag} Order="{n}" X="{x}" Y="{y}"/>' for n, (x, y) in enumerate(corners))


def test_asap_groups_are_classes_and_its_origin_is_the_glass(slide, tmp_path):
    shapes = "".join(
        f'<Annotation Name="Annotation 0" Type="{kind}" PartOfGroup="{group}"><Coordinates>'
        f"{vertices('Coordinate', corners)}</Coordinates></Annotation>"
        for kind, group, corners in (
            ("Polygon", "Tumor", ring(0, 0, "99,5", 100)),
            ("Rectangle", "Stroma", ring(*RIGHT)[:4]),
            ("PointSet", "Tumor", ring(*BOTH)),
        )
    )
    path = tmp_path / "a.xml"
    path.write_text(f"<ASAP_Annotations><Annotations>{shapes}</Annotations></ASAP_Annotations>")
    assert read_region(path).on(slide).area.bounds == (0, 0, 99.5, 100)
    writers.mrxs(tmp_path / "b.mrxs", np.zeros((256, 256, 3), np.uint8))  # scanned from (512, 256)
    moved = read_region(path).on(open_slide(tmp_path / "b.mrxs"))
    assert bounds(moved.apart) == {"Stroma": (100 - 512, -256, 200 - 512, 100 - 256)}


def test_imagescope_has_ellipses_and_holes_in_one_layer(slide, tmp_path):
    def layer(name, *shapes):
        regions = "".join(
            f'<Region Type="{kind}" NegativeROA="{hole}"><Vertices>{vertices("Vertex", corners)}'
            "</Vertices></Region>"
            for kind, hole, corners in shapes
        )
        return f'<Annotation Name="{name}" Type="4"><Regions>{regions}</Regions></Annotation>'

    tumour = layer("Tumor", (2, 0, [(0, 0), (100, 60)]), (4, 0, [(0, 0), (200, 100)]))
    stroma = layer("Stroma", (1, 0, ring(*BOTH)[:4]), (0, 1, ring(*LEFT)))
    (tmp_path / "a.xml").write_text(f"<Annotations>{tumour}{stroma}</Annotations>")
    found = read_region(tmp_path / "a.xml").on(slide)
    assert found.area.area == pytest.approx(math.pi * 50 * 30, rel=1e-3)
    assert bounds(found.apart) == {"Stroma": RIGHT}


def test_ndp_view_counts_nanometres_from_the_centre_of_the_glass(slide, tmp_path, monkeypatch):
    def circle(x_nm):
        shape = (
            f'<annotation type="circle"><x>{x_nm}</x><y>0</y><radius>10000</radius></annotation>'
        )
        view = f"<ndpviewstate><x>7</x><y>7</y>{shape}</ndpviewstate>"
        (tmp_path / "a.ndpa").write_text(f"<annotations>{view}</annotations>")
        return read_region(tmp_path / "a.ndpa").on(slide).area.bounds

    assert circle(-20_000) == pytest.approx((40, 30, 80, 70))
    with pytest.raises(SlideError, match="give the NDPI file"):
        circle(5_000_000)
    offsets = {"X": "5020000", "Y": "-5000"}
    stated = {f"hamamatsu.{axis}OffsetFromSlideCentre": nm for axis, nm in offsets.items()}
    monkeypatch.setattr(drawn_on, "_openslide_properties", lambda _: stated)
    assert circle(5_000_000) == pytest.approx((40, 40, 80, 80))
