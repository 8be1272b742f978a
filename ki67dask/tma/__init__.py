"""Tissue microarrays: their maps, their grids, and which core is whose."""
