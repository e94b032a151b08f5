"""The channels of an ASAM MDF file, of version 3 or 4."""

import functools
import gc
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import import_extra
from certidyn.io.formats.channel import Channel

AT_ONCE = 8  # channels that are taken in one pass, since each pass goes through all of a group's records
FRAGMENT = 1 << 20  # bytes of records at a time. Small buffers are used again, where large ones are fetched anew
_ABSENT = re.compile(rb"(?<![a-z])(sna|n/a|(not.?|un)avail|invalid|not.?valid)", re.IGNORECASE)


def open_mdf(path: Path, label: str, stack: ExitStack) -> Iterator[Channel]:
    """Values in physical units. A channel group without a name of its own is `group0`, `group1` and so on."""
    file = stack.enter_context(_opened(import_extra("asammdf", "mdf"), path))
    file.configure(read_fragment_size=FRAGMENT)
    names = [getattr(group.channel_group, "acq_name", "") for group in file.groups]
    for number, name in enumerate(names):
        if file.groups[number].channel_group.cycles_nr:
            yield from _group(file, number, name if name and names.count(name) == 1 else f"group{number}")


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


def _group(file: Any, number: int, group: str) -> Iterator[Channel]:
    channels, master = file.groups[number].channels, file.masters_db.get(number)
    places, rows = [at for at in range(len(channels)) if at != master], file.groups[number].channel_group.cycles_nr

    @functools.cache
    def neighbours(first: int, count: int) -> list[Any]:
        chosen = [(None, number, place) for place in places[first : first + AT_ONCE]]
        return list(file.select(chosen, record_count=count, copy_master=False, raw=True))

    def stamps(count: int) -> Array:
        return np.asarray(neighbours(0, count)[0].timestamps if places else file.get_master(number, record_count=count))

    def values(index: int, count: int) -> Array:
        signal = neighbours(index // AT_ONCE * AT_ONCE, count)[index % AT_ONCE]
        if signal.samples.ndim != 1 or signal.samples.dtype.names:
            return np.full(len(signal), "(array)")
        physical, invalid = _physical(signal), signal.invalidation_bits
        return physical if invalid is None else np.ma.masked_array(physical, np.asarray(invalid))

    def unit(place: int) -> str:
        return str(file.get_channel_unit(group=number, index=place))

    name, time_unit = ("time", "") if master is None else (channels[master].name, unit(master) or "s")
    epoch = file.header.start_time.timestamp() if file.header.abs_time else None
    yield (times := Channel(name, rows, stamps, unit=time_unit, group=group, epoch=epoch))
    for index, place in enumerate(places):
        load = functools.partial(values, index)
        yield Channel(channels[place].name, rows, load, unit=unit(place), times=times, group=group)


def _physical(signal: Any) -> Array:
    """Among numbers, asammdf gives NaN for a code that stands for a text. A set of states keeps its codes."""
    if not signal.conversion:
        return np.asarray(signal.samples)
    if signal.samples.dtype.kind == "S" or signal.conversion.convert(signal.samples[:1]).dtype.kind != "S":
        return np.asarray(signal.conversion.convert(signal.samples))
    codes, places = np.unique(signal.samples, return_inverse=True)
    values = signal.conversion.convert(codes)
    if values.dtype.kind == "S":
        is_absent = [_ABSENT.search(text) is not None for text in values]
        values = np.where(is_absent, np.nan, signal.conversion.convert(codes, ignore_value2text_conversions=True))
    return np.asarray(values[places])
