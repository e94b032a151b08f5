"""The channels of a ROS bag, with all the chosen topics on one clock."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.io.formats.arrays import log_of
from certidyn.io.formats.binary import ros_messages as ros
from certidyn.io.formats.binary.ros_messages import ARRIVAL, NANOSECOND, SECOND, Stream
from certidyn.io.formats.channel import CUT_SHORT, Channel
from certidyn.io.formats.workspace import Workspace
from certidyn.io.parsing.selection import has_column, is_position, select

LATEST_ARRIVAL = 0.1e9  # nanoseconds; stamps that are further from the recorder's clock are taken to be on another
FURTHEST_STAMP = 10e9  # nanoseconds; likewise between two topics with stamps, of which one may be slow to arrive
SMOOTHED = 25  # messages over which the offset between two clocks is taken, to rid it of the jitter of arrival


def open_ros(path: Path, label: str, workspace: Workspace, wanted: Sequence[str] | None = None) -> list[Channel]:
    """The first of the `wanted` topics that has stamps gives the clock."""
    copy = ros.mended(path, workspace)
    bag = ros.open_bag(copy or path, workspace)
    streams = _streams(bag, label, workspace, wanted, is_ros1=path.suffix == ".bag")
    if copy and not streams:
        raise InputError(f"{label} was cut short before its first whole block of messages. Record it again.")
    chosen = _chosen(streams, workspace, wanted or ())
    lead = next((stream for stream in chosen if _stamps(stream.load(stream.rows)) is not None), None)
    clocks = {stream: _clock(stream, lead) for stream in chosen}
    return [one for stream in streams for one in _channels(stream, clocks.get(stream), CUT_SHORT if copy else "")]


def _streams(
    bag: Any, label: str, workspace: Workspace, wanted: Sequence[str] | None, *, is_ros1: bool
) -> list[Stream]:
    """Those of the topics that can be decoded. Finding joints takes all their messages, so it waits for a need."""
    found: dict[str, list[Stream]] = {}
    joints = {}
    for name, topic in sorted(bag.topics.items()):
        try:
            if topic.msgcount:
                messages = ros.messages_of(bag, topic, is_ros1=is_ros1)
                found[name] = [ros.stream_of(name, topic.msgcount, messages)]
                if topic.msgtype == "sensor_msgs/msg/JointState":
                    joints[name], found[name] = messages, []
        except Exception as error:
            if any(key.lstrip("/").startswith(name.lstrip("/") + ".") for key in wanted or ()):
                raise InputError(
                    f"The topic {name} of {label} cannot be decoded as {topic.msgtype} ({str(error)[:200]}). Its "
                    "messages are not CDR, or the bag lacks their definition. The bag's other topics can be read."
                ) from error
    others = log_of([one for own in found.values() for stream in own for one in _channels(stream)], label, workspace)
    if wanted is None or any(is_position(key) or not has_column(others, key) for key in wanted):
        found |= {name: ros.joint_streams(name, messages) for name, messages in joints.items()}
    return [stream for own in found.values() for stream in own]


def _chosen(streams: Sequence[Stream], workspace: Workspace, wanted: Sequence[str]) -> list[Stream]:
    owners = {channel: stream for stream in streams for channel in _channels(stream)}
    log = log_of(list(owners), "", workspace)
    of_column, chosen = dict(zip(log.columns, owners.values(), strict=True)), []
    for key in wanted:
        with suppress(InputError):  # it may lie in another file, and is reported later if not
            chosen += [of_column[column] for column in select(log, key)]
    return list(dict.fromkeys(chosen))


def _channels(stream: Stream, clock: tuple[Array, str] | None = None, note: str = "") -> Iterator[Channel]:
    """Without a `clock`, which is the times and a note on them, the stream goes by its own."""

    def moments(count: int) -> Array:
        ticks = clock[0][:count] if clock else _stamps(stream.load(count))
        return (stream.load(count)[ARRIVAL] if ticks is None else ticks).view("M8[ns]")

    def values(name: str, count: int) -> Array:
        return stream.load(count)[name]

    told = f"{stream.topic} was timed by {clock[1]}." if clock else ""
    yield (times := Channel("time", stream.rows, moments, unit="s", group=stream.topic, is_zoned=True, note=told))
    for name in stream.names:
        yield Channel(name, stream.rows, functools.partial(values, name), times=times, group=stream.topic, note=note)


def _stamps(columns: dict[str, Array]) -> Array | None:
    """The stamps of the headers in nanoseconds, if there are any and they advance."""
    if SECOND not in columns:
        return None
    stamps = columns[SECOND] * 10**9 + columns[NANOSECOND]
    return stamps if stamps[-1] > stamps[0] and (np.diff(stamps) >= 0).all() else None


def _clock(stream: Stream, lead: Stream | None) -> tuple[Array, str]:
    """The times of a stream on the clock of the `lead`'s stamps, which may be another machine's or a simulator's."""
    columns = stream.load(stream.rows)
    arrivals, stamps, by_stamps = columns[ARRIVAL], _stamps(columns), "the stamps in its headers"
    if lead is None:
        return arrivals, "the arrival of its messages, since it has no stamps that advance"
    if stamps is not None and stream is lead:
        return stamps, by_stamps
    leading = lead.load(lead.rows)
    offsets = _stamps(leading) - leading[ARRIVAL]
    offset = int(np.median(offsets))
    from scipy.ndimage import median_filter

    drift = median_filter((offsets - offset).astype(float), SMOOTHED, mode="nearest")
    shifts = offset + np.interp(arrivals - arrivals[0], leading[ARRIVAL] - arrivals[0], drift).astype(np.int64)
    if stamps is not None:
        # No message arrives before its stamp, so a topic whose stamps alone are ahead has a clock of its own.
        is_ahead = np.median(stamps - arrivals) > LATEST_ARRIVAL
        if abs(np.median(stamps - arrivals - shifts)) < FURTHEST_STAMP and is_ahead == (offset > LATEST_ARRIVAL):
            return stamps, by_stamps
    if abs(offset) <= LATEST_ARRIVAL:
        return arrivals, f"the arrival of its messages, on the same clock as the stamps of {lead.topic}"
    moved = f"moved by {offset / 1e9:+.3g} s onto the clock of the stamps of {lead.topic}"
    return np.maximum.accumulate(arrivals + shifts), f"the arrival of its messages, {moved}"
