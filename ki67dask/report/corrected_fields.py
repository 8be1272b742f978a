"""Fields that a reviewer has fully corrected, as marks that `train`, `evaluate` and QuPath read."""

from collections.abc import Sequence

import numpy as np
import shapely
from numpy.typing import NDArray

from ki67dask.cell_types import Reason
from ki67dask.report.qupath import annotation, collection
from ki67dask.scoring.nuclei_table import to_table
from ki67dask.slides.features import new_feature

# With any other reason, it was deleted or lies in an artefact.
_REAL = Reason.COUNTED, Reason.NOT_TUMOUR, Reason.REGION, Reason.CONTROL
_CLASS = {"name": "Corrected field", "color": (0, 158, 115)}


def corrected_fields_geojson(
    outlines: Sequence[shapely.Geometry], nuclei: NDArray[np.void], tag: dict[str, str]
) -> str:
    """`nuclei` are the `MEASURED` records in the fields, and `tag` names the slide.

    Fields that overlap become one.
    """
    nuclei, features = nuclei[np.isin(nuclei["reason"], _REAL)], []
    for number, field in enumerate(shapely.get_parts(shapely.union_all(outlines)), 1):
        own = {"objectType": "annotation", "classification": _CLASS, "metadata": tag}
        name = f"Field {number}"
        features.append(annotation("roi", name, field) | {"properties": own | {"name": name}})
        # An outline with no mark is passed over, but a field with no nucleus is worth learning.
        if not shapely.intersects_xy(field, nuclei["x"], nuclei["y"]).any():
            features.append(new_feature(field.point_on_surface(), "Ignore*", "No nuclei"))
    return "".join(collection(features, to_table(nuclei).to_batches()))
