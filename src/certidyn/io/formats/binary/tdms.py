"""The channels of a LabVIEW TDMS file."""

import functools
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from certidyn.data.errors import import_extra
from certidyn.io.formats.channel import Channel, even_times

_UNSET = np.datetime64("1904-01-02")  # LabVIEW's clock starts a day earlier, and that start stands for no date


def open_tdms(path: Path, label: str, stack: ExitStack) -> list[Channel]:
    """The times of waveforms count from the earliest start in the file. Other channels have none."""
    file = stack.enter_context(import_extra("nptdms", "tdms").TdmsFile.open(path))
    stored = [one for group in file.groups() for one in group.channels() if len(one)]
    starts = [one.properties.get("wf_start_time", _UNSET) for one in stored]
    earliest = min((start for start in starts if start > _UNSET), default=_UNSET)
    is_cut, shared_times = file.file_status.incomplete_final_segment, functools.cache(even_times)

    def channel(one: Any, start: np.datetime64) -> Channel:
        delay = max((start - earliest) / np.timedelta64(1, "s"), 0) + one.properties.get("wf_start_offset", 0)
        step = one.properties.get("wf_increment")
        return Channel(
            one.name,
            len(one),
            lambda count: one[:count],
            unit=str(one.properties.get("unit_string", "")),
            times=shared_times(len(one), step, delay, group=one.group_name) if step else None,
            group=one.group_name,
            is_zoned=True,
            note="the file ends within its last segment, which was read as far as it goes." if is_cut else "",
        )

    return list(map(channel, stored, starts))
