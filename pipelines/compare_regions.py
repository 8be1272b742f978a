"""Find tumour and normal regions by nuclear density, and compare a marker, as Chen et al. (2014).

python pipelines/compare_regions.py liver.png regions --truth tumour.geojson
"""

import argparse

import ki67dask


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slides", help="a slide, a folder or a manifest")
    parser.add_argument("out")
    parser.add_argument("--truth", help="one slide's tumour; a manifest may have such a column")
    parser.add_argument("--nuclei", choices=["absorbance", "yiq"], default="absorbance")
    options = parser.parse_args()

    rows = ki67dask.compare_regions(
        options.slides, options.out, truth=options.truth, nuclei=options.nuclei
    )
    shown = ["slide", "status", "verdict", "difference", "ci_low", "ci_high", "message"]
    print(rows[shown].to_string(index=False))
    if len(marked := rows.dropna(subset="f_score")):
        print(f"Means over the {len(marked)} with marks and two regions:")
        for prefix, name in (("", "k-means"), ("mean_", "mean density"), ("svm_", "SVM")):
            f_score, accuracy = marked[[f"{prefix}f_score", f"{prefix}accuracy"]].mean()
            print(f"{name}: F-score {f_score:.3f}, accuracy {accuracy:.3f}")


if __name__ == "__main__":
    main()
