"""Fine-tune with a third of the patients left out, and evaluate on that third.

python benchmarks/fine_tuning.py manifest.csv points.csv --third 0 --minutes 5
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import ki67dask
from ki67dask.cli.figures import accuracy, print_table
from ki67dask.cohort.inputs import gather
from ki67dask.storage.tables import csv_text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("points", type=Path)
    parser.add_argument(
        "--third", type=int, choices=range(3), default=0, help="every third patient, from this one"
    )
    parser.add_argument("--minutes", type=float)
    options = parser.parse_args()

    entries = gather([options.manifest])
    left_out = sorted({entry.patient or entry.name for entry in entries})[options.third :: 3]
    with TemporaryDirectory() as scratch:
        seen, unseen, model = (Path(scratch) / name for name in ("seen.csv", "unseen.csv", "model"))
        for manifest in (seen, unseen):
            rows = [
                vars(entry) | {"slide": entry.name}
                for entry in entries
                if ((entry.patient or entry.name) in left_out) == (manifest == unseen)
            ]
            manifest.write_text(csv_text(["path", "slide", "patient", "mpp", "roi"], rows), "utf-8")
        began = time.monotonic()
        steps = ki67dask.train(seen, options.points, model, minutes=options.minutes)["steps"]
        print(f"{steps} steps in {time.monotonic() - began:.0f} s")
        results = {
            name: ki67dask.evaluate(unseen, options.points, settings=ki67dask.Settings(model=file))
            for name, file in (("bundled", None), ("tuned", model))
        }
    print_table([(name, accuracy(result["pooled"])) for name, result in results.items()])


if __name__ == "__main__":
    main()
