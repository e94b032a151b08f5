"""The runs of a periodic test whose arrays have axes for periods and realisations."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from certidyn.data.arrays import Array, as_floats
from certidyn.data.errors import InputError
from certidyn.data.trajectory import Trajectory

AXES = ("realisations", "periods", "rows", "channels")


def periodic_runs(
    *, outputs: ArrayLike, inputs: ArrayLike, axes: str | Sequence[str], **options: Any
) -> list[Trajectory]:
    """A run for each realisation, with its periods end to end. `options`, such as `dt`, are those of `Trajectory`.

    `axes` names the axes of both arrays in their order, from "rows", "channels", "periods" and "realisations".
    """
    names = axes.replace(",", " ").split() if isinstance(axes, str) else list(axes)
    if "rows" not in names or len(set(names) & set(AXES)) < len(names):
        raise InputError(f"axes is {axes!r}; it must name 'rows', and may name each other of {AXES} once.")
    measured, driving = _arranged(outputs, "outputs", names), _arranged(inputs, "inputs", names)
    if measured.shape[:3] != driving.shape[:3]:
        raise InputError(
            f"outputs has {measured.shape[:3]} realisations, periods and rows, and inputs has {driving.shape[:3]}. "
            "They must be the same."
        )
    pairs = zip(measured, driving, strict=True)
    return [Trajectory(outputs=np.vstack(own), inputs=np.vstack(drive), **options) for own, drive in pairs]


def _arranged(value: ArrayLike, name: str, names: list[str]) -> Array:
    array = as_floats(value, name)
    if array.ndim != len(names) or not array.size:
        raise InputError(f"{name} has shape {array.shape}; it needs a filled axis for each of {names}.")
    every = [*names, *(axis for axis in AXES if axis not in names)]
    return array.reshape(*array.shape, *[1] * (len(AXES) - array.ndim)).transpose([every.index(axis) for axis in AXES])
