"""The headers that people give to the columns of our tables."""

import re
import unicodedata
from collections.abc import Sequence

# Patterns for a whole header, as `title_key` gives it.
_ID = "(id|identifier|name|no|nr|num|number|code)?"
_NUMBER = "(id|identifier|no|nr|num|number|code)?"
_FILE = "(file(name|path)?|path|url)"
_IMAGE = "(slide|image|wsi|scan|photo)"
_MICRONS = "([μu]m|microns?|micromet(er|re)s?)"
_UNIT = f"(in)?(px|pixels?|{_MICRONS}|[nmc]m)"
_PER_PIXEL = f"{_MICRONS}(/|per)?(px|pixel)"
_MPP = (
    f"({_IMAGE}|scanner)?(mpp|(pixel|px)(size|spacing|width|height)|(resolution|scale)?{_PER_PIXEL}"
    f"|resolution{_MICRONS})[xy]?({_UNIT}|{_PER_PIXEL})?"
)
_HE = "(he|hande|hne)"
_KI67 = "(ki67|mib1|ihc)"
_OUTLINE = f"(tumou?r)?(rois?|regions?|outlines?|annotations?){_FILE}?"


def _axis(axis: str, side: str = "") -> str:
    place = "(centroid|cent(er|re)|pos(ition)?|coord(inate)?|location|point|pixel)?"
    return f"({side}{place}{axis}|{axis}{side}){place}({_UNIT})?"


def _slide(kind: str) -> tuple[str, str]:
    return f"{kind}{_IMAGE}?{_FILE}|{_FILE}{kind}", f"{kind}{_IMAGE}?"


def _mpp(kind: str) -> str:
    return f"{kind}{_MPP}|{_MPP}{kind}"


# For each column, its other names: the plainest first.
_NAMES = {
    "path": (f"{_IMAGE}?{_FILE}|(full|relative)path|pathto({_IMAGE}|file)", _IMAGE),
    "slide": (f"slide{_ID}", f"{_IMAGE}(id|name)"),
    "patient": (
        f"(patient|pat|pt|subject|participant|donor){_NUMBER}|.*patientid|idpatient",
        f"mrn|patientname|case{_ID}",
    ),
    "mpp": (_MPP,),
    "roi": (
        f"(tumou?r)?((rois?|regions?ofinterest){_FILE}?|(regions?|outlines?){_FILE})|roigeojson",
    ),
    "he": _slide(_HE),
    "ki67": _slide(_KI67),
    "fixed": (*_slide("fixed"), *_slide(_HE)),
    "moving": (*_slide("moving"), *_slide(_KI67)),
    "he_mpp": (_mpp(_HE),),
    "ki67_mpp": (_mpp(_KI67),),
    "fixed_mpp": (_mpp("fixed"), _mpp(_HE)),
    "moving_mpp": (_mpp("moving"), _mpp(_KI67)),
    "he_roi": (f"{_HE}{_OUTLINE}|{_OUTLINE}(on)?{_HE}",),
    "he_section": (f"{_HE}section(no|nr|num|number)",),
    "he_landmarks": (f"{_HE}landmarks?{_FILE}?",),
    "moving_section": ("movingsection(no|nr|num|number)?",),
    "marker": ("(ihc|bio|immuno)?marker(name)?",),
    "stain": ("(ihc|immuno)?(stain(ing)?|antibody|antigen|target|protein|assay)(name|type)?|ihc",),
    "batch": (f"(stain(ing)?|ihc)?batch{_ID}|(stain(ing)?|ihc)run{_ID}",),
    "pair": (f"pair{_ID}",),
    "section": ("section(no|nr|num|number)?",),
    "landmarks": (f"landmarks?{_FILE}?",),
    "label": (f"labels?|class(ification|name|label)?|category|{_KI67}(status|label|class)",),
    "cell_type": ("celltype",),
    "tma": (f"(tma|array)(map|layout){_FILE}?|tma{_FILE}",),
    "placing": ("(tma|array)placing",),
    "row": (f"(tma|array|core)?row({_NUMBER}|letter|index)",),
    "column": (f"(tma|array|core)?col(umn)?({_NUMBER}|letter|index)",),
    "position": ("(tma|array|core)?(position|pos|coordinates?)|core|spot|well",),
    **{axis: (_axis(axis),) for axis in "xy"},
    **{f"{side}_{axis}": (_axis(axis, side),) for side in ("fixed", "moving") for axis in "xy"},
}
# These stand for a column only in a table that must have it, and has no better.
_LAST_RESORTS = {
    "slide": (f"{_IMAGE}?{_FILE}|{_IMAGE}", f"(case|sample|specimen|accession){_ID}", "id|name"),
}


def name_columns(
    titles: Sequence[str], required: Sequence[str], optional: Sequence[str]
) -> list[str]:
    """Each title's column. Titles that fit one equally well all get its name, to be refused."""
    names, keys = list(map(own_name, titles)), list(map(title_key, titles))
    wanted = [*required, *optional]
    for column in wanted:
        last = _LAST_RESORTS.get(column, ()) if column in required else ()
        for pattern in (*_NAMES.get(column, ()), *last):
            if column not in names:
                names = [
                    column if name not in wanted and re.fullmatch(pattern, key) else name
                    for name, key in zip(names, keys, strict=True)
                ]
    return names


def plainly_means(title: str, column: str) -> bool:
    return bool(re.fullmatch(_NAMES[column][0], title_key(title)))


def own_name(title: str) -> str:
    """`MPP (µm)` is `mpp`, and `Fixed X` is `fixed_x`."""
    name = re.sub(r"[(\[][^()\[\]]*[)\]]$", "", unicodedata.normalize("NFC", title))
    return "_".join(name.lower().split())


def title_key(title: str) -> str:
    """`H&E file` is `hefile`. Separators stay, or `File;Name` would pass for one header."""
    return re.sub(r"[-–_.:#&*]", "", unicodedata.normalize("NFKC", own_name(title[:100])))
