"""Turning the bytes of a user's file into text."""


def decode_text(content: bytes) -> str:
    """Text from UTF-8, UTF-16 with its byte-order mark, or Windows-1252 (Excel's plain CSV)."""
    from bs4 import UnicodeDammit

    # It tries these in order. Detectors that guess from statistics mangle a short "µm" or "Müller".
    return UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
