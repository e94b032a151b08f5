"""Open a PX4 ULog file."""

import io
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from certidyn.data.errors import import_extra
from certidyn.io.formats.arrays import ArrayTable
from certidyn.io.formats.recorders.topic import damaged_as, topic_table
from certidyn.io.formats.workspace import Workspace


def open_ulog(path: Path, label: str, workspace: Workspace) -> list[ArrayTable]:
    """A table for each topic. Further instances of a topic are `topic_1`, `topic_2` and so on."""
    pyulog = import_extra("pyulog", "ulog")
    with damaged_as(label, "a ULog file"), path.open("rb") as file, redirect_stdout(io.StringIO()):  # it prints
        log = pyulog.ULog(file)
    tables = [_topic(data, label, workspace) for data in log.data_list]
    for table in tables if log.file_corruption else ():
        table.notes.append(f"{label}: parts of the file are damaged, and were skipped.")
    return tables


def _topic(data: Any, label: str, workspace: Workspace) -> ArrayTable:
    fields = ["timestamp", *(name for name in data.data if name != "timestamp" and "_padding" not in name)]
    microseconds = data.data["timestamp"]
    return topic_table(
        label,
        workspace,
        topic=f"{data.name}_{data.multi_id}" if data.multi_id else data.name,
        fields=fields,
        load=lambda index, count: data.data[fields[index]][:count] if index else microseconds[:count] / 1e6,
        rows=len(microseconds),
    )
