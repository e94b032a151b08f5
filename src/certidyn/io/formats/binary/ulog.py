"""The channels of a PX4 ULog file."""

import io
from collections.abc import Iterator
from contextlib import ExitStack, redirect_stdout
from pathlib import Path

from certidyn.data.errors import import_extra
from certidyn.io.formats.channel import Channel, channels_of
from certidyn.io.formats.compressed import check_loadable


def open_ulog(path: Path, label: str, stack: ExitStack) -> Iterator[Channel]:
    """Further instances of a topic are `topic_1`, `topic_2` and so on."""
    check_loadable(label, path.stat().st_size)
    with path.open("rb") as file, redirect_stdout(io.StringIO()):  # it prints
        log = import_extra("pyulog", "ulog").ULog(file)
    note = "parts of the file are damaged, and were skipped." if log.file_corruption else ""
    for topic in log.data_list:
        group = f"{topic.name}_{topic.multi_id}" if topic.multi_id else topic.name
        [times] = channels_of("timestamp", topic.data["timestamp"] / 1e6, unit="s", group=group, note=note)
        yield times
        for name, values in topic.data.items():
            if name != "timestamp" and "_padding" not in name:
                yield from channels_of(name, values, times=times, group=group)
