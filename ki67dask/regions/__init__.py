"""Tumour and normal regions by nuclear density, and a marker compared between them."""
