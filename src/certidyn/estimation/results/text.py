"""Plain-text building blocks for printed results."""

import math
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

WIDTH = 100


def printable(text: str) -> str:
    """Text with control characters spelled out, so that a channel's name cannot steer a terminal."""
    return "".join(letter if letter.isprintable() or letter == "\n" else repr(letter)[1:-1] for letter in text)


def number(value: float, digits: int = 4) -> str:
    if math.isinf(value):
        return "inf" if value > 0 else "-inf"
    return f"{value:.0f}" if 10**digits <= abs(value) < 1e7 else f"{value + 0.0:.{digits}g}"


def span(low: float, high: float) -> str:
    """An interval, with enough digits to tell its ends apart."""
    if math.isinf(low) and math.isinf(high) and low < high:
        return "unbounded"
    if low == high:
        return number(low)
    digits = next((digits for digits in range(3, 9) if abs(high - low) > 10 ** (2 - digits) * abs(high)), 4)
    return f"{number(low, digits)} to {number(high, digits)}"


def paragraph(text: str, first: str = "  ", hang: int = 0) -> str:
    """Text wrapped under a first-line prefix, such as a bullet. Later lines are indented by `hang` more."""
    indent = " " * (len(first) + hang)
    return textwrap.fill(text, WIDTH, initial_indent=first, subsequent_indent=indent, break_on_hyphens=False)


def bullets(sentences: Iterable[str]) -> list[str]:
    return [paragraph(sentence, "  - ") for sentence in sentences]


def table(rows: Sequence[Sequence[str]], most: int = 24) -> list[str]:
    """Left-aligned columns, cut off after `most` rows."""
    widths = [max(map(len, column)) for column in zip(*rows[:most], strict=True)]
    lines = ["  " + "   ".join(map(str.ljust, row, widths)).rstrip() for row in rows[:most]]
    return lines + ([f"  ... and {len(rows) - most} more"] if len(rows) > most else [])


class Printed:
    """Base of the results that a notebook shows as they print."""

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))
