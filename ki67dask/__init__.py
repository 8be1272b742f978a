"""Ki67 proliferation index from whole-slide images, on Dask.

>>> import ki67dask
>>> ki67dask.score("slide.svs", "results")  # doctest: +SKIP
"""

import lazy_loader

from ki67dask.collector import collecting_seldom

# The names are in __init__.pyi. They load on first use, so `ki67dask --help` waits for no library.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__getattr__ = collecting_seldom()(_load)
