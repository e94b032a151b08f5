"""Open a LabVIEW TDMS file."""

from pathlib import Path
from typing import Any

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import import_extra
from certidyn.io.formats.arrays import ArrayTable
from certidyn.io.formats.recorders.topic import damaged_as, topic_table
from certidyn.io.formats.workspace import Workspace

_UNSET = np.datetime64("1904-01-02")  # LabVIEW's clock starts a day earlier, and that start stands for no date


def open_tdms(path: Path, label: str, workspace: Workspace) -> list[ArrayTable]:
    """A table for the channels of a group that share their times, which count from the earliest start in the file."""
    nptdms = import_extra("nptdms", "tdms")
    with damaged_as(label, "a TDMS file"):
        file = workspace.enter_context(nptdms.TdmsFile.open(path))
        channels = [channel for group in file.groups() for channel in group.channels() if len(channel)]
        starts = [channel.properties.get("wf_start_time", _UNSET) for channel in channels]
        earliest = min((start for start in starts if start > _UNSET), default=_UNSET)
        alike: dict[tuple[str, int, float, float | None], list[Any]] = {}
        for channel, start in zip(channels, starts, strict=True):
            delay = max((start - earliest) / np.timedelta64(1, "s"), 0) + channel.properties.get("wf_start_offset", 0)
            key = channel.group_name, len(channel), delay, channel.properties.get("wf_increment")
            alike.setdefault(key, []).append(channel)
        tables = [_table(members, delay, step, label, workspace) for (*_, delay, step), members in alike.items()]
        for table in tables if file.file_status.incomplete_final_segment else ():
            table.notes.append(f"{label}: the file ends within its last segment, which was read as far as it goes.")
    return tables


def _table(channels: list[Any], delay: float, step: float | None, label: str, workspace: Workspace) -> ArrayTable:
    """Channels that are no waveforms have no time of their own."""
    rows = len(channels[0])

    def load(index: int, count: int) -> Array:
        return channels[index - 1][:count] if index else np.linspace(delay, delay + (count - 1) * (step or 1), count)

    table = topic_table(
        label,
        workspace,
        topic=channels[0].group_name,
        fields=["time", *(channel.name for channel in channels)],
        units=["s", *(str(channel.properties.get("unit_string", "")) for channel in channels)],
        load=load,
        rows=rows,
    )
    table.zoned = frozenset(index + 1 for index, channel in enumerate(channels) if channel.dtype.kind == "M")
    table.listed = range(1, len(channels) + 1)
    if not step:
        table.names, table.clock = ["", *table.names[1:]], None
    return table
