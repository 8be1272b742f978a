"""Ki67 proliferation index from whole-slide images, on Dask.

>>> import ki67dask
>>> ki67dask.score("slide.svs", "results")  # doctest: +SKIP
"""

import lazy_loader

# The names are in __init__.pyi. They load on first use, so `ki67dask --help` waits for no library.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
