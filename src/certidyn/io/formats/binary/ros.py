"""The channels of a ROS 1 bag, a ROS 2 bag or an MCAP file of ROS messages."""

import dataclasses
import functools
import itertools
import operator
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import import_extra
from certidyn.io.formats.channel import Channel

LONGEST_ARRAY = 64  # entries; a longer one, such as an image or a scan, is no set of channels
LATEST_ARRIVAL = 10e9  # nanoseconds; stamps further than this from the recorder's clock come from another clock
BATCH = 500  # messages that are held at a time


def open_ros(path: Path, label: str, stack: ExitStack) -> Iterator[Channel]:
    """The first message of each topic shows its fields."""
    highlevel, types = import_extra("rosbags.highlevel", "ros"), import_extra("rosbags.typesys", "ros")
    # Older ROS 2 bags hold no definitions of their messages, so the standard ones stand in.
    usual = None if path.suffix == ".bag" else types.get_typestore(types.Stores.LATEST)
    bag = stack.enter_context(highlevel.AnyReader([path], default_typestore=usual))
    for name, topic in bag.topics.items():
        if topic.msgtype in bag.typestore.fielddefs and topic.msgcount:
            yield from _topic(bag, name, topic)


def _topic(bag: Any, group: str, topic: Any) -> Iterator[Channel]:
    _, _, data = next(bag.messages(topic.connections))
    leaves = dict(_leaves(bag.deserialize(data, topic.msgtype), ""))

    @functools.cache
    def content(count: int) -> tuple[Array, dict[str, Array]]:
        fields = operator.attrgetter(*leaves, "__msgtype__", "__msgtype__")  # so that it always gives a tuple
        rows = (
            (arrival, *fields(bag.deserialize(data, topic.msgtype)))
            for _, arrival, data in itertools.islice(bag.messages(topic.connections), count)
        )
        parts = []
        while batch := list(zip(*itertools.islice(rows, BATCH), strict=True)):
            parts.append(list(map(_stacked, batch, [None, *leaves.values()])))
        arrivals, *arrays = map(np.concatenate, zip(*parts, strict=True))
        return arrivals, dict(zip(leaves, arrays, strict=True))

    def stamps(count: int) -> Array:
        return _times(*content(count)).view("M8[ns]")

    def values(path: str, entry: int | None, count: int) -> Array:
        field = content(count)[1][path]
        return field if entry is None else field[:, entry]

    yield (times := Channel("time", topic.msgcount, stamps, unit="s", group=group, is_zoned=True))
    for path, size in leaves.items():
        for entry in [None] if size is None else range(size):
            name = path if entry is None else f"{path}[{entry}]"
            yield Channel(name, topic.msgcount, functools.partial(values, path, entry), times=times, group=group)


def _leaves(message: Any, prefix: str) -> Iterator[tuple[str, int | None]]:
    """The path of each number or word, and of each short array with its length. Constants are left out."""
    for field in dataclasses.fields(message):
        if field.name.startswith("__") or field.default is not dataclasses.MISSING:
            continue
        value = getattr(message, field.name)
        if dataclasses.is_dataclass(value):
            yield from _leaves(value, f"{prefix}{field.name}.")
        elif isinstance(value, np.ndarray):
            if 0 < len(value) <= LONGEST_ARRAY:
                yield prefix + field.name, len(value)
        elif not isinstance(value, list):
            yield prefix + field.name, None


def _stacked(values: Sequence[Any], size: int | None) -> Array:
    """The values of one field. Entries that a message lacks are missing."""
    if size is None or set(map(len, values)) == {size}:
        return np.array(values, dtype=object if isinstance(values[0], str) else None)
    stacked = np.full((len(values), size), np.nan)
    for row, value in zip(stacked, values, strict=True):
        row[: len(value)] = value[:size]
    return stacked


def _times(arrivals: Array, fields: dict[str, Array]) -> Array:
    """The stamps of the headers where they are set from the recorder's clock, and else the times of arrival."""
    if "header.stamp.sec" not in fields:
        return arrivals
    stamps = fields["header.stamp.sec"] * 10**9 + fields["header.stamp.nanosec"]
    return stamps if np.abs(stamps - arrivals).max() < LATEST_ARRIVAL else arrivals
