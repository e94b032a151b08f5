"""Load the variables of a MAT file."""

import struct
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from certidyn.io.formats.compressed import check_expansion, check_loadable
from certidyn.io.formats.recorders.hdf5 import load_mat_73
from certidyn.io.formats.recorders.topic import damaged_as
from certidyn.io.formats.variables import MatlabObject, Timed
from certidyn.io.formats.workspace import Workspace

_HEADER = 128  # bytes
_COMPRESSED = 15  # the type of a variable that is stored through zlib


def load_mat(path: Path, label: str, workspace: Workspace) -> Mapping[str, Any]:
    """Structs as dictionaries, and cell or struct arrays as lists."""
    from scipy.io import loadmat, matlab

    with damaged_as(label, "a MAT file"):
        version = matlab.matfile_version(str(path))[0]
        if version == 2:
            return _with_signals(load_mat_73(path, label, workspace))
        size = _expanded_size(path) if version else path.stat().st_size
        check_expansion(label, path.stat().st_size, size)
        check_loadable(label, size)
        content = loadmat(path, simplify_cells=True)
    return {
        name: MatlabObject() if isinstance(value, matlab.MatlabOpaque) else _with_signals(value)
        for name, value in content.items()
        if not name.startswith("__")
    }


def _with_signals(value: Any) -> Any:
    """A variable in which each Simulink structure with time is timed, and has its signals under their labels too."""
    if not isinstance(value, Mapping):
        return value
    signals = value.get("signals")
    listed: list[Any] = signals if isinstance(signals, list) else [signals]
    if "time" not in value or not all(isinstance(signal, Mapping) and "values" in signal for signal in listed):
        return {name: _with_signals(member) for name, member in value.items()}
    members = {"time": value["time"]}
    for number, signal in enumerate(listed):
        members["signals.values" if len(listed) == 1 else f"signals[{number}].values"] = signal["values"]
    for signal in listed:
        if isinstance(signal.get("label"), str) and signal["label"]:
            members.setdefault(signal["label"], signal["values"])
    return Timed(members, "time", None, "s")


def _expanded_size(path: Path) -> int:
    """The bytes of all variables once they are unpacked, which the first eight bytes of each state."""
    total = 0
    with path.open("rb") as file:
        order = "<II" if file.read(_HEADER).endswith(b"IM") else ">II"
        while len(tag := file.read(8)) == 8:
            kind, stored = struct.unpack(order, tag)
            end = file.tell() + stored
            if kind == _COMPRESSED:
                stored = struct.unpack(order, zlib.decompressobj().decompress(file.read(1024), 8))[1]
            total += stored
            file.seek(end)
    return total
