"""Take typed values from a TOML table, and gather what is wrong instead of stopping at it."""

from __future__ import annotations

import re
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any


@dataclass(frozen=True)
class Form:
    """What a text must look like, and how to say so."""

    pattern: str
    description: str

    def fits(self, value: object) -> bool:
        return isinstance(value, str) and bool(re.fullmatch(self.pattern, value))


LINE = Form(r"[^\x00-\x1f]+", "one line of text")


class Table:
    """Each getter gives the default in place of a wrong value, and keeps the problem."""

    def __init__(self, content: dict[str, Any], prefix: str = "") -> None:
        self._content, self._prefix = content, prefix
        self._known: set[str] = set()
        self._problems: list[str] = []
        self._children: list[Table] = []

    def __contains__(self, key: str) -> bool:
        self._known.add(key)
        return key in self._content

    def refuse(self, key: str, reason: str) -> None:
        self._problems.append(f"{self._prefix}{key} {reason}.")

    def problems(self) -> list[str]:
        """All that was refused, and every key that nobody asked for, here and below."""
        unknown = []
        for key in sorted(self._content.keys() - self._known):
            near = get_close_matches(key, self._known, n=1)
            hint = f"did you mean {near[0]}?" if near else f"use {', '.join(sorted(self._known))}."
            unknown.append(f"{self._prefix}{key} is not known; {hint}")
        below = [problem for child in self._children for problem in child.problems()]
        return self._problems + unknown + below

    def table(self, key: str) -> Table:
        content = self._checked(key, isinstance(self._content.get(key), dict), "a table", {})
        self._children.append(Table(content, f"{self._prefix}{key}."))
        return self._children[-1]

    def text(self, key: str, form: Form, default: str = "") -> str:
        return str(self._checked(key, form.fits(self._content.get(key)), form.description, default))

    def texts(self, key: str, form: Form) -> tuple[str, ...]:
        value = self._content.get(key)
        valid = isinstance(value, list) and all(map(form.fits, value))
        return tuple(self._checked(key, valid, f"a list, each item {form.description}", ()))

    def pairs(self, key: str, left: Form, right: Form) -> dict[str, str]:
        value = self._content.get(key)
        valid = isinstance(value, dict) and all(
            left.fits(name) and right.fits(text) for name, text in value.items()
        )
        wanted = f"a table, each key {left.description} and each value {right.description}"
        return dict(self._checked(key, valid, wanted, {}))

    def count(self, key: str, default: int, *, least: int = 1, most: int) -> int:
        value = self._content.get(key)
        valid = type(value) is int and least <= value <= most
        return int(self._checked(key, valid, f"a whole number from {least} to {most}", default))

    def number(self, key: str, default: float, *, least: float, most: float) -> float:
        value: Any = self._content.get(key)
        valid = type(value) in (int, float) and least <= value <= most
        return float(self._checked(key, valid, f"a number from {least} to {most}", default))

    def _checked(self, key: str, valid: bool, wanted: str, default: Any) -> Any:
        if key in self and not valid:
            self.refuse(key, f"must be {wanted}, not {self._content[key]!r}")
        return self._content[key] if valid else default
