"""The files in a slide's folder, beside its two tables of nuclei, and those of a registration."""

REPORT = "report.html"
THUMBNAIL = "thumbnail.jpg"
PYRAMID = "pyramid.ome.zarr"
CLASSES = "stain_classes.ome.zarr"
MEASUREMENTS = "measurements"
PATCHES = "patches.csv"
PARTS = "parts.csv"
ANNOTATIONS = "annotations.geojson"
TUMOUR_AREA = "tumour_area.geojson"
EXPORT = "ki67dask-qupath.geojson"  # made on request, and removed with the results that it shows
HE_REGISTRATION = "he_registration"  # a folder, as `register` writes it with the H&E slide fixed
CARRIED_ROI = "carried_roi.geojson"  # the outline from that slide, in this one's pixels

REGISTRATION = "registration.json"
TRANSFORM = "transform.safetensors"
