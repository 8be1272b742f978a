"""Phrases that several messages share."""

from collections.abc import Sequence


def first_few(names: Sequence[str], most: int = 5) -> str:
    """A list for a message, cut short.

    >>> first_few(["a", "b", "c"], 2)
    'a, b, and 1 more'
    """
    more = f", and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
