"""The output folder of `he predict`: one model's results, a folder a slide, and their table.

Nothing but a failed slide's record is ever deleted. What must make way gets `-earlier-N`.
"""

from dataclasses import asdict, fields, replace
from itertools import count
from typing import Any

from ki67dask.errors import UsageError
from ki67dask.he.model_file import Classifier
from ki67dask.storage.files import (
    comparable_name,
    folder_name,
    make_folder,
    move,
    remove,
    replace_bytes,
)
from ki67dask.storage.locations import Location
from ki67dask.storage.stamped import read_stamped, write_stamped
from ki67dask.storage.tables import csv_text
from ki67dask.workflows.he.slide import Summary
from ki67dask.workflows.record import versions

TABLE, RECORD = "predictions.csv", "prediction.json"
COLUMNS = [column.name for column in fields(Summary)]


class Predictions:
    """Making one only reads. Hold `output_lock(out)` throughout."""

    def __init__(self, out: Location, model: Classifier) -> None:
        self.out, self.model = out, model
        self._records: dict[str, dict[str, Any]] = {}  # by slide
        names = [path.name for path in out.iterdir()] if out.is_dir() else []
        self._taken = {*map(comparable_name, names), TABLE}
        for name in names:
            record = read_stamped(out / name / RECORD)
            if record and record["row"]["folder"] == name:  # A copy is not that slide.
                self._records[record["row"]["slide"]] = record
        if any(record["model"]["sha256"] != model.sha256 for record in self._records.values()):
            raise UsageError(f"{out} holds another model's results; choose another output folder.")
        if (out / TABLE).exists() and not self._records:
            raise UsageError(
                f"{out / TABLE} exists, and is not from earlier results; choose another output "
                "folder, or move it away."
            )

    def reusable(self, name: str, fingerprint: str) -> Summary | None:
        record = self._records.get(name)
        if not record or record["fingerprint"] != fingerprint:
            return None
        row = Summary(**record["row"])
        return row if all((self.out / row.folder / f).exists() for f in record["files"]) else None

    def make_way(self, names: list[str]) -> list[Location]:
        """Take these slides' earlier results out of the table. Gives what was set aside."""
        table, kept = self.out / TABLE, []
        if table.exists() and table.read_bytes() != self._table():
            kept.append(self._set_aside(table))  # The user has changed it.
        remove(table)
        for name in filter(self._records.__contains__, names):
            folder = self.out / self._records.pop(name)["row"]["folder"]
            if [file.name for file in folder.iterdir()] == [RECORD]:
                remove(folder)
            else:
                kept.append(self._set_aside(folder))
            self._taken.discard(comparable_name(folder.name))
        self.write_table()
        return kept

    def _set_aside(self, path: Location) -> Location:
        stem, suffix = (path.stem, path.suffix) if path.name == TABLE else (path.name, "")
        target = self.out / self._free(f"{stem}-earlier", suffix)
        move(path, target)
        return target

    def _free(self, stem: str, suffix: str = "", *, plain_first: bool = False) -> str:
        names = (f"{stem}-{n}{suffix}" if n else stem for n in count(0 if plain_first else 1))
        name = next(name for name in names if comparable_name(name) not in self._taken)
        self._taken.add(comparable_name(name))
        return name

    def place(self, row: Summary, results: Location, fingerprint: str | None) -> Summary:
        """Move the folder `results`, which need not exist, into place as this slide's."""
        row = replace(row, folder=self._free(folder_name(row.slide), plain_first=True))
        make_folder(results)
        files = sorted(file.name for file in results.iterdir()) if results.exists() else []
        record = {
            "row": asdict(row),
            "fingerprint": fingerprint,
            "files": files,
            "model": asdict(self.model.card) | {"sha256": self.model.sha256},
            "versions": versions(),
        }
        write_stamped(results / RECORD, record)
        move(results, self.out / row.folder)
        self._records[row.slide] = record
        return row

    def _table(self) -> bytes:
        return csv_text(COLUMNS, [self._records[n]["row"] for n in sorted(self._records)]).encode()

    def write_table(self) -> None:
        if self._records:
            replace_bytes(self.out / TABLE, self._table())
