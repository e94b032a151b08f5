"""The channels among the named variables of a MAT, NPZ or JSON file, whose structs and cells are dicts and lists."""

import functools
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from certidyn.data.arrays import Array
from certidyn.io.formats.channel import Channel, Stored, channels_of, dotted, timed
from certidyn.io.formats.rates import Rate, stated_rate

WIDEST = 10  # columns for each row, past which they can only be samples


def channels_in(
    members: Mapping[str, Any], group: str = "", trial: tuple[str, int] | None = None, rate: Rate | None = None
) -> Iterator[Channel]:
    """A struct is a group, and a cell or struct array a set of trials. A stated rate holds for all below it."""
    rate, times = stated_rate(members) or rate, None
    signals = _simulink_signals(members)
    if name := "time" if signals else "tout" if "tout" in members else "":
        stamps = channels_of(name, members[name], unit="s", group=group, trial=trial)
        yield from stamps
        members = signals or {key: value for key, value in members.items() if key != name}
        times = stamps[0] if len(stamps) == 1 else None
    lengths = {max(shape) for value in members.values() if (shape := _shape(value)) and max(shape) == math.prod(shape)}
    for name, value in members.items():
        path = dotted(group, name)
        if isinstance(value, Channel):  # one that cannot be read
            yield value
        elif isinstance(value, Mapping):
            yield from channels_in(value, path, trial, rate)
        elif _is_trials(value):
            for number, item in enumerate(value) if trial is None else ():
                yield from channels_in(item if isinstance(item, Mapping) else {path: item}, "", (path, number), rate)
        else:
            shape = _shape(value)
            is_across = _is_across(shape, lengths | {times.rows} if times else lengths)
            note = f"time was taken to run along the last axis of {path or 'the matrix'}." if is_across else ""
            channels = channels_of(name, _turned(value) if is_across else value, group=group, trial=trial, note=note)
            if times and channels and channels[0].rows == times.rows:
                yield from (replace(channel, times=times) for channel in channels)
            elif is_across and not rate and shape[-1] not in lengths:
                yield from _timed_by_first(channels)
            else:
                yield from timed(channels, rate)


def _is_across(shape: tuple[int, ...], lengths: set[int]) -> bool:
    """Whether time runs along the last axis, as the `lengths` of the vectors beside an array show, or its own shape."""
    if len(shape) < 2 or (width := math.prod(shape[:-1])) < 2 or shape[0] in lengths:
        return False
    return shape[-1] > width and (shape[-1] in lengths or shape[-1] >= WIDEST * width)


def _shape(value: Any) -> tuple[int, ...]:
    return value.shape if isinstance(value, np.ndarray | Stored) else ()


def _turned(value: Array | Stored) -> Stored:
    """An array with time along its last axis as a matrix, with its entries in MATLAB's order."""

    @functools.cache
    def rows() -> Array:
        whole = value.load(value.shape[0]) if isinstance(value, Stored) else value
        return whole.T.reshape(value.shape[-1], -1)

    return Stored((value.shape[-1], math.prod(value.shape[:-1])), value.dtype, lambda count: rows()[:count])


def _timed_by_first(channels: list[Channel]) -> list[Channel]:
    """Simulink's To File block writes the times into the first row, which is known by never falling."""
    if not channels or not channels[0].rows:
        return channels
    values = channels[0].load(channels[0].rows)
    if values.dtype.kind != "f" or not ((steps := np.diff(values)) >= 0).all() or not np.median(steps):
        return channels
    times = replace(channels[0], unit="s", note=f"the first row, {channels[0].full_name}, was taken as the time in s.")
    return [times, *(replace(channel, times=times) for channel in channels[1:])]


def _is_trials(value: Any) -> bool:
    listed = isinstance(value, list) or (isinstance(value, np.ndarray) and value.dtype == object and value.ndim == 1)
    return listed and all(isinstance(item, Mapping) or channels_of("", item) for item in value)


def _simulink_signals(members: Mapping[str, Any]) -> dict[str, Any]:
    """The values in a structure with time, under their places and under their labels. Other structs have none."""
    signals: Any = members.get("signals")
    listed = signals if isinstance(signals, list) else [signals]
    if "time" not in members or not all(isinstance(signal, Mapping) and "values" in signal for signal in listed):
        return {}
    found = {
        "signals.values" if len(listed) == 1 else f"signals[{number}].values": signal["values"]
        for number, signal in enumerate(listed)
    }
    for signal in listed:
        if isinstance(signal.get("label"), str) and signal["label"] not in ("", "time"):
            found.setdefault(signal["label"], signal["values"])
    return found
