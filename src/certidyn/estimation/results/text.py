"""Numbers and names as they are printed."""

import math


def printable(text: str) -> str:
    """Text with control characters spelled out, so that a channel's name cannot steer a terminal."""
    if text.isprintable():
        return text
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
