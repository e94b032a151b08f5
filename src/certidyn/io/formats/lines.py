"""Turn the bytes of a text log into whole lines."""

import codecs
import re
import statistics
from collections.abc import Generator, Sequence
from contextlib import closing
from pathlib import Path

from certidyn.data.errors import InputError
from certidyn.io.formats.compressed import blocks
from certidyn.io.formats.options import option

MAX_LINE = 1_000_000  # characters
COMPARED_LINES = 40  # above a last line without a line end, to see whether it was cut
_FEWEST_COMPARED = 5
_LAST_NUMBER = re.compile(r"(\d*)(?:[.](\d*))?(?:[eE][-+]?(\d*))?$")


class LineDecoder:
    """Gives the lines that each block completes, all ending in a line feed. The rest stays in `unfinished`."""

    def __init__(self, label: str, encoding: str) -> None:
        self.label, self.unfinished = label, ""
        self._decoder = codecs.getincrementaldecoder("utf-8-sig" if is_utf8(encoding) else encoding)()

    def decode(self, block: bytes, *, last: bool = False) -> str:
        text = self.unfinished + self._decoder.decode(block)
        whole = text if last else text.rstrip("\r")  # a final carriage return may be part of a longer line end
        returns = text[len(whole) :]
        if "\r" in whole:
            whole = whole.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
        end = whole.rfind("\n") + 1
        self.unfinished = whole[end:] + returns
        if len(self.unfinished) > MAX_LINE:
            raise not_text(self.label)
        return whole[:end]


def file_texts(path: Path, label: str, encoding: str) -> Generator[str, None, None]:
    """The text of a file in whole lines, a block at a time. Only the last may lack a line end."""
    decoder = LineDecoder(label, encoding)
    with closing(blocks(path, label)) as content:
        for block in content:
            yield decoder.decode(block)
    yield decoder.decode(b"", last=True) + decoder.unfinished


def split_text(text: str, most: int) -> list[str]:
    """The first lines of a text, with their line ends."""
    *lines, rest = text.split("\n", most)
    return [line + "\n" for line in lines] + ([rest] if rest and len(lines) < most else [])


def was_cut(line: str, above: Sequence[str], separator: str) -> bool:
    """Whether a last line without a line end stops short of the lines above it.

    Many sound files lack the last line end, so it must have fewer cells than most of those, or end in a number with
    fewer digits than any before or after the mark, or in the exponent.
    """

    def lengths(text: str) -> tuple[int, ...]:
        cells = text.split() if separator == " " else text.strip(" \n").split(separator)
        number = _LAST_NUMBER.search(cells[-1].strip().replace(",", ".")[-40:])
        whole, fraction, exponent = (len(part or "") for part in (number.groups() if number else ("", "", "")))
        return len(cells), text.count('"') % 2 == 0, 9 if fraction else min(whole, 9), fraction, exponent

    others = [lengths(text) for text in above[-COMPARED_LINES:] if re.search(r"\d", text)]
    if not re.search(r"\d", line) or not others:
        return False
    width = statistics.mode(other[0] for other in others)
    others = [other for other in others if other[0] == width]
    is_short = [own < min(usual) for own, usual in zip(lengths(line), zip(*others, strict=True), strict=True)]
    return any(is_short if len(others) >= _FEWEST_COMPARED else is_short[:2])


def is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")


def not_text(label: str) -> InputError:
    return InputError(
        f"{label} holds NUL bytes or a line of over {MAX_LINE:,} characters, so it is not a text table. "
        f"Check the file's extension, or give its {option('encoding')}, such as utf-16."
    )
