"""Open an ASAM MDF file, of version 3 or 4."""

import functools
import gc
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import import_extra
from certidyn.io.formats.arrays import ArrayTable
from certidyn.io.formats.recorders.topic import damaged_as, topic_table
from certidyn.io.formats.workspace import Workspace

AT_ONCE = 8  # channels that are taken in one pass, since each pass goes through all of a group's records


def open_mdf(path: Path, label: str, workspace: Workspace) -> list[ArrayTable]:
    """A table for each channel group, in physical units. A group without a name of its own is `group0`, `group1`..."""
    asammdf = import_extra("asammdf", "mdf")
    with damaged_as(label, "an MDF file"):
        file = workspace.enter_context(_opened(asammdf, path))
        names = [getattr(group.channel_group, "acq_name", "") for group in file.groups]
        uses = Counter(names)
        return [
            _group(file, number, name if name and uses[name] == 1 else f"group{number}", label, workspace)
            for number, name in enumerate(names)
            if file.groups[number].channel_group.cycles_nr
        ]


def _opened(asammdf: Any, path: Path) -> Any:
    """The file. An object that failed to open prints a traceback when it is collected, so that is done in silence."""
    try:
        return asammdf.MDF(path)
    except Exception as error:
        reason = str(error)
        hook, sys.unraisablehook = sys.unraisablehook, lambda _: None
    try:
        gc.collect()
    finally:
        sys.unraisablehook = hook
    raise ValueError(reason)


def _group(file: Any, number: int, topic: str, label: str, workspace: Workspace) -> ArrayTable:
    channels, master = file.groups[number].channels, file.masters_db.get(number)
    places = [place for place in range(len(channels)) if place != master]

    @functools.cache
    def neighbours(first: int, count: int) -> list[Any]:
        chosen = [(None, number, place) for place in places[first : first + AT_ONCE]]
        return list(file.select(chosen, record_count=count, copy_master=False, ignore_value2text_conversions=True))

    def load(index: int, count: int) -> Array:
        if not index:
            return np.asarray(
                neighbours(0, count)[0].timestamps if places else file.get_master(number, record_count=count)
            )
        signal = neighbours((index - 1) // AT_ONCE * AT_ONCE, count)[(index - 1) % AT_ONCE]
        if signal.samples.ndim != 1 or signal.samples.dtype.names:
            return np.full(len(signal), "(array)")
        invalid = signal.invalidation_bits
        return signal.samples if invalid is None else np.ma.masked_array(signal.samples, np.asarray(invalid))

    def unit(place: int) -> str:
        return str(file.get_channel_unit(group=number, index=place))

    return topic_table(
        label,
        workspace,
        topic=topic,
        fields=["time" if master is None else channels[master].name, *(channels[place].name for place in places)],
        units=["" if master is None else unit(master) or "s", *map(unit, places)],
        load=load,
        rows=file.groups[number].channel_group.cycles_nr,
    )
