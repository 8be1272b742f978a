"""Which nuclear marker a name means. Only Ki67 is graded."""

import re
import unicodedata

KI67 = "Ki67"
_KI67 = r"(anti(human)?)?(m?ki67|mib1(?!\d)).*"
_OTHERS = (
    r"(anti)?(er(\u03b1|alpha)?|pg?r|ar|(o?estrogen|progesterone|androgen)(receptor)?|p\d\d|her2|cd\d+"
    r"|phh3|ttf1|sox\d+|gata3|insm1|mlh1|msh[26]|pms2|atrx|daxx|rb1?|c?myc|cyclind1)"
)


def marker_key(name: str | None) -> str:
    """The same for the spellings of one marker. With no name, it is Ki67.

    >>> [marker_key(name) for name in ("Ki-67 (MIB-1)", "MKI67", None, "p-53")]
    ['Ki67', 'Ki67', 'Ki67', 'p53']
    """
    key = re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name or "").casefold())
    return KI67 if not key or re.fullmatch(_KI67, key) else key


def marker_name(name: str | None) -> str:
    """As it was typed, except for Ki67's many spellings."""
    return KI67 if not name or marker_key(name) == KI67 else name


def is_other_marker(text: str) -> bool:
    """Whether it is the name of a well-known marker other than Ki67, perhaps with its clone."""
    return bool(re.fullmatch(_OTHERS, marker_key(text.partition("(")[0])))
