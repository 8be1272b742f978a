"""The H&E workflow of Petríková et al. (2023): register, label patches, train and test ResNet18.

python pipelines/learn_from_he.py pairs.csv results
"""

import argparse
import sys
from pathlib import Path

import ki67dask


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", help="a table with the columns he, ki67 and patient")
    parser.add_argument("out", type=Path)
    parser.add_argument("--patch-px", type=int, default=224)
    parser.add_argument("--low", type=float, default=30, help="in percent")
    parser.add_argument("--high", type=float, default=60, help="in percent")
    parser.add_argument("--epochs", type=int, default=500, help="at most")
    parser.add_argument("--weights", help="ImageNet ResNet18; downloaded by default")
    options = parser.parse_args()

    dataset = ki67dask.he_dataset(
        options.pairs,
        options.out / "dataset",
        patch_px=options.patch_px,
        low=options.low,
        high=options.high,
        label_by="pixels",  # as in the paper
    )
    print(f"{len(dataset.table):,} patches, with model-derived labels", *dataset.cautions, sep="\n")
    failed = [f"{p['pair']}: {p['message']}" for p in dataset.pairs if p["status"] == "failed"]
    if failed:
        sys.exit("\n".join([*failed, "Put these pairs right, or take them out of the table."]))

    model = options.out / "he.safetensors"
    test = ki67dask.he_train(dataset.path, model, weights=options.weights, epochs=options.epochs)
    test = test["test"]
    print(f"Test split: {test['patches']:,} patches; unseen patients: {test['patients']}")
    for name, row in (("ResNet18", test), ("always the majority", test["baseline"])):
        print(
            f"{name}: accuracy {row['accuracy']:.2f}, balanced {row['balanced_accuracy']:.2f}, "
            f"AUC {row['auc']:.2f}"
        )
    print(f"Model: {model}")


if __name__ == "__main__":
    try:
        main()
    except ki67dask.Ki67Error as error:
        sys.exit(f"error: {error}")
