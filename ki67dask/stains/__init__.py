"""Clustering a slide's colours, and the share of its stained pixels that are brown."""
