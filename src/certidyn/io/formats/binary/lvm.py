"""The channels of a LabVIEW measurement file."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError, import_extra
from certidyn.io.formats.channel import CUT_SHORT, Channel, channels_of
from certidyn.io.formats.compressed import check_loadable
from certidyn.io.formats.lines import COMPARED_LINES, was_cut
from certidyn.io.formats.options import option

_TIMES = "X_Value"


def open_lvm(path: Path, label: str, encoding: str) -> Iterator[Channel]:
    """The segments follow each other. A channel is timed by the X column before it, or by its stated start and step."""
    check_loadable(label, path.stat().st_size)
    text, note = path.read_text(encoding, errors="replace").removeprefix("\ufeff"), ""
    if "\ufffd" in text:
        note = f"some letters are not {encoding}. To read them, give {option('encoding', 'cp1252')} or the like."
    *above, last = text.rsplit("\n", COMPARED_LINES)
    if was_cut(last, [line for line in above[1:] if not line[:1].isalpha()], "\t" if "\t" in last else ","):
        text, note = text.removesuffix(last), CUT_SHORT
    text = re.sub(r" +$", "", text, flags=re.MULTILINE).rstrip("\n")
    # Its function for files would load and write pickles.
    content = import_extra("lvm_read", "lvm").read_str(text)
    parts: dict[tuple[str, str], list[tuple[Array, Array, float]]] = {}
    for segment in (content[number] for number in range(content["Segments"])):
        for column, part in _columns(segment, label, has_times=content.get("X_Columns") != "No"):
            parts.setdefault(column, []).append(part)
    clocks: dict[bytes, Channel] = {}
    for (name, unit), own in parts.items():
        moments, values, dates = zip(*own, strict=True)
        times = _in_succession(list(moments), dates)
        if (key := times.tobytes()) not in clocks:
            [clocks[key]] = channels_of(_TIMES, times, unit="s")
            yield clocks[key]
        yield from channels_of(name, np.concatenate(values), unit=unit, times=clocks[key], note=note)


def _columns(
    segment: dict[str, Any], label: str, *, has_times: bool
) -> Iterator[tuple[tuple[str, str], tuple[Array, Array, float]]]:
    """The name and unit of each column that has readings, with its times, its values and the date of the segment."""

    def stated(field: str, index: int) -> Any:
        return next(iter(segment.get(field, [])[max(index - has_times, 0) :]), "")

    times = np.empty(0)
    for index, (name, values) in enumerate(zip(segment["Channel names"], segment["data"].T, strict=False)):
        if name == _TIMES:
            times = values
        elif name == "Comment" and any(segment.get("comments", ())):
            yield (name, ""), (times, np.array(segment["comments"], dtype=object)[: len(times)], np.nan)
        elif not np.isnan(values).all():
            if (axis := stated("X_Dimension", index)) not in ("", "Time"):
                raise InputError(f"{name!r} in {label} runs over {axis}, so it is not a log. Save the waveforms.")
            if not has_times:
                times = (stated("X0", index) or 0) + stated("Delta_X", index) * np.arange(len(values))
            rows = np.flatnonzero(~np.isnan(values))[-1] + 1  # a shorter channel ends in empty cells
            date = _seconds(stated("Date", index), stated("Time", index))
            yield (name, stated("Y_Unit_Label", index)), (times[:rows], values[:rows], date)


def _seconds(date: str, clock: str) -> float:
    try:
        return float(np.datetime64(f"{date.replace('/', '-')}T{clock.replace(',', '.')[:15]}", "us").astype(int)) / 1e6
    except ValueError:
        return np.nan


def _in_succession(times: list[Array], dates: tuple[float, ...]) -> Array:
    """The times of all segments. One whose times start again is placed by its date."""
    for number in range(1, len(times)):
        if times[number][0] <= times[number - 1][-1] and dates[number] > dates[0]:
            times[number] = times[number] - times[number][0] + times[0][0] + round(dates[number] - dates[0], 6)
    return np.concatenate(times)
