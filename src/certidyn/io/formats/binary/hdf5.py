"""The channels of an HDF5 file."""

import functools
import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import import_extra
from certidyn.io.formats.channel import Channel, Stored, channels_of, dotted, even_times
from certidyn.io.formats.compressed import check_expansion
from certidyn.io.formats.table import check_size

_TIMES = ("time", "t", "timestamp", "timestamps")
_RATES = ("fs", "sample_rate", "sampling_rate", "sampling_frequency")
_STEPS = ("dt", "ts", "sample_time", "sampling_time")


def open_hdf5(path: Path, label: str, stack: ExitStack) -> Iterator[Channel]:
    """Each group is timed by its own dataset of times, or by a rate or step that it or a group above it states."""
    h5py = import_extra("h5py", "hdf5")

    def walk(item: Any, group: str, step: float | None) -> Iterator[Channel]:
        members = members_of(item)
        datasets = {name: one for name, one in members.items() if isinstance(one, h5py.Dataset)}
        step = _step({**item.attrs, **{name: one[()] for name, one in datasets.items() if one.size == 1}}) or step
        arrays = {name: array for name, one in datasets.items() if (array := stored(one, label)) and array.shape}
        shared_times = functools.cache(even_times)

        def own(name: str, times: Channel | None) -> list[Channel]:
            rows = arrays[name].shape[0]
            if times is None or times.rows != rows:
                times = shared_times(rows, step, group=group) if step else None
            unit = attribute(datasets[name], "units") or attribute(datasets[name], "unit")
            return channels_of(name, arrays[name], unit=unit, times=times, group=group)

        # A capital T is a temperature.
        time = next((name for name in arrays if name.lower() in _TIMES and name != "T"), None)
        stamps = own(time, None) if time else []
        for name, one in members.items():
            if name in arrays:
                yield from stamps if name == time else own(name, stamps[0] if len(stamps) == 1 else None)
            elif name not in datasets:
                yield from walk(one, dotted(group, name), step)

    return walk(stack.enter_context(h5py.File(path, "r")), "", None)


def members_of(group: Any) -> dict[str, Any]:
    """What a group holds itself. Links, which may lead in a circle or into other files, are not followed."""
    import h5py

    members = {name: group[name] for name in group if isinstance(group.get(name, getlink=True), h5py.HardLink)}
    return {name: one for name, one in members.items() if isinstance(one, h5py.Group | h5py.Dataset)}


def stored(dataset: Any, label: str, *, transposed: bool = False) -> Stored | None:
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
        array = (dataset[rows].T if transposed else dataset[rows]).reshape(count, *shape[1:])
        return array["real"] + 1j * array["imag"] if is_complex else array

    dtype = np.dtype(complex if is_complex else str if dataset.dtype == object else dataset.dtype)
    return Stored(shape, dtype, load)


def attribute(item: Any, name: str) -> str:
    value = item.attrs.get(name, "")
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _step(stated: Mapping[str, Any]) -> float | None:
    for name, value in stated.items():
        number = np.ravel(value)
        is_positive = number.size == 1 and number.dtype.kind in "iuf" and 0 < number[0] < math.inf
        if is_positive and name.lower() in _RATES + _STEPS:
            return 1 / float(number[0]) if name.lower() in _RATES else float(number[0])
    return None
