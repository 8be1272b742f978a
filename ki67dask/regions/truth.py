"""The tumour that a user marked, from `--truth` or a manifest's `truth` column."""

from ki67dask.errors import UsageError
from ki67dask.slides import tissue_classes as tissue
from ki67dask.slides.annotation_files import read_annotations
from ki67dask.slides.features import class_of, is_ignored, kind_of
from ki67dask.slides.region import Region, join_outlines, outlines_in
from ki67dask.storage.locations import Location


def read_truth(path: Location) -> Region:
    """The annotations classed as tumour; or with no such class, those of the one class there is."""
    annotations = read_annotations(path)
    outlines = outlines_in(annotations, path)
    region = join_outlines(outlines, annotations, path)
    kept = [one.feature for one in outlines if not is_ignored(one.feature)]
    drawn = [feature for feature in kept if kind_of(feature) == "annotation"] or kept
    classes = sorted({class_of(feature) or "unclassified" for feature in drawn})
    clear = any(map(tissue.is_tumour, classes)) and not any(map(tissue.may_be_tumour, classes))
    if not clear and len(classes) == 1:
        (only,) = classes
        other = tissue.mentions_tumour(only) or tissue.is_other_tissue(only)
        clear = tissue.words_of(only) == "lesion" or not other
    if not clear:
        raise UsageError(
            f"{path} does not say which annotations are tumour (it has "
            f"{', '.join(classes) or 'only ignored ones'}); class them as Tumor in QuPath, and "
            "the rest as Normal."
        )
    return region
