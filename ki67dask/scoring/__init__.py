"""From nuclei to figures: regions, the index and its interval, and agreement with marks."""
