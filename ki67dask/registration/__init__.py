"""Aligning two sections of one specimen, and using the alignment."""
