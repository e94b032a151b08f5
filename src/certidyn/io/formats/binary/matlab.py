"""The channels of a MAT file."""

import struct
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from certidyn.data.errors import import_extra
from certidyn.io.formats.binary.hdf5 import attribute, members_of, stored
from certidyn.io.formats.channel import Channel, channels_of, dotted
from certidyn.io.formats.compressed import check_expansion, check_loadable

_HEADER = 128  # bytes
_COMPRESSED = 15  # the type of a variable that is stored through zlib
_OBJECT = Channel(
    "",
    0,
    np.empty,
    note="holds a MATLAB object, such as an iddata, a timeseries or a table, which only MATLAB can read. Save plain "
    "real arrays, as in: y = data.y; u = data.u; save('log.mat', 'y', 'u').",
)


def open_mat(path: Path, label: str, stack: ExitStack) -> Iterator[Channel]:
    """A struct is a group, and a cell or struct array a set of trials."""
    from scipy.io import loadmat, matlab

    version = matlab.matfile_version(str(path))[0]
    if version == 2:
        return _struct(_load_hdf5(path, label, stack), "", None)
    size = _expanded_size(path) if version else path.stat().st_size
    check_expansion(label, path.stat().st_size, size)
    check_loadable(label, size)
    content = {
        name: _OBJECT if isinstance(value, matlab.MatlabOpaque) else value
        for name, value in loadmat(path, simplify_cells=True).items()
        if not name.startswith("__")
    }
    return _struct(content, "", None)


def _struct(members: Mapping[str, Any], group: str, trial: tuple[str, int] | None) -> Iterator[Channel]:
    times = None
    if signals := _simulink_signals(members):
        stamps = channels_of("time", members["time"], unit="s", group=group, trial=trial)
        yield from stamps
        members, times = signals, stamps[0] if len(stamps) == 1 else None
    for name, value in members.items():
        path = dotted(group, name)
        if value is _OBJECT:
            yield value
        elif isinstance(value, Mapping):
            yield from _struct(value, path, trial)
        elif not _is_trials(value):
            is_timed = times and getattr(value, "shape", ())[:1] == (times.rows,)
            yield from channels_of(name, value, times=times if is_timed else None, group=group, trial=trial)
        elif trial is None:
            for number, item in enumerate(value):
                yield from _struct(item if isinstance(item, Mapping) else {path: item}, "", (path, number))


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


def _load_hdf5(path: Path, label: str, stack: ExitStack) -> Mapping[str, Any]:
    """The variables of version 7.3, in the form that SciPy gives those of older files."""
    h5py = import_extra("h5py", "hdf5")

    def is_references(item: Any) -> bool:
        return isinstance(item, h5py.Dataset) and h5py.check_ref_dtype(item.dtype) is not None

    def node(item: Any) -> Any:
        kind = attribute(item, "MATLAB_class")
        if "MATLAB_object_decode" in item.attrs:
            return _OBJECT
        if item.attrs.get("MATLAB_empty") or "MATLAB_sparse" in item.attrs:
            return None
        if isinstance(item, h5py.Group):
            members = {name: one for name, one in members_of(item).items() if not name.startswith("#")}
            # An array of structs holds one reference per element in each field, and unlike a cell, no class.
            if members and all(is_references(one) and "MATLAB_class" not in one.attrs for one in members.values()):
                columns = [node(one) for one in members.values()]
                return [dict(zip(members, fields, strict=True)) for fields in zip(*columns, strict=True)]
            return {name: node(one) for name, one in members.items()}
        if is_references(item):
            cells = [node(item.file[reference]) for reference in item[()].ravel()]
            return np.array(cells, dtype=object) if all(isinstance(cell, str) for cell in cells) else cells
        if kind == "char":
            return item[()].astype("<u2").tobytes().decode("utf-16-le", errors="replace")
        return stored(item, label, transposed=True)

    return node(stack.enter_context(h5py.File(path, "r")))


def _expanded_size(path: Path) -> int:
    """The bytes of all variables once they are unpacked, which the first eight bytes of each state."""
    total = 0
    with path.open("rb") as file:
        order = "<II" if file.read(_HEADER).endswith(b"IM") else ">II"
        while len(tag := file.read(8)) == 8:
            kind, size = struct.unpack(order, tag)
            end = file.tell() + size
            if kind == _COMPRESSED:
                size = struct.unpack(order, zlib.decompressobj().decompress(file.read(1024), 8))[1]
            total += size
            file.seek(end)
    return total
