"""Running any network on Dask workers: the device, the model cache and batching."""
