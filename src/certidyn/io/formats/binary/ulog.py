"""The channels of a PX4 ULog file."""

import io
import re
from collections.abc import Iterator
from contextlib import ExitStack, redirect_stdout
from pathlib import Path

import numpy as np

from certidyn.data.errors import import_extra
from certidyn.io.formats.channel import CUT_SHORT, Channel, channels_of
from certidyn.io.formats.compressed import check_loadable

LONGEST_MESSAGE = 4096  # bytes; PX4 writes none that is longer
_COMMAND = re.compile("actuator|setpoint")  # their timestamp_sample is that of the reading which they answer


def open_ulog(path: Path, label: str, stack: ExitStack) -> Iterator[Channel]:
    """A reading is timed by when it was sampled, and a command by when it was published.

    Further instances of a topic are `topic_1`, `topic_2` and so on.
    """
    check_loadable(label, path.stat().st_size)
    with path.open("rb") as file, redirect_stdout(io.StringIO()):  # it prints
        log = import_extra("pyulog", "ulog").ULog(file)
    damage = CUT_SHORT if _is_cut(path) else ""
    damage = "parts of the file are damaged, and were skipped." if log.file_corruption else damage
    for topic in log.data_list:
        group = f"{topic.name}_{topic.multi_id}" if topic.multi_id else topic.name
        stamps = {
            name: channels_of(name, values / 1e6, unit="s", group=group, note=f"{group} was timed by its {name}.")[0]
            for name, values in topic.data.items()
            if name in ("timestamp", "timestamp_sample")
        }
        sampled = topic.data.get("timestamp_sample", np.zeros(1))
        is_sampled = sampled.all() and (sampled[1:] >= sampled[:-1]).all() and not _COMMAND.search(topic.name)
        times = stamps["timestamp_sample" if is_sampled else "timestamp"]
        for name, values in topic.data.items():
            if stamps.get(name) is times:
                yield times
            elif name in stamps:
                yield from channels_of(name, values / 1e6, unit="s", times=times, group=group)
            elif "_padding" not in name:
                yield from channels_of(name, values, times=times, group=group, note=damage)


def _is_cut(path: Path) -> bool:
    """Whether no message ends with the file. Each starts with its size in two bytes and a capital letter."""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - LONGEST_MESSAGE, 0))
        tail = file.read()
    return not any(
        int.from_bytes(tail[at : at + 2], "little") == len(tail) - at - 3 and tail[at + 2 : at + 3].isupper()
        for at in reversed(range(len(tail) - 2))
    )
