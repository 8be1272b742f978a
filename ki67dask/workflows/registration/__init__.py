"""The steps of `register`, and `carry` and `warp`, which use its result."""
