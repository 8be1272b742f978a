"""Slides in, pyramids out: readers, OME-Zarr stores and the tissue mask."""
