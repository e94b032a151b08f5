"""The settings that an instrument writes above its table, or beside the names of its columns."""

import re
from collections.abc import Sequence

from certidyn.io.parsing.cells import is_number

Row = Sequence[str]

_PAIR = re.compile(r"[#%; ]*([^\W\d][^:=]*?) *[:=] *([-+.\d].*)")
_TITLED = ["Start", "Increment"]  # Rigol puts these behind the names, and their values behind the units


def without_settings(rows: Sequence[Row]) -> tuple[list[Row], dict[str, str]]:
    """The rows without the settings that follow the names of the columns, and those settings."""
    kept = [list(row) for row in rows]
    settings: dict[str, str] = {}
    for names, below, further in zip(kept, kept[1:], kept[2:], strict=False):
        titles = [name.title() for name in names[: len(below)]]
        at = titles.index("Start") if "Start" in titles else 0
        if at and titles[at : at + 2] == _TITLED and is_number(below[at]) and not any(further[at : at + 2]):
            settings |= dict(zip(_TITLED, below[at:], strict=False))
            del names[at:], below[at:]
        while len(names) > len(below) > 0 and is_number(below[0]) and (pair := _PAIR.fullmatch(names[-1])):
            settings[pair[1]] = pair[2]
            names.pop()
    return list(kept), settings


def settings_in(rows: Sequence[Row]) -> dict[str, str]:
    """Those in rows of titles, such as `Sample Interval,1e-6` or `# fs = 100 Hz`."""
    settings = {
        row[0].strip("#%:= "): " ".join(row[1:2] if is_number(row[-1]) and is_number(row[1]) else row[1:]).lstrip("= ")
        for row in rows
        if len(row) > 1
    }
    texts = [text for row in rows for text in (" ".join(row), *row)]
    return settings | {pair[1]: pair[2] for pair in map(_PAIR.fullmatch, texts) if pair}
