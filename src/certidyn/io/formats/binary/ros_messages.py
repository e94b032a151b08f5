"""Decode the topics of a ROS 1 bag, a ROS 2 bag or an MCAP file into columns."""

import dataclasses
import functools
import itertools
import operator
import re
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import import_extra
from certidyn.io.formats.workspace import Workspace

ARRIVAL, SECOND, NANOSECOND = "", "header.stamp.sec", "header.stamp.nanosec"  # names of columns
LONGEST_ARRAY = 64  # entries; a longer one, such as an image or a scan, is no set of channels
BATCH = 500  # messages that are held at a time
_MAGIC, _CHUNK, _DATA_END = b"\x89MCAP0\r\n", 0x06, 0x0F  # of MCAP
_NOT_CDR = re.compile(r"(serialization_format: +)(?!cdr\b)\S+")
_QUANTITIES = ("position", "velocity", "effort")  # of a JointState

Messages = Callable[[], Iterator[tuple[int, Any]]]  # gives each message of a topic with its time of arrival


@dataclass(frozen=True, eq=False)
class Stream:
    """Messages with the same fields. `load` gives the named columns and the arrivals of any number of the first."""

    topic: str
    rows: int
    names: Sequence[str]
    load: Callable[[int], dict[str, Array]]


def open_bag(path: Path, workspace: Workspace) -> Any:
    """The library refuses a folder that lists any topic as not CDR, so it gets one that does not say so."""
    if path.is_dir() and _NOT_CDR.search(listing := (path / "metadata.yaml").read_text("utf-8")):
        files, path = list(path.absolute().iterdir()), workspace.new_file()
        path.mkdir()
        (path / "metadata.yaml").write_text(_NOT_CDR.sub(r"\1cdr", listing), "utf-8")
        for file in files:
            if file.name != "metadata.yaml":
                (path / file.name).symlink_to(file)
    return workspace.enter_context(import_extra(f"rosbags.rosbag{2 - (path.suffix == '.bag')}", "ros").Reader(path))


def messages_of(bag: Any, topic: Any, *, is_ros1: bool) -> Messages:
    """Each topic is decoded by its own definition, so that a faulty one stops no other."""
    from rosbags import typesys

    connection = topic.connections[0]
    kind, definition = connection.msgtype, connection.msgdef
    # Older ROS 2 bags hold no definitions of their messages, so the standard ones stand in.
    store = typesys.get_typestore(typesys.Stores.EMPTY if definition.data else typesys.Stores.LATEST)
    if definition.format.name == "IDL":
        parts = filter(str.strip, re.split(r"={80}\nIDL: .*\n", definition.data))
        store.register({name: one for part in parts for name, one in typesys.get_types_from_idl(part).items()})
    elif definition.data:
        store.register(typesys.get_types_from_msg(definition.data, kind))
    decode = store.deserialize_ros1 if is_ros1 else store.deserialize_cdr
    return lambda: ((arrival, decode(data, kind)) for _, arrival, data in bag.messages(topic.connections))


def stream_of(topic: str, rows: int, messages: Messages) -> Stream:
    """The first message shows the fields."""
    leaves = dict(_leaves(next(messages())[1], ""))
    entries: dict[str, tuple[str, Any]] = {}
    for path, size in leaves.items():
        entries |= {path: (path, ...)} if size is None else {f"{path}[{at}]": (path, (..., at)) for at in range(size)}

    @functools.cache
    def load(count: int) -> dict[str, Array]:
        fields = operator.attrgetter(*leaves, "__msgtype__", "__msgtype__")  # so that it always gives a tuple
        values = ((arrival, *fields(message)) for arrival, message in itertools.islice(messages(), count))
        parts = []
        while batch := list(zip(*itertools.islice(values, BATCH), strict=True)):
            parts.append(list(map(_stacked, batch, [None, *leaves.values()])))
        arrays = dict(zip([ARRIVAL, *leaves], map(np.concatenate, zip(*parts, strict=True)), strict=True))
        return {ARRIVAL: arrays[ARRIVAL]} | {name: arrays[path][index] for name, (path, index) in entries.items()}

    return Stream(topic, rows, list(entries), load)


def joint_streams(topic: str, messages: Messages) -> list[Stream]:
    """A JointState's joints by their names, and by their places as first seen. Those sent together share a stream."""
    readings: dict[str, list[tuple[float, ...]]] = {}
    stamps = []
    for row, (arrival, message) in enumerate(messages()):
        stamps.append((arrival, message.header.stamp.sec, message.header.stamp.nanosec))
        quantities = (getattr(message, quantity).tolist() for quantity in _QUANTITIES)
        for place, values in enumerate(itertools.zip_longest(*quantities, fillvalue=np.nan)):
            joint = message.name[place] if place < len(message.name) else str(place)
            readings.setdefault(joint, []).append((row, *values))
    tables = {joint: np.array(rows).T for joint, rows in readings.items()}
    streams: dict[bytes, dict[str, Array]] = {}
    for is_named, (index, quantity) in itertools.product((False, True), enumerate(_QUANTITIES, 1)):
        for place, (joint, table) in enumerate(tables.items()):
            if (key := table[0].tobytes()) not in streams:
                times = np.array(stamps)[table[0].astype(int)].T
                streams[key] = dict(zip((ARRIVAL, SECOND, NANOSECOND), times, strict=True))
            if not np.isnan(table[index]).all():
                streams[key][f"{quantity}.{joint}" if is_named else f"{quantity}[{place}]"] = table[index]
    return [Stream(topic, len(own[ARRIVAL]), list(own)[1:], functools.partial(_first, own)) for own in streams.values()]


def mended(path: Path, workspace: Workspace) -> Path | None:
    """A copy of the whole records of an MCAP file that lacks its end, with a footer. Any other file gives None."""
    if path.is_dir() and len(files := list(path.glob("*.mcap"))) == 1:
        [path] = files
    if path.suffix != ".mcap" or path.is_dir():
        return None
    size, copy = path.stat().st_size, workspace.new_file().with_suffix(".mcap")
    with path.open("rb") as file:
        file.seek(max(size - len(_MAGIC), 0))
        if file.read() == _MAGIC:
            return None
        file.seek(0)
        with copy.open("wb") as whole:
            whole.write(file.read(len(_MAGIC)))
            while len(head := file.read(9)) == 9 and head[0] != _DATA_END:
                if (length := int.from_bytes(head[1:], "little")) <= size - file.tell():
                    whole.write(head + file.read(length))
                # The records in the cut chunk follow its 40 bytes of header, unless that names a compression.
                elif head[0] != _CHUNK or file.read(40)[28:32] != bytes(4):
                    break
            whole.write(struct.pack("<BQ20x", 0x02, 20) + _MAGIC)
    return copy


def _first(columns: dict[str, Array], count: int) -> dict[str, Array]:
    return {name: values[:count] for name, values in columns.items()}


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
