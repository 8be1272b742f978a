"""The files in a slide's folder, beside its two tables of nuclei, and those of a registration."""

REPORT = "report.html"
THUMBNAIL = "thumbnail.jpg"
PYRAMID = "pyramid.ome.zarr"
SCRATCH_IMAGE = "pixels"  # It never leaves a run's scratch folder.
CLASSES = "stain_classes.ome.zarr"
MEASUREMENTS = "measurements"
PATCHES = "patches.csv"
WINDOWS = "windows.csv"  # of `regions`
PARTS = "parts.csv"
ANNOTATIONS = "annotations.geojson"
TUMOUR_AREA = "tumour_area.geojson"
GIVEN_REGION = "given_region.json"  # the run's own, for a summary that has no manifest at hand
CORRECTED_FIELDS = "corrected_fields.geojson"
EDITS = "edits"  # the reviewer's, which no run replaces
EXPORT = "ki67dask-qupath.geojson"  # made on request, and removed with the results that it shows
HE_REGISTRATION = "he_registration"  # a folder, as `register` writes it with the H&E slide fixed
CARRIED_ROI = "carried_roi.geojson"  # the outline from that slide, in this one's pixels
HE_FILES = HE_REGISTRATION, CARRIED_ROI

REGISTRATION = "registration.json"
TRANSFORM = "transform.safetensors"


def classifier_name(sha256: str) -> str:
    """Of a file of taught cell types, in the output folder."""
    return f"cell-types-{sha256[:12]}.safetensors"
