"""What part of a slide a score is about: the user's region, less a control."""

from dataclasses import dataclass, replace

import numpy as np
import shapely
from numpy.typing import NDArray

from ki67dask.cell_types import Reason
from ki67dask.geometry import Box
from ki67dask.quality.controls import FEWEST_CELLS, FEWEST_POSITIVES, Control
from ki67dask.quality.count_grid import CountGrid
from ki67dask.quality.flags import Flag, control_flag
from ki67dask.scoring.index import FEWEST_NUCLEI
from ki67dask.slides.pieces import TissuePiece
from ki67dask.slides.points import points_in
from ki67dask.slides.region import Named, Region


@dataclass(frozen=True)
class Scope:
    bounds: Box  # of the slide
    region: Region | None
    control: Control | None = None  # whatever the region

    @property
    def where(self) -> str:
        return "in the region" if self.region else "on the slide"

    @property
    def unsettled_control(self) -> Control | None:
        """The suspected control, unless the user's region says which areas count."""
        return None if self.region and self.region.classes else self.control

    @property
    def counted(self) -> Region | None:
        """None for the whole slide."""
        if not ((control := self.unsettled_control) and control.left_out):
            return self.region
        region = self.region or Region(self._whole, "", ())
        return replace(region, area=region.area.difference(control.area))

    @property
    def _whole(self) -> shapely.Geometry:
        return shapely.box(0, 0, self.bounds.width, self.bounds.height)

    def on_slide(self, area: shapely.Geometry) -> shapely.Geometry:
        return area.intersection(self._whole)

    def parts_on_slide(self, parts: Named) -> dict[str, shapely.Geometry]:
        return {name: area for name, drawn in parts if (area := self.on_slide(drawn)).area}

    @property
    def apart_note(self) -> str:
        if not (self.region and (names := list(self.parts_on_slide(self.region.apart)))):
            return ""
        more = f", and {len(names) - 3} more" if len(names) > 3 else ""
        return f"Only the tumour annotations count; left out: {', '.join(names[:3])}{more}."

    def outline(self, pieces: list[TissuePiece]) -> shapely.Geometry:
        """The place of a flag that is about all that was counted."""
        tissue, region = shapely.union_all([piece.outline for piece in pieces]), self.counted
        place = tissue.intersection(region.area) if region else tissue
        return place if place.area else self._whole

    def reasons(self, nuclei: NDArray[np.void]) -> NDArray[np.uint8]:
        """Why each nucleus is left out whatever its type. An artefact comes first."""
        x, y, region, control = nuclei["x"], nuclei["y"], self.region, self.control
        inside = region.holds(x, y) if region else np.ones(len(nuclei), bool)
        reasons = np.where(inside, np.uint8(Reason.COUNTED), np.uint8(Reason.REGION))
        if control and control.left_out:
            chosen = inside & bool(region and region.classes)
            reasons[points_in(control.area, x, y) & ~chosen] = Reason.CONTROL
        return np.where(nuclei["reason"] > 0, nuclei["reason"], reasons)

    def control_flags(self, counts: CountGrid) -> list[Flag]:
        if not (control := self.control):
            return []
        region, cells = self.region, 0.0
        place = control.area.intersection(region.area) if region else control.area
        if place.area:  # A narrow one may hold the middle of no square.
            cells = max(counts.inside(place).sum(), control.cells * place.area / control.area.area)
        if not (region and region.classes):
            return [control_flag(control, place, in_roi=False)] if cells >= FEWEST_NUCLEI else []
        # The user has said what counts, and needs telling only of a mixture.
        mixed = (
            cells >= FEWEST_POSITIVES and counts.inside(region.area).sum() - cells >= FEWEST_CELLS
        )
        return [control_flag(control, place, in_roi=True)] if mixed else []
