import json

import numpy as np
import shapely

from ki67dask.geometry import Box
from ki67dask.regions.finding import find_regions
from ki67dask.regions.segmentation import fit_segmenter
from ki67dask.regions.windows import Grid, layers_of, window_sums
from ki67dask.slides.survey import survey_chunk
from ki67dask.slides.tissue import find_tissue
from tests.rendering.liver import Liver, render_liver

UNIFORM = {
    "spacing_um": (18, 18),
    "radius_um": (4, 4),
    "sinusoids": (0.1, 0.1),
    "haze": (0.1, 0.1),
}


def liver(shape=(256, 256), **changes):
    return render_liver(shape, Liver(**{"mpp": 1.5} | changes))


def whole_image(rgb, window_px=32, method="absorbance"):
    """The regions, from the kernels alone and with no chunks."""
    box = Box.of_shape(rgb.shape)
    tissue, grid = find_tissue(survey_chunk(rgb, box)), Grid(box, window_px)
    segmented = fit_segmenter([rgb], tissue.white, method).segment(rgb)
    _, x, y = grid.cuts(box, (1, 1))
    counts = window_sums(layers_of(segmented, tissue.pixels(box), box, box), x, y)
    return find_regions(counts, grid, np.ones(grid.shape, bool))


def save_areas(path, **areas):
    """GeoJSON with an annotation of each class."""
    features = [
        {
            "type": "Feature",
            "geometry": shapely.geometry.mapping(area),
            "properties": {"objectType": "annotation", "classification": {"name": name}},
        }
        for name, area in areas.items()
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path
