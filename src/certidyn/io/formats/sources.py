"""Turn what the user names as a source into open logs: whole, or as a series of pieces."""

import glob
import os
import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from certidyn.data.errors import InputError, unknown_name
from certidyn.io.formats.arrays import count_from_earliest, log_of
from certidyn.io.formats.binary.hdf5 import open_hdf5
from certidyn.io.formats.binary.lvm import open_lvm
from certidyn.io.formats.binary.matlab import open_mat
from certidyn.io.formats.binary.mdf import open_mdf
from certidyn.io.formats.binary.numpy_files import open_numpy
from certidyn.io.formats.binary.ros import open_ros
from certidyn.io.formats.binary.tdms import open_tdms
from certidyn.io.formats.binary.uff import open_uff
from certidyn.io.formats.binary.ulog import open_ulog
from certidyn.io.formats.channel import CUT_SHORT
from certidyn.io.formats.columnar import open_json, open_parquet, parquet_pieces
from certidyn.io.formats.compressed import blocks, check_loadable, inner_name, is_compressed
from certidyn.io.formats.documents import is_document, open_document, without_cut_line
from certidyn.io.formats.excel import open_workbook
from certidyn.io.formats.failures import reading
from certidyn.io.formats.frames import open_frame
from certidyn.io.formats.options import FileOptions
from certidyn.io.formats.recognition import format_of
from certidyn.io.formats.table import Log
from certidyn.io.formats.tags import with_tags
from certidyn.io.formats.text import count_lines, open_text, text_pieces
from certidyn.io.formats.trials import trials_of
from certidyn.io.formats.workspace import Workspace

_VARIABLES = {"mat": open_mat, "numpy": open_numpy, "hdf5": open_hdf5, "json": open_document}  # these may hold trials
_ADAPTERS = _VARIABLES | {"ulog": open_ulog, "mdf": open_mdf, "tdms": open_tdms, "uff": open_uff}


@contextmanager
def open_logs(source: Any, options: FileOptions, wanted: Sequence[str] | None = None) -> Iterator[list[Log]]:
    """The logs of a source, open for as long as the context lasts.

    The `wanted` names of channels, measured ones first, decide between the ways in which a file can be read. Without
    them, all that it holds is offered.
    """
    items = source_items(source)
    labels = labels_of(items)
    with Workspace() as workspace:
        logs = []
        for item, label in zip(items, labels, strict=True):
            with reading(label):
                if isinstance(item, Path):
                    logs += _open_file(item, label, options, workspace, wanted)
                else:
                    logs.append(log_of(open_frame(item, label), label, workspace))
        if options.join:
            logs = [Log(" + ".join(log.label for log in logs), [table for log in logs for table in log.tables])]
            count_from_earliest(logs[0].tables)
        for number, log in enumerate(logs):
            with reading(log.label):
                logs[number] = with_tags(log, options.tags, wanted)
        yield logs


def log_pieces(
    path: Path, label: str, options: FileOptions, wanted: Sequence[str], rows: int
) -> Generator[Log, None, None]:
    """The pieces of about so many `rows` that make up a divisible file. Each lasts until the next is asked for."""
    with Workspace() as workspace:
        if format_of(path, label, options.encoding) == "parquet":
            tables = parquet_pieces(path, label, workspace, rows)
        else:
            tables = text_pieces(path, label, options, workspace, rows)
        for table in tables:
            yield with_tags(Log(label, [table]), options.tags, wanted, is_whole=False)


def count_rows(path: Path, label: str, options: FileOptions) -> int:
    """About how many rows a divisible file has, found without looking at their values."""
    with reading(label), Workspace() as workspace:
        if format_of(path, label, options.encoding) == "parquet":
            return open_parquet(path, label, workspace).estimated_rows
        return count_lines(path, label, options, workspace)


def is_divisible(path: Path, encoding: str) -> bool:
    """Whether a file can be read a piece at a time."""
    with reading(path.name):
        return format_of(path, path.name, encoding) in (("text",) if is_compressed(path) else ("text", "parquet"))


def source_items(source: Any) -> list[Any]:
    """The files and data frames of a source."""
    given = list(source) if isinstance(source, list | tuple | Iterator) else [source]
    if not given:
        raise InputError("The list of logs is empty; give at least one file or data frame.")
    return [found for item in given for found in (_find_paths(item) if isinstance(item, str | os.PathLike) else [item])]


def labels_of(items: Sequence[Any]) -> list[str]:
    """What messages call each item: a file by its name alone, unless that is shared."""
    names = [item.name for item in items if isinstance(item, Path)]
    are_distinct = len(set(names)) == len(names)
    frames = ["The data frame"] if len(items) == 1 else [f"Data frame {number}" for number in range(len(items))]
    return [
        (item.name if are_distinct else str(item)) if isinstance(item, Path) else frame
        for item, frame in zip(items, frames, strict=True)
    ]


def _find_paths(item: Any) -> list[Path]:
    """A file, the folder of a ROS 2 bag, or the files that match a pattern, with run2 before run10."""
    path = Path(os.path.expanduser(item))
    if os.path.isfile(path) or os.path.isfile(path / "metadata.yaml"):
        return [path]
    if os.path.isdir(path):
        raise InputError(f"{path} is a folder. Name its files, or give a pattern such as '{path / '*.csv'}'.")
    if os.path.exists(path):
        raise InputError(f"{path} is a pipe or a device; a regular file is needed. Save the log first.")
    matches = [match for match in glob.glob(str(path), recursive=True) if os.path.isfile(match)]
    if matches:
        return [Path(m) for m in sorted(matches, key=lambda m: re.sub(r"\d+", lambda d: d[0].zfill(20), m))]
    nearby = sorted(other.name for other in path.parent.glob("*")) if os.path.isdir(path.parent) else []
    if nearby:
        raise unknown_name(f"file in {path.parent.absolute()} that matches", path.name, nearby)
    raise InputError(f"There is no file that matches {str(item)[:200]!r}. Check the path.")


def _open_file(
    path: Path, label: str, options: FileOptions, workspace: Workspace, wanted: Sequence[str] | None
) -> list[Log]:
    kind = format_of(path, label, options.encoding)
    if kind == "text":
        return [Log(label, [open_text(path, label, options, workspace)])]
    if is_compressed(path):
        path = _unpacked(path, label, workspace)
    if kind == "workbook":
        return [Log(label, [open_workbook(path, label, options, workspace)])]
    if kind == "parquet":
        return [Log(label, [open_parquet(path, label, workspace)])]
    whole = without_cut_line(path, workspace) if kind == "json" else None
    if kind == "json" and not is_document(whole or path):
        logs = [Log(label, [open_json(whole or path, label, workspace, wanted)])]
    else:
        logs = _open_channels(kind, whole or path, label, options, workspace, wanted)
    for table in logs[0].tables if whole else ():
        table.notes.append(f"{label}: {CUT_SHORT}")
    return logs


def _open_channels(
    kind: str, path: Path, label: str, options: FileOptions, workspace: Workspace, wanted: Sequence[str] | None
) -> list[Log]:
    with reading(label, is_library=True):
        if kind == "ros":
            channels = open_ros(path, label, workspace, wanted)
        elif kind == "lvm":
            channels = list(open_lvm(path, label, options.encoding))
        else:
            channels = list(_ADAPTERS[kind](path, label, workspace))
    if kind in _VARIABLES:
        return trials_of(channels, label, workspace, options.variable, wanted, has_groups=kind == "hdf5")
    if not channels:
        raise InputError(f"{label} holds no channel with readings. Check that the recording was started.")
    return [log_of(channels, label, workspace)]


def _unpacked(path: Path, label: str, workspace: Workspace) -> Path:
    copy = workspace.new_file().with_suffix(Path(inner_name(path, label)).suffix.lower())
    with copy.open("wb") as file:
        for block in blocks(path, label):
            file.write(block)
            check_loadable(label, file.tell())
    return copy
