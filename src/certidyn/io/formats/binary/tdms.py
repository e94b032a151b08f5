"""The channels of a LabVIEW TDMS file."""

import functools
import itertools
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import import_extra
from certidyn.io.formats.channel import CUT_SHORT, Channel
from certidyn.io.parsing.units import seconds_in

LATEST_STAMP = 0.05  # seconds by which the computer's clock may miss the start of a block that follows without a pause
_TIMING = ("wf_start_time", "wf_start_offset", "wf_increment")
_LABVIEW_ZERO = 2_082_844_800  # seconds before 1970. A start within a day of it stands for no date

Changes = list[tuple[int, dict[str, Any]]]  # rows of a channel, each with the timing that holds from there on


class Block(NamedTuple):
    """Even times from a `row` on, in seconds."""

    row: int
    start: float
    step: float


def open_tdms(path: Path, label: str, stack: ExitStack) -> Iterator[Channel]:
    """The times of waveforms count from the earliest start in the file. Other channels have none."""
    file, changes, ends = _opened(path)
    stack.enter_context(file)
    stored = [one for group in file.groups() for one in group.channels() if len(one)]
    stamps: list[Any] = [timing.get("wf_start_time") for own in changes.values() for _, timing in own]
    earliest = min(filter(_is_date, stamps), key=lambda stamp: (stamp.seconds, stamp.second_fractions), default=None)
    status = file.file_status
    is_cut = status.incomplete_final_segment or ends[-1:] != [path.stat().st_size]
    last_chunk = (status.channel_statuses or {}) if is_cut else {}

    @functools.cache
    def times(blocks: tuple[Block, ...], rows: int, group: str) -> Channel:
        epoch = earliest and earliest.seconds - _LABVIEW_ZERO + earliest.second_fractions / 2**64
        return Channel("time", rows, functools.partial(_times, blocks), unit="s", group=group, epoch=epoch)

    def whole_rows(one: Any) -> int:
        """Without the rows of a cut segment that the channel's neighbours lack."""
        if (own := last_chunk.get(one.path)) is None:
            return len(one)
        alike = (other for other in last_chunk.values() if other.expected_length == own.expected_length)
        return int(len(one) - own.read_length + min(other.read_length for other in alike)) or len(one)

    for one in stored:
        rows, note = whole_rows(one), CUT_SHORT if is_cut else ""
        scale = seconds_in(axis := str(one.properties.get("wf_xunit_string", "")).strip() or "s")
        if scale is None:
            note = f"{one.name!r} runs over {axis!r}, which is no unit of time, so it has no times."
        blocks = _blocks(changes.get(one.path, []), earliest, scale) if scale else ()
        yield Channel(
            one.name,
            rows,
            functools.partial(_values, one),
            unit=str(one.properties.get("unit_string", "")),
            times=times(blocks, rows, one.group_name) if blocks else None,
            group=one.group_name,
            is_zoned=True,
            note=note,
        )


def _opened(path: Path) -> tuple[Any, dict[str, Changes], list[int]]:
    """The file, the timing of each channel, and the ends of the segments.

    npTDMS keeps only the last value of a property, so its reader is watched while it goes through the segments.
    """
    changes: dict[str, Changes] = {}
    ends: list[int] = []

    class Watched(import_extra("nptdms", "tdms").TdmsFile):  # type: ignore[misc]
        def _read_file(self, reader: Any, *rest: Any) -> None:
            def watched(*place: Any) -> Any:
                segment, properties = type(reader)._read_segment_metadata(reader, *place)
                ends.append(segment.next_segment_pos)
                for name, pairs in (properties or {}).items():
                    if timing := {key: value for key, value in pairs if key in _TIMING}:
                        own, known = changes.setdefault(name, []), reader.object_metadata.get(name)
                        own.append((known.num_values if known else 0, (own[-1][1] if own else {}) | timing))
                return segment, properties

            reader._read_segment_metadata = watched
            super()._read_file(reader, *rest)

    return Watched(path, read_metadata_only=True, keep_open=True), changes, ends


def _is_date(stamp: Any) -> bool:
    return bool(getattr(stamp, "seconds", 0) > 86_400)


def _blocks(changes: Changes, earliest: Any, scale: float) -> tuple[Block, ...]:
    """A new block begins where a segment states another step, or a start that does not follow from the one before."""
    stated: list[Block] = []
    for row, timing in dict(changes).items():
        start = timing.get("wf_start_offset", 0) * scale
        stamp: Any = timing.get("wf_start_time")
        if _is_date(stamp):
            start += stamp.seconds - earliest.seconds + (stamp.second_fractions - earliest.second_fractions) / 2**64
        step = timing.get("wf_increment", 0) * scale
        if step and not (stated and start == stated[-1].start):  # a writer may repeat the first start in each segment
            stated.append(Block(row if stated else 0, round(start, 9), step))
    blocks = stated[:1]
    for before, block in itertools.pairwise(stated):
        span = (block.row - before.row) * before.step
        slack = max(before.step / 2, min(span / 2, LATEST_STAMP))
        if block.step != before.step or abs(block.start - before.start - span) > slack:
            blocks.append(block)
    return tuple(blocks)


def _times(blocks: tuple[Block, ...], count: int) -> Array:
    times = np.arange(count, dtype=float)
    for (row, start, step), end in zip(blocks, [block.row for block in blocks[1:]] + [count], strict=True):
        times[row:end] *= step
        times[row:end] += start - row * step
    return times


def _values(channel: Any, count: int) -> Array:
    return np.asarray(channel[:count])
