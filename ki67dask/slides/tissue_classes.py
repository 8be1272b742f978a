"""Which of the classes that people give to annotations mean tumour."""

import re
from collections.abc import Iterable

_WORD = r"tumou?r|cancer|carcinoma|malignan|neoplas|\bhcc\b|lesion"
_STEM = r"(tumou?r(al|ous)?|cancer(ous)?|(adeno)?carcinoma|malignan(t|cy)|neoplas(m|ia|tic)|hcc)s?"
_PART = r"( (area|region|tissue|cell|epithelium|nest)s?)?( ?\d+)?"
_TUMOUR = re.compile(rf"((invasive|primary|viable|hepatocellular|malignant) )*{_STEM}{_PART}")
_NOT_TUMOUR = re.compile(
    rf"(non?|not|peri|para|adjacent( to)?) ?{_STEM}{_PART}|{_STEM} (free|adjacent|stroma){_PART}"
)
_OTHER_TISSUE = re.compile(
    r"normal|healthy|stroma|benign|necro|immune|lymph(?!oma)|\bnon|\bnot?\b|negative|adjacent"
    r"|background|vessel|\bfat\b|arte?i?fact|cirrho|fibro(sis|tic)|other"
)


def words_of(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", name.casefold()))


def is_tumour(name: str) -> bool:
    """`Tumor`, `Invasive carcinoma 2`, or a class within one, such as `Tumor: Positive`."""
    base, _, within = name.partition(":")
    other_tissue = is_other_tissue(within.casefold().replace("negative", ""))
    return bool(_TUMOUR.fullmatch(words_of(base))) and not other_tissue


def mentions_tumour(name: str) -> bool:
    return bool(re.search(_WORD, words_of(name)))


def may_be_tumour(name: str) -> bool:
    """Such as `Tumor bed`, but neither `Tumor` nor `Non-tumor`."""
    return mentions_tumour(name) and not (is_tumour(name) or _NOT_TUMOUR.fullmatch(words_of(name)))


def is_other_tissue(name: str) -> bool:
    return bool(_OTHER_TISSUE.search(words_of(name)))


def tumour_among(names: Iterable[str]) -> set[str]:
    """Those that plainly are tumour; or with none, those such as `Tumor A`."""
    distinct = set(names)
    plain = set(filter(is_tumour, distinct))
    return plain or {name for name in distinct if may_be_tumour(name) and not is_other_tissue(name)}
