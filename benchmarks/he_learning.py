"""Learn Ki67 from rendered pairs, beside controls with shuffled labels. All of it is synthetic.

python -m benchmarks.he_learning
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import ki67dask
from ki67dask.storage.tables import csv_text
from tests.rendering.pair import render_pair


def render(folder, seeds, side_px):
    """Write a pair for each patient, and their table. Gives the truth, by H&E slide."""
    folder.mkdir(parents=True)
    rows = [{"he": f"{n}.tif", "ki67": f"{n}-ki67.tif", "patient": f"p{n}"} for n in seeds]
    (folder / "pairs.csv").write_text(csv_text(["he", "ki67", "patient"], rows), "utf-8")
    return {
        folder / row["he"]: render_pair(
            folder / row["he"], folder / row["ki67"], (side_px, side_px), seed=seed
        )
        for seed, row in zip(seeds, rows, strict=True)
    }


def true_percent(truth, x, y, side_px):
    inside = (np.mgrid[:5, :5].reshape(2, -1).T + 0.5) / 5
    return truth.percent_at(inside * side_px + (x, y)).mean()


def against_truth(truths, model, out, **cluster):
    """For each class by the rendered share, whether `he predict` called its patches rightly."""
    rows, right = ki67dask.he_predict(list(truths), out, model=model, **cluster), ([], [])
    for truth, row in zip(truths.values(), rows.itertuples(), strict=True):
        for patch in pd.read_csv(out / row.folder / "patches.csv").itertuples():
            percent = true_percent(truth, patch.x, patch.y, patch.width)
            if patch.call in ("low", "high") and not 30 <= percent <= 60:
                right[int(percent > 60)].append((patch.call == "high") == (percent > 60))
    return right


def run(folder, options):
    began = time.monotonic()

    def say(text):
        print(f"{time.monotonic() - began:4.0f} s  {text}", flush=True)

    def train(name, **control):
        result = ki67dask.he_train(data.path, folder / name, epochs=options.epochs, **control)
        test = result["test"]
        say(
            f"{name}: balanced accuracy {test['balanced_accuracy']:.3f}, AUC {test['auc']:.3f}, "
            f"accuracy {test['accuracy']:.3f} (baseline {test['baseline']['accuracy']:.3f}) on "
            f"{test['patches']} patches of {test['patients']} unseen patients"
        )
        return test["balanced_accuracy"]

    render(folder / "pairs", range(options.patients), options.side_px)
    data = ki67dask.he_dataset(
        folder / "pairs" / "pairs.csv", folder / "data", label_by="pixels", workers=1
    )
    labelled = data.table[data.table.label != ""]
    say(f"{len(labelled)} labelled patches of {labelled.patient.nunique()} patients")
    failed = sum(pair["status"] == "failed" for pair in data.pairs)
    say(f"{failed} of {options.patients} pairs failed")
    train("model")
    truths = render(folder / "new", range(1000, 1000 + options.new), options.side_px)
    right = against_truth(truths, folder / "model", folder / "predicted", workers=1)
    say(
        f"he predict against the rendered truth: balanced accuracy "
        f"{np.mean([np.mean(one) for one in right]):.3f} on {sum(map(len, right))} patches of "
        f"{len(truths)} more patients"
    )
    if chance := [
        train(f"shuffled-{seed}", seed=seed, shuffle_labels=True)
        for seed in range(options.shuffles)
    ]:
        say(f"shuffled: mean {np.mean(chance):.3f}, from {min(chance):.3f} to {max(chance):.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patients", type=int, default=25)
    parser.add_argument("--new", type=int, default=15, help="further patients, for he predict")
    parser.add_argument("--side-px", type=int, default=1568)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--shuffles", type=int, default=5)
    parser.add_argument("--keep", type=Path, help="a new folder for the files")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        run(options.keep or Path(scratch), options)


if __name__ == "__main__":
    main()
