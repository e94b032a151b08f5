"""A measured frequency response."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from certidyn.data.arrays import Array, as_floats, as_positive, assign
from certidyn.data.errors import InputError
from certidyn.data.notes import Note
from certidyn.data.trajectory import LARGEST_VALUE, Channels, Trajectory

FEWEST_FREQUENCIES = 5
SAMPLES_PER_CYCLE = 100  # of the highest frequency, at which holding an input costs under 2 degrees of phase


@dataclass(frozen=True, eq=False, init=False, repr=False)
class FrequencyData:
    """The complex `response`, (lines,) or (lines, outputs, inputs), at `frequencies` in cycles per unit of time.

    `variance` is the mean of |error|^2 for each value. A fit takes it as the least that the errors have, and finds the
    rest from the data. With `dt`, the response is that of a sampled plant whose inputs are held for so long. Without,
    it is that of a plant in continuous time.

    The lines are sorted by frequency. Those at frequency 0, with a missing value or with zeros alone, as an analyser
    writes beyond its range, are left out, as the `notes` say.
    """

    frequencies: Array
    response: Array
    variance: Array | None
    dt: float | None
    names: tuple[str, ...]
    input_names: tuple[str, ...]
    time_unit: str
    notes: tuple[str, ...]

    def __init__(
        self,
        frequencies: ArrayLike,
        response: ArrayLike,
        variance: ArrayLike | None = None,
        *,
        dt: float | None = None,
        names: Sequence[str] | None = None,
        input_names: Sequence[str] | None = None,
        time_unit: str = "",
        notes: Iterable[str] = (),
    ) -> None:
        points, values = as_floats(frequencies, "frequencies"), _as_response(response)
        points = points[:, 0] if points.shape[1:] == (1,) else points
        if points.ndim != 1 or not (np.isfinite(points) & (points >= 0)).all():
            raise InputError("frequencies must be one list of finite numbers from 0 up, in cycles per unit of time.")
        if len(values) != len(points):
            raise InputError(
                f"response has shape {values.shape}, and there are {len(points)} frequencies. It must be (lines,) or "
                "(lines, outputs, inputs), with a line for each frequency."
            )
        dt = None if dt is None else as_positive(dt, "dt")
        if dt is not None and points.max(initial=0) * dt > 0.5 + 1e-9:
            raise InputError(
                f"The frequencies reach {points.max():g}, and a plant sampled every {dt:g} has none above "
                f"{0.5 / dt:g}. Give them in cycles per unit of time, not in radians."
            )
        shape = (len(values), *values.shape[1:], 1, 1)[:3]
        spread = None if variance is None else _as_variance(variance, values.shape).reshape(shape)
        values = values.reshape(shape)
        is_known = np.isfinite(values if spread is None else values + spread).all(axis=(1, 2)) & values.any(axis=(1, 2))
        kept = np.flatnonzero(is_known & (points > 0))
        kept = kept[np.argsort(points[kept], kind="stable")]
        if (count := len(np.unique(points[kept]))) < FEWEST_FREQUENCIES:
            raise InputError(
                f"The response is known at {count} frequencies above 0; a fit needs at least {FEWEST_FREQUENCIES}."
            )
        if len(kept) < len(points):
            text = f"{len(points) - len(kept)} line(s) at frequency 0, missing or all zero were left out."
            notes = (*notes, Note("missing values", text))
        named = Trajectory(
            outputs=np.zeros((1, shape[1])), inputs=np.zeros((1, shape[2])), names=names, input_names=input_names
        )
        assign(self, frequencies=points[kept], response=values[kept], variance=None if spread is None else spread[kept])
        assign(self, dt=dt, names=named.names, input_names=named.input_names, time_unit=time_unit, notes=tuple(notes))

    @classmethod
    def from_model(cls, model: Any) -> "FrequencyData":
        """From python-control's `frd`, whose frequencies are in radians per second."""
        if not hasattr(model, "omega") or not hasattr(model, "frdata"):
            raise InputError(f"Got {type(model).__name__}; python-control's FrequencyResponseData is needed.")
        return cls(
            np.asarray(model.omega) / (2 * np.pi),
            np.moveaxis(model.frdata, -1, 0),
            dt=1.0 if model.dt is True else model.dt or None,
            names=model.output_labels,
            input_names=model.input_labels,
            time_unit="" if model.dt is True else "s",
        )

    def __len__(self) -> int:
        return len(self.frequencies)

    def __repr__(self) -> str:
        ends = f"{self.frequencies[0]:g} to {self.frequencies[-1]:g}"
        return f"FrequencyData({len(self)} lines from {ends}, outputs={self.names}, inputs={self.input_names})"

    def __getitem__(self, lines: slice | Array) -> "FrequencyData":
        """The response on some of its lines."""
        variance = None if self.variance is None else self.variance[lines]
        return replace(self, frequencies=self.frequencies[lines], response=self.response[lines], variance=variance)

    @property
    def transposed(self) -> "FrequencyData":
        """With inputs and outputs swapped, which by reciprocity leaves a structure's modes as they are."""
        response, variance = (
            self.response.swapaxes(1, 2),
            None if self.variance is None else self.variance.swapaxes(1, 2),
        )
        return replace(self, response=response, variance=variance, names=self.input_names, input_names=self.names)

    @property
    def channels(self) -> Channels:
        """A model of a response in continuous time is sampled at a round rate far above its frequencies."""
        longest = 1 / (SAMPLES_PER_CYCLE * self.frequencies[-1])
        decade = 10.0 ** math.floor(math.log10(longest))
        dt = self.dt or max(step * decade for step in (0.5, 1, 2, 5) if step * decade <= longest)
        return Channels(self.names, self.input_names, False, dt, self.time_unit)


def _as_response(response: ArrayLike) -> Array:
    values = np.asarray(response)
    if values.dtype.kind != "c" or not 1 <= values.ndim <= 3 or not values.size:
        raise InputError(
            f"response has type {values.dtype} and shape {values.shape}. It must be complex, and (lines,) or (lines, "
            "outputs, inputs). From a gain and a phase in radians, give gain * numpy.exp(1j * phase)."
        )
    if not 1 / LARGEST_VALUE < np.abs(values[np.isfinite(values)]).max(initial=0) < LARGEST_VALUE:
        raise InputError("response is zero, missing or vast at every frequency. Check the columns and their units.")
    return values.astype(complex)


def _as_variance(variance: ArrayLike, shape: tuple[int, ...]) -> Array:
    values = as_floats(variance, "variance")
    if values.shape not in ((), shape[:1], shape) or (values < 0).any():
        raise InputError(
            f"variance has shape {values.shape}. It must hold numbers from 0 up: one for all, one for each line, or "
            f"the response's shape {shape}."
        )
    return np.broadcast_to(values.T, shape[::-1]).T
