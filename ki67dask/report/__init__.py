"""Figures and pages that show why to believe a score."""
