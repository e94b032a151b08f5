"""Sentences that a program can tell apart without reading them."""

from collections.abc import Iterable
from typing import Self

REMARK = "remark"


class Note(str):
    """A sentence for the user, which is a string, with a `code` that stays the same when its wording changes."""

    code: str

    def __new__(cls, code: str, text: str) -> Self:
        note = super().__new__(cls, text)
        note.code = code
        return note

    def __getnewargs__(self) -> tuple[str, str]:  # type: ignore[override]
        return self.code, str(self)


def as_notes(sentences: Iterable[str], code: str = REMARK) -> tuple[Note, ...]:
    """The sentences as notes, with `code` for those that have none of their own."""
    return tuple(one if isinstance(one, Note) else Note(code, one) for one in sentences)


def with_code(sentences: Iterable[str], *codes: str) -> tuple[Note, ...]:
    """The sentences that have one of these codes."""
    return tuple(note for note in as_notes(sentences) if note.code in codes)
