"""The channels of a MAT file."""

import struct
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from certidyn.data.errors import import_extra
from certidyn.io.formats.binary.hdf5 import members_of, stored
from certidyn.io.formats.channel import Channel, unreadable
from certidyn.io.formats.compressed import check_expansion, check_loadable
from certidyn.io.formats.rates import as_text
from certidyn.io.formats.variables import channels_in

_HEADER = 128  # bytes
_COMPRESSED = 15  # the type of a variable that is stored through zlib
_OBJECT = unreadable(
    "holds a MATLAB object, such as an iddata, a timeseries or a table, which only MATLAB can read. Save plain "
    "real arrays, as in: y = data.y; u = data.u; save('log.mat', 'y', 'u')."
)


def open_mat(path: Path, label: str, stack: ExitStack) -> Iterator[Channel]:
    from scipy.io import loadmat, matlab

    version = matlab.matfile_version(str(path))[0]
    if version == 2:
        return channels_in(_load_hdf5(path, label, stack))
    size = _expanded_size(path) if version else path.stat().st_size
    check_expansion(label, path.stat().st_size, size)
    check_loadable(label, size)
    content = {
        name: _OBJECT if isinstance(value, matlab.MatlabOpaque) else value
        for name, value in loadmat(path, simplify_cells=True).items()
        if not name.startswith("__")
    }
    return channels_in(content)


def _load_hdf5(path: Path, label: str, stack: ExitStack) -> Mapping[str, Any]:
    """The variables of version 7.3, in the form that SciPy gives those of older files."""
    h5py = import_extra("h5py", "hdf5")

    def is_references(item: Any) -> bool:
        return isinstance(item, h5py.Dataset) and h5py.check_ref_dtype(item.dtype) is not None

    def node(item: Any) -> Any:
        kind = as_text(item.attrs.get("MATLAB_class"))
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
        return as_text(item[()]) if item.size == 1 else stored(item, label, transposed=True)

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
