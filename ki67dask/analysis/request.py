"""A slide to score with some settings: what its results depend on, and how they are made."""

from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any
from zipfile import BadZipFile
from zlib import error as DecompressionError

from ki67dask.analysis.detect import AnyModel
from ki67dask.analysis.file_names import CLASSES, MEASUREMENTS, PYRAMID
from ki67dask.analysis.he_facts import HeFacts
from ki67dask.analysis.history import History
from ki67dask.analysis.measure import measure_slide
from ki67dask.analysis.measurements import load_measurements, save_measurements
from ki67dask.analysis.reviewed import summarise_reviewed
from ki67dask.analysis.scope import Scope
from ki67dask.analysis.settings import OF_SUMMARY, Settings
from ki67dask.analysis.summary import Summary
from ki67dask.errors import SlideError, Unscorable
from ki67dask.nuclei.model_file import Model
from ki67dask.scoring.markers import KI67
from ki67dask.slides.opener import Slide
from ki67dask.slides.region import Region, read_region
from ki67dask.storage.files import encodable
from ki67dask.storage.locations import Location
from ki67dask.storage.stamped import fingerprint_of, hash_of
from ki67dask.tma.layout import NO_CHOICES, ArrayMap, CoreChoices

MEASURED_FILES = (MEASUREMENTS, CLASSES, PYRAMID)
UNREADABLE = OSError, ValueError, KeyError, BadZipFile, DecompressionError, SlideError
_OF_NO_RESULT = ("model", "block_px", "keep_pyramids")  # The model counts by its hash.


@dataclass(frozen=True)
class ScoreRequest:
    slide: Slide
    roi: Location | None
    settings: Settings
    model: AnyModel
    taught: str | None = None  # the SHA-256 of the settings' `cell_types`
    history: History = field(default_factory=History)
    he: HeFacts | None = None
    marker: str = KI67  # With any other, `settings` must have no guideline.
    layout: ArrayMap | None = field(default=None, kw_only=True)
    core_choices: CoreChoices = field(default=NO_CHOICES, kw_only=True)

    @property
    def measurements_id(self) -> str:
        stated = self._stated(without=_OF_NO_RESULT + OF_SUMMARY)
        return fingerprint_of(
            self.slide.fingerprint, self.slide.mpp, stated, self.model.fingerprint
        )

    def results_id(self, region_fingerprint: str | None) -> str:
        return hash_of(
            self.measurements_id,
            region_fingerprint,
            self._stated(without=_OF_NO_RESULT),
            self.marker,
            self._of_array(),
        )

    def _of_array(self) -> dict[str, Any]:
        layout = self.layout and self.layout.model_dump()
        return {"array_map": layout, "core_choices": self.core_choices.model_dump()}

    @property
    def settings_id(self) -> str:
        """Slides' figures can be compared and pooled if they have the same one."""
        own = self.settings
        method = own.method, own.dab_cutoff, own.k, own.colour_space
        grading = own.guideline, own.hotspot_cells, own.cells, own.intensity_cutoffs, self.taught
        # The letter keeps a spreadsheet from reading it as a number.
        return "s" + fingerprint_of(method, grading, self.model.sha256)[:7]

    def _stated(self, *, without: tuple[str, ...]) -> dict[str, Any]:
        stated = asdict(self.settings) | {"cell_types": self.taught}
        return {name: value for name, value in stated.items() if name not in without}

    def summarise(
        self, folder: Location, stored: Location | None = None, region: Region | None = None
    ) -> Summary:
        """From the measurements in `stored` if they are whole; else it measures, into `folder`.

        `region` is for a request with no `roi`.
        """
        slide, settings = self.slide, self.settings
        again = partial(summarise_reviewed, layout=self.layout, choices=self.core_choices)
        region = read_region(self.roi).on(slide) if self.roi else region
        if stored:
            with suppress(*UNREADABLE):
                return again(slide, load_measurements(stored), region, settings, self.history)
        try:
            measured = measure_slide(slide, settings, self.model, folder)
        except Unscorable as refusal:
            return Summary(slide, settings, Scope(slide.bounds, region), refusal=refusal)
        save_measurements(measured, folder)
        return again(slide, measured, region, settings, self.history)

    def record(self, summary: Summary) -> dict[str, Any]:
        """How the results were made, for the methods section."""
        measured, model = summary.measured, self.model
        facts = measured.facts.model_dump() if measured else {}
        return {
            "slide": {"file": encodable(self.slide.path.name)} | self.slide.describe(),
            "marker": self.marker,
            "analysis_mpp": measured and measured.raster.mean_mpp,
            "glass_rgb": facts.get("glass"),
            "stains": None if facts.get("refusal") else facts.get("stains"),
            "he": self.he and self.he.model_dump(),
            "clusters": facts.get("clusters", []),
            "settings": self._stated(without=("model",)),
            "model": asdict(model) | {"file": model.path.name}
            if isinstance(model, Model)
            else {"function": model.name, "sha256": model.sha256, "typed": False},
            "devices": facts.get("devices", []),
            **self._of_array(),
        }
