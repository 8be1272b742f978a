"""Registrations and maps that other commands made of the slides, matched by image content."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ki67dask.analysis.file_names import HE_REGISTRATION, REGISTRATION, TRANSFORM
from ki67dask.cohort.records import STATUS, Status, read_status
from ki67dask.errors import UsageError
from ki67dask.registration.fragment_map import Side
from ki67dask.registration.transform import read_frames
from ki67dask.storage.locations import Location
from ki67dask.storage.stamped import read_stamped
from ki67dask.storage.threads import map_in_threads
from ki67dask.viewer.call_maps import KINDS, CallMap


@dataclass(frozen=True)
class Image:
    name: str
    content_hash: str


@dataclass(frozen=True)
class Pair:
    folder: Location  # as `register` writes it
    fixed: Image
    moving: Image

    def seen_from(self, content_hash: str) -> tuple[Side, Image]:
        """The side that has this content, and the other image."""
        fixed = self.fixed.content_hash == content_hash
        return ("fixed", self.moving) if fixed else ("moving", self.fixed)


def _read_pair(folder: Location) -> Pair | None:
    if not (folder / TRANSFORM).is_file():
        return None
    record, (fixed, moving) = (
        read_stamped(folder / REGISTRATION) or {},
        read_frames(folder / TRANSFORM),
    )
    return Pair(
        folder,
        Image(record.get("fixed_name", "The fixed slide"), fixed.content_hash),
        Image(record.get("moving_name", "The moving slide"), moving.content_hash),
    )


class Companions:
    """What the folders hold.

    Attributes
    ----------
    scored : The one folder that holds results of `score`, if any does.
    images : Those to list if none does: each pair's moving slide, and the others that have a map.
    """

    def __init__(self, folders: Sequence[Location]) -> None:
        self.scored: Location | None = None
        self._pairs: dict[str, Pair] = {}
        self._maps: dict[str, list[CallMap]] = defaultdict(list)
        self._mapped: list[Image] = []
        for folder in folders:
            self._add(folder)
        moving = [pair.moving for pair in self._pairs.values()]
        alone = [image for image in self._mapped if image.content_hash not in self._pairs]
        self.images = list({image.content_hash: image for image in moving + alone}.values())

    def _add(self, out: Location) -> None:
        if (out / STATUS).is_file() and not (out / REGISTRATION).is_file():
            raise UsageError(f"{out} is one slide's folder; give {out.parent}, which holds it.")
        inside: list[Location] = sorted(out.iterdir(), key=str) if out.is_dir() else []
        statuses = dict(zip(inside, map_in_threads(read_status, inside), strict=True))
        listed = {folder: one for folder, one in statuses.items() if one and one.listed}
        if any(status.command == "score" for status in listed.values()):
            if self.scored:
                raise UsageError(f"{self.scored} and {out} both hold scores; view one at a time.")
            self.scored = out
            return
        pairs = [pair for pair in map_in_threads(_read_pair, [out, *listed]) if pair]
        for pair in pairs:
            self._pairs |= {image.content_hash: pair for image in (pair.fixed, pair.moving)}
        mapped = [self._add_map(folder, status) for folder, status in listed.items()]
        if not pairs and not any(mapped):
            raise UsageError(
                f"{out} holds no results of `score`, `he predict` or `regions`, and no "
                "registration that succeeded; give the folder that was the command's --out."
            )

    def _add_map(self, folder: Location, status: Status) -> bool:
        kind, done = KINDS.get(status.command), status.row and status.row["status"] != "failed"
        if not (kind and done and status.contents and (folder / kind.file).is_file()):
            return False
        self._maps[status.contents].append(CallMap(kind, folder))
        self._mapped.append(Image(status.slide, status.contents))
        return True

    def pair_of(self, content_hash: str, folder: Location) -> Pair | None:
        """`folder` is that of the slide's scores, which may hold a registration of its own."""
        return self._pairs.get(content_hash) or _read_pair(folder / HE_REGISTRATION)

    def maps_of(self, content_hash: str) -> list[CallMap]:
        return self._maps.get(content_hash, [])
