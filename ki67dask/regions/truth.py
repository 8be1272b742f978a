"""The tumour that a user marked, from `--truth` or a manifest's `truth` column."""

import re

from ki67dask.errors import UsageError
from ki67dask.slides.region import Region, class_of, is_ignored, read_features, region_of
from ki67dask.storage.locations import Location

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


def read_truth(path: Location) -> Region:
    """The annotations classed as tumour; or with no such class, those of the one class there is."""
    features, sha256 = read_features(path)
    classes = region_of(features, sha256, path).classes
    words = {name: " ".join(re.findall(r"[^\W_]+", name.casefold())) for name in classes}
    named = [name for name in classes if _TUMOUR.fullmatch(words[name])]
    mention_tumour = [name for name in classes if re.search(_WORD, words[name])]
    unclear = [n for n in mention_tumour if n not in named and not _NOT_TUMOUR.fullmatch(words[n])]
    if not named and len(classes) == 1:
        (only,) = words.values()
        if only == "lesion" or not (mention_tumour or _OTHER_TISSUE.search(only)):
            named, unclear = list(classes), []
    if unclear or not named:
        raise UsageError(
            f"{path} does not say which annotations are tumour (it has "
            f"{', '.join(classes) or 'only ignored ones'}); class them as Tumor in QuPath, and "
            "the rest as Normal."
        )
    kept = [
        feature
        for feature in features
        if is_ignored(feature) or (class_of(feature) or "unclassified") in named
    ]
    return region_of(kept, sha256, path)
