"""Rendered Ki67 tissue with known truth: for the demo, the tests and the bundled model."""
