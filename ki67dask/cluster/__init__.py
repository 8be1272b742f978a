"""Starting a Dask cluster, and running a step's tasks on it."""
