"""The types of cell that nuclei are sorted into, and why a nucleus may not count."""

from enum import IntEnum
from typing import Literal

Cells = Literal["tumour", "all"]  # which of them are counted


class CellType(IntEnum):
    TUMOUR = 0
    IMMUNE = 1
    STROMAL = 2
    NORMAL = 3  # Normal epithelium, which the network does not know. Only a user can teach it.


class Reason(IntEnum):
    COUNTED = 0
    PEN = 1
    PIGMENT = 2
    BLUR = 3
    REGION = 4
    CONTROL = 5
    NOT_TUMOUR = 6  # These would count with --cells all.
    OFF_TISSUE = 7  # alone, on what looks like glass
    DELETED = 8  # by a reviewer


TYPE_NAMES = tuple(kind.name.lower() for kind in CellType)
# Sets of types, as bits: what a mark or a stain allows a nucleus to be. They hold the network's
# types, so normal epithelium is `NOT_TUMOUR`.
TUMOUR, IMMUNE, STROMAL = (1 << kind for kind in CellType if kind != CellType.NORMAL)
NOT_TUMOUR = IMMUNE | STROMAL
ANY_TYPE = TUMOUR | NOT_TUMOUR
