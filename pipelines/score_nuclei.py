"""Count nuclei with UV-Net, and average each patient's cores as the UV-Net paper does.

python pipelines/score_nuclei.py manifest.csv results
"""

import argparse

import ki67dask


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slides", help="a slide, a folder or a manifest")
    parser.add_argument("out")
    options = parser.parse_args()

    scores = ki67dask.score(
        options.slides, options.out, settings=ki67dask.Settings(method="nuclei")
    )
    print(
        scores[["slide", "status", "positive", "negative", "ki67_percent"]].to_string(index=False)
    )
    known = scores[(scores.patient != "") & scores.ki67_percent.notna()]
    for patient, cores in known.groupby("patient"):
        print(f"patient {patient}: {cores.ki67_percent.mean():.1f}% over {len(cores)} cores")


if __name__ == "__main__":
    main()
