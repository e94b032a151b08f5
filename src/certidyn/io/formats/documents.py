"""The channels of JSON that DuckDB cannot take as rows: one document of arrays, or keys that differ only in case."""

import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from certidyn.data.errors import InputError
from certidyn.io.formats.channel import Channel
from certidyn.io.formats.compressed import check_loadable
from certidyn.io.formats.lines import MAX_LINE
from certidyn.io.formats.variables import channels_in
from certidyn.io.formats.workspace import Workspace

KEYED_HEAD = 65_536  # characters in which the keys are compared


def is_document(path: Path) -> bool:
    with path.open(encoding="utf-8-sig") as file:
        head = file.read(MAX_LINE).strip()
    keys = set(re.findall(r'"([^"]*)"\s*:', head[:KEYED_HEAD]))
    if len(keys) > len(set(map(str.lower, keys))):
        return True
    if head.startswith("["):
        return not head[1:].lstrip().startswith("{")
    try:
        return json.JSONDecoder().raw_decode(head)[1] == len(head)
    except ValueError:  # the first value is longer than any row, or is in DuckDB's looser JSON
        return not head.partition("\n")[2].startswith("{") or not head.startswith("{")


def open_document(path: Path, label: str, workspace: Workspace) -> Iterator[Channel]:
    check_loadable(label, path.stat().st_size)
    text, values, end = path.read_text("utf-8-sig"), [], 0
    decoder, start = json.JSONDecoder(), re.compile(r"\S")
    while found := start.search(text, end):
        try:
            value, end = decoder.raw_decode(text, found.start())
        except ValueError as error:
            raise InputError(f"{label} is not whole JSON ({error}). Mend it, or save it again.") from None
        values.append(value)
    content = _variable(values[0] if len(values) == 1 else values)
    return channels_in(content if isinstance(content, dict) else {"": content})


def without_cut_line(path: Path, workspace: Workspace) -> Path | None:
    """A copy of JSON lines without the last, if that is broken off. Any other file gives None."""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - MAX_LINE, 0))
        tail = file.read()
    *_, before, last = b"", b"", *tail.rstrip().rsplit(b"\n", 2)
    if not before.startswith(b"{") or not _is_json(before) or _is_json(last):
        return None
    copy = workspace.new_file()
    copy.write_bytes(path.read_bytes().rstrip().removesuffix(last))
    return copy


def _is_json(line: bytes) -> bool:
    try:
        json.loads(line)
    except ValueError:
        return False
    return True


def _variable(value: Any) -> Any:
    """Lists as arrays, and rows of objects as an object of columns. pandas' layouts are among these."""
    if isinstance(value, dict):
        if isinstance(value.get("columns"), list) and isinstance(value.get("data"), list):
            value = {key: own for key, own in value.items() if key not in ("columns", "data")} | dict(
                zip(map(str, value["columns"]), map(list, zip(*value["data"], strict=True)), strict=True)
            )
        if len(value) > 1 and all(map(str.isdecimal, value)):
            return _variable(list(value.values()))
        return {key: _variable(own) for key, own in value.items()}
    if not isinstance(value, list) or not value:
        return value
    if all(isinstance(row, dict) for row in value):
        if len(value) <= max((len(own) for own in value[0].values() if isinstance(own, list)), default=0):
            return list(map(_variable, value))  # trials, each longer than their number
        keys = dict.fromkeys(itertools.chain.from_iterable(value))
        return {key: _variable([row.get(key) for row in value]) for key in keys}
    try:
        return np.array(value, dtype=float)
    except (ValueError, TypeError):
        if all(isinstance(row, list) for row in value):
            return {f"col{at}": _variable(list(own)) for at, own in enumerate(itertools.zip_longest(*value))}
        return np.array(["" if cell is None else str(cell) for cell in value], dtype=object)
