"""Tumour and normal regions by nuclear density.

Calling `ki67dask.regions(...)` runs the workflow, `ki67dask.workflows.regions.regions`.
"""

import sys
from types import ModuleType
from typing import Any


class _AlsoTheWorkflow(ModuleType):
    """Once this package is imported, it hides the public function of the same name."""

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return sys.modules["ki67dask"].__getattr__("regions")(*arguments, **options)


sys.modules[__name__].__class__ = _AlsoTheWorkflow
