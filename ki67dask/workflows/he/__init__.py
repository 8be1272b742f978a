"""The steps of `he dataset`, `he train` and `he predict`."""
