"""The options that say where the table is in a file, and how messages name an option."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass

from certidyn.data.arrays import as_count
from certidyn.data.errors import InputError


@dataclass(frozen=True)
class FileOptions:
    """None means found from the file."""

    separator: str | None = None
    encoding: str = "utf-8"
    skip_rows: int = 0
    sheet: str | int | None = None
    variable: str | None = None
    join: bool = False
    tags: str | int | Sequence[str | int] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "skip_rows", as_count(self.skip_rows, "skip_rows"))
        try:
            "".encode(codecs.lookup(self.encoding).name)
        except (LookupError, TypeError):
            raise InputError(f"encoding is {self.encoding!r}; give one such as utf-8, utf-16 or cp1252.") from None


def option(name: str, value: str = "") -> str:
    """An option as both Python and the command line spell it, for a message."""
    flag = "--" + name.replace("_", "-")
    return f"{name}={value!r} ({flag} {value})" if value else f"{name} ({flag})"
