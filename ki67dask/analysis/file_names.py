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
CORRECTED_FIELDS = "corrected_fields.geojson"
EXPORT = "ki67dask-qupath.geojson"  # made on request, and removed with the results that it shows

REGISTRATION = "registration.json"
TRANSFORM = "transform.safetensors"
