"""The layers that a slide gets from other results: its registered section, and maps of either."""

from typing import Any

import numpy as np

from ki67dask.analysis.file_names import TRANSFORM
from ki67dask.cohort.sources import Sources
from ki67dask.errors import Ki67Error
from ki67dask.geometry import Box
from ki67dask.registration.transform import read_transform
from ki67dask.storage.locations import Location
from ki67dask.viewer.call_maps import CallMap
from ki67dask.viewer.companions import Companions
from ki67dask.viewer.deep_zoom import DeepZoom, Tile
from ki67dask.viewer.layers import png
from ki67dask.viewer.section import Link, section_tile


class AddedLayers:
    def __init__(
        self, content_hash: str, folder: Location, companions: Companions, sources: Sources
    ) -> None:
        self.notices: list[str] = []
        self._other: tuple[DeepZoom, Link] | None = None
        self._title = ""
        maps: list[tuple[CallMap, Link | None]]
        maps = [(one, None) for one in companions.maps_of(content_hash)]
        try:
            if pair := companions.pair_of(content_hash, folder):
                side, image = pair.seen_from(content_hash)
                link = Link(read_transform(pair.folder / TRANSFORM), side)
                maps += [(one, link) for one in companions.maps_of(image.content_hash)]
                slide, _ = sources.find("", image.content_hash, image.name)
                self._other, self._title = (DeepZoom(slide), link), image.name
        except Ki67Error as error:
            self.notices.append(f"The other section cannot be shown. {error}")
        self._maps = {f"map-{number}": one for number, one in enumerate(maps)}

    @property
    def names(self) -> list[str]:
        return [*(["other"] if self._other else []), *self._maps]

    @property
    def progress(self) -> float:
        return self._other[0].progress if self._other else 1

    def describe(self) -> dict[str, Any]:
        maps = {
            name: f"{one.kind.title}{', of the other section' if link else ''}"
            for name, (one, link) in self._maps.items()
        }
        return {"section": self._title, "maps": maps}

    def legend(self, layer: str) -> dict[str, Any] | None:
        return self._maps[layer][0].legend() if layer in self._maps else None

    def tile(self, layer: str, tile: Tile, bounds: Box) -> bytes:
        if self._other and layer == "other":
            return section_tile(*self._other, tile, bounds)
        calls, link = self._maps[layer]
        if not link:
            return png(calls.colours_at(np.dstack(np.meshgrid(*tile.centres(bounds)))))
        places, owners = link.places(tile, bounds)
        return png(calls.colours_at(places) * (owners >= 0)[..., None])

    def close(self) -> None:
        if self._other:
            self._other[0].close()
