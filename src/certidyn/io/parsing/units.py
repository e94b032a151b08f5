"""Units of time and of rate, as files spell them."""

import re

SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "d": 86400.0}
_SPELLINGS = {
    "s": "s|secs?|seconds?",
    "ms": "ms|msecs?|millis|milliseconds?",
    "us": "[uµμ]s|usecs?|micros|microseconds?",
    "ns": "ns|nanoseconds?",
    "min": "mins?|minutes?",
    "h": "h|hrs?|hours?",
    "d": "d|days?",
}
_PREFIXES = {"": 1.0, "m": 1e-3, "k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9}


def time_unit_in(text: str) -> str:
    """The unit of time at the end of a text such as "Time (sec)", "t_ms" or "hours since 2024-01-01", or ""."""
    text = text.partition(" since ")[0]
    for unit, spellings in _SPELLINGS.items():
        if re.search(rf"(^|[\d_ /(\[])({spellings}) *[)\]]?$", text, re.IGNORECASE):
            return unit
    return ""


def seconds_in(unit: str) -> float | None:
    """The seconds in a unit of time, or None for any other unit."""
    return None if "/" in unit else SECONDS.get(time_unit_in(unit))


def hertz_in(unit: str) -> float | None:
    """The samples per second in a unit such as kHz, MSa/s or 1/min, or None for any other unit."""
    found = re.fullmatch(r"([mkKMG]?)(?i:hz|hertz|sps|(?:1|sa?|samples?) ?/ ?(\w+))", unit)
    seconds = found and seconds_in(found[2] or "s")
    return _PREFIXES[found[1]] / seconds if found and seconds else None
