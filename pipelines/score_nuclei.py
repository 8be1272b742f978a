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
    patients = ki67dask.open_results(options.out).patients
    for row in patients.dropna(subset="mean_ki67_percent").itertuples():
        print(
            f"patient {row.patient}: {row.mean_ki67_percent:.1f}% over {row.slides_counted} cores"
        )


if __name__ == "__main__":
    main()
