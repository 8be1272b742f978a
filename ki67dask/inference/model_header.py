"""What a model file says of itself. Reading it needs no PyTorch."""

import json
from typing import Any

from ki67dask.errors import UsageError
from ki67dask.storage.locations import Location

# Each kind's key in the safetensors metadata.
NUCLEI, HE, CELL_TYPES = "ki67dask", "ki67dask_he", "ki67dask_cell_types"
_KINDS = {
    NUCLEI: "finds nuclei on Ki67 slides, for `ki67dask score`",
    HE: "classes H&E patches, for `ki67dask he predict`",
    CELL_TYPES: "holds cell types taught in the viewer, for `ki67dask score --cell-types`",
}
_MAX_HEADER_BYTES = 2**20


def read_header(path: Location, kind: str) -> Any:
    """Safetensors starts with a length and that much JSON. Its own reader takes no URL."""
    with path.open("rb") as file:
        length = min(int.from_bytes(file.read(8), "little"), _MAX_HEADER_BYTES)
        metadata = json.loads(file.read(length))["__metadata__"]
    for other in _KINDS:
        if other in metadata and kind not in metadata:
            raise UsageError(f"The model {path} {_KINDS[other]}; give one that {_KINDS[kind]}.")
    return json.loads(metadata[kind])
