"""Figures of accuracy, as lines of a table."""

from typing import Any


def number(value: float | None, form: str, width: int) -> str:
    return ("–" if value is None else format(value, form)).rjust(width)


def accuracy(figures: dict[str, Any]) -> str:
    shares = [
        figures[name][figure]
        for name in ("negative", "positive")
        for figure in ("precision", "recall", "f1")
    ]
    line = "".join(number(share, ".3f", 7) for share in [*shares, figures["class_blind"]["f1"]])
    return (
        line + number(figures["index_error"], ".1f", 8) + number(figures["index_bias"], "+.1f", 7)
    )


def warn_of_missing(figures: dict[str, Any]) -> None:
    if figures["no_index"]:
        print(f"The index error leaves out {figures['no_index']} images with no detections.")


def print_table(rows: list[tuple[str, str]], extra: tuple[str, str] = ("", "")) -> None:
    """(name, `accuracy`) rows under their header; `extra` heads further columns."""
    width = max(len(name) for name, _ in rows)
    groups = f"  {'negative':21}{'positive':21}{'either':8}{'index, points':13}"
    columns = "  prec. recall     F1" * 2 + "     F1   error   bias"
    for name, line in [("", groups + extra[0]), ("", columns + extra[1]), *rows]:
        print(f"{name:{width}}{line}".rstrip())
