"""The reports of `he train` and `he predict`, and the cautions that go with their figures."""

from collections.abc import Mapping, Sequence
from typing import Any

from ki67dask.he.model_file import Card, Classifier
from ki67dask.report.html import render
from ki67dask.report.pictures import data_url
from ki67dask.report.svg import BLUE, ORANGE
from ki67dask.storage.files import encodable

FEW_PATIENTS = 10
_BY_REGION = (
    "The data set was split by region, so the test patients were also trained on. Expect worse "
    "on new ones."
)


def _patients(count: int) -> str:
    return f"{count:,} patient{'s' if count != 1 else ''}"


def training_cautions(result: Mapping[str, Any]) -> list[str]:
    card, test = result["model"], result["test"]
    lines = ["The labels are model-derived, from the registered Ki67 sections."]
    if card["shuffled_labels"]:
        lines.append(
            "This is a control: the train and validation labels were shuffled. One shuffle is "
            "noisy, so try several seeds."
        )
    elif test["accuracy"] <= test["baseline"]["accuracy"]:
        lines.append(
            f"On the test split it is no more accurate than always answering "
            f"{test['baseline']['answer']}."
        )
    if card["split_by"] != "patient":
        lines.append(_BY_REGION)
    if test["patients"] < FEW_PATIENTS:
        lines.append(
            f"The test rests on {_patients(test['patients'])}. One patient's patches are alike, "
            "so other patients may give very different figures."
        )
    return lines


def prediction_cautions(card: Card) -> list[str]:
    tested = (
        f"The model's balanced accuracy was {card.test_balanced_accuracy:.2f} (chance is 0.50), on "
        f"{_patients(card.test_patients)}. That says nothing of other tissues or labs."
    )
    research = "A research method: it classifies patches, and gives no Ki67 index."
    return [research, tested, *([_BY_REGION] if card.split_by != "patient" else [])]


def training_page(name: str, result: Mapping[str, Any]) -> str:
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    from ki67dask.report.charts import figure_png

    figure, history = Figure((6.4, 3.2), layout="constrained"), result["history"]
    axes, epochs = figure.subplots(), [entry["epoch"] for entry in history]
    for split, colour in (("training", BLUE), ("validation", ORANGE)):
        losses = [entry[f"{split}_loss"] for entry in history]
        axes.plot(epochs, losses, color=colour, marker=".", label=split)
    axes.axvline(result["kept_epoch"], color="black", lw=1, linestyle="--", label="weights kept")
    axes.set(xlabel="epoch", ylabel="cross-entropy, classes balanced", ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.legend(frameon=False)
    return render(
        "he_training.html",
        name=encodable(name),
        result=result,
        cautions=training_cautions(result),
        curves=data_url(figure_png(figure), "png"),
    )


def prediction_page(
    row: Mapping[str, Any],
    model: Classifier,
    picture: bytes | None,
    devices: Sequence[str],
    *,
    in_region: bool,
) -> str:
    return render(
        "he_prediction.html",
        row=row,
        model=model,
        cautions=prediction_cautions(model.card),
        picture=picture and data_url(picture, "png"),
        devices=devices,
        in_region=in_region,
    )
