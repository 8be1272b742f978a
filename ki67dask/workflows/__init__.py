"""The steps of each method in order, for one slide and for a cohort, and the result store."""
