"""Open an HDF5 file, or a MAT file of version 7.3, which is one, as variables."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import import_extra
from certidyn.io.formats.compressed import check_expansion
from certidyn.io.formats.recorders.topic import damaged_as
from certidyn.io.formats.table import check_size
from certidyn.io.formats.variables import MatlabObject, Stored, Timed
from certidyn.io.formats.workspace import Workspace

_TIMES = ("time", "t", "timestamp", "timestamps")
_RATES = ("fs", "sample_rate", "sampling_rate", "sampling_frequency")
_STEPS = ("dt", "ts", "sample_time", "sampling_time")


def load_hdf5(path: Path, label: str, workspace: Workspace) -> Mapping[str, Any]:
    """The groups as dictionaries. Each is timed by its own dataset of times, or by a rate or step that it states."""
    h5py = import_extra("h5py", "hdf5")

    def node(item: Any, step: float | None) -> Any:
        if isinstance(item, h5py.Dataset):
            return _stored(item, label, transposed=False)
        members = _members(item)
        scalars = {name: one[()] for name, one in members.items() if isinstance(one, h5py.Dataset) and one.size == 1}
        step = _step({**item.attrs, **scalars}) or step
        # A capital T is a temperature.
        time = next((name for name in members if name.lower() in _TIMES and name != "T"), None)
        return Timed({name: node(one, step) for name, one in members.items() if name not in scalars}, time, step)

    with damaged_as(label, "an HDF5 file"):
        return node(workspace.enter_context(h5py.File(path, "r")), None)


def load_mat_73(path: Path, label: str, workspace: Workspace) -> Mapping[str, Any]:
    """The variables in the form that SciPy gives those of older MAT files."""
    h5py = import_extra("h5py", "hdf5")

    def is_references(item: Any) -> bool:
        return isinstance(item, h5py.Dataset) and h5py.check_ref_dtype(item.dtype) is not None

    def node(item: Any) -> Any:
        kind = _attribute(item, "MATLAB_class")
        if "MATLAB_object_decode" in item.attrs:
            return MatlabObject()
        if item.attrs.get("MATLAB_empty") or "MATLAB_sparse" in item.attrs:
            return None
        if isinstance(item, h5py.Group):
            members = {name: one for name, one in _members(item).items() if not name.startswith("#")}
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
        return _stored(item, label, transposed=True)

    with damaged_as(label, "a MAT file"):
        return node(workspace.enter_context(h5py.File(path, "r")))


def _members(group: Any) -> dict[str, Any]:
    """What a group holds itself. Links, which may lead in a circle or into other files, are not followed."""
    import h5py

    members = {name: group[name] for name in group if isinstance(group.get(name, getlink=True), h5py.HardLink)}
    return {name: one for name, one in members.items() if isinstance(one, h5py.Group | h5py.Dataset)}


def _stored(dataset: Any, label: str, *, transposed: bool) -> Stored | None:
    """A dataset, to be loaded when it is chosen. A single row or column is a vector."""
    if not dataset.shape or dataset.external or dataset.is_virtual:
        return None
    shape = tuple(size for size in (dataset.shape[::-1] if transposed else dataset.shape) if size != 1)
    is_complex = dataset.dtype.names == ("real", "imag")

    def load(count: int) -> Array:
        long_axes = [axis for axis, size in enumerate(dataset.shape) if size != 1]
        rows = (slice(None),) * long_axes[-1 if transposed else 0] + (slice(count),)
        check_expansion(label, dataset.id.get_storage_size(), dataset.nbytes // shape[0] * count)
        check_size(label, count, math.prod(shape[1:]))
        with damaged_as(label, "an HDF5 file"):
            array = (dataset[rows].T if transposed else dataset[rows]).reshape(count, *shape[1:])
        return array["real"] + 1j * array["imag"] if is_complex else array

    dtype = np.dtype(complex if is_complex else str if dataset.dtype == object else dataset.dtype)
    return Stored(shape, dtype, load, _attribute(dataset, "units") or _attribute(dataset, "unit"))


def _attribute(item: Any, name: str) -> str:
    value = item.attrs.get(name, "")
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _step(stated: Mapping[str, Any]) -> float | None:
    for name, value in stated.items():
        number = np.ravel(value)
        is_positive = number.size == 1 and number.dtype.kind in "iuf" and 0 < number[0] < math.inf
        if is_positive and name.lower() in _RATES + _STEPS:
            return 1 / float(number[0]) if name.lower() in _RATES else float(number[0])
    return None
