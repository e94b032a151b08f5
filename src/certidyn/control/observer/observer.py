"""`observer`: a fit that runs beside its plant."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from certidyn.control.observer.estimate import Estimate, Legend
from certidyn.control.observer.linear import LinearModel
from certidyn.control.observer.model import Model
from certidyn.control.observer.nonlinear import NonlinearModel
from certidyn.control.observer.variants import GAIN
from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.data.gaps import latest
from certidyn.data.trajectory import LARGEST_VALUE, Channels, Trajectory
from certidyn.estimation.results.result import Result
from certidyn.estimation.results.sections import Printed, Section, listed
from certidyn.estimation.results.text import number
from certidyn.systems.linear_system import LinearSystem

MOST_VALUES = 200_000_000  # in the estimates of one run


def observer(result: Result, *, track: str | Iterable[str] = ()) -> "Observer":
    """A Kalman filter on a fit, which gives the outputs and the state in each row, whichever readings there are.

    The intervals allow for the noise, for the fit's own uncertainty, and for loads that its log never showed. The
    parameters in `track` may drift, and are followed: "gain", or any that the fit names. How fast those and the loads
    drift is weighed in each row, by the likelihood of the readings.
    """
    if not isinstance(result, Result):
        raise InputError(f"Got {type(result).__name__}; an observer needs a fit. Give what fit or load returns.")
    result.require_log("An observer")
    names = [track] if isinstance(track, str) or not isinstance(track, Iterable) else track
    return Observer(result, tuple(dict.fromkeys(map(str, names))))


@dataclass(frozen=True, eq=False)
class Memory:
    """Where a running observer stands: the arrays of its bank and its model, and the `position` of a faulty valve."""

    filters: Array
    weights: Array
    excess: Array
    history: Array
    modes: Array
    position: Array


@dataclass(eq=False, init=False, repr=False)
class Observer(Printed):
    """What `observer` returns. `step` takes the plant's rows one at a time, every `dt`, and `run` takes a log."""

    result: Result
    track: tuple[str, ...]
    memory: Memory | None
    needs_readings = False  # in a log that is read like its own

    def __init__(self, result: Result, track: tuple[str, ...], memory: Memory | None = None) -> None:
        self.result, self.track = replace(result, source=result.assessment), track
        is_linear = isinstance(result.system, LinearSystem)
        self.model: Model = (LinearModel if is_linear else NonlinearModel)(self.result, track)
        self.legend = _legend(self.model)
        self._row = np.empty((1, len(self.channels.measured) + len(self.channels.inputs)))
        self._readings, self._inputs = np.split(self._row[0], [len(self.channels.measured)])
        self._position = np.full(1, np.nan)
        self._fresh = Memory(*(array.copy() for array in self._arrays))
        self._is_plain = is_linear and result.actuator is None and not self.model.variants.names  # the kernel does all
        self._has_begun = False
        if memory is not None:
            self._recall(memory)
            self._has_begun = True

    def __repr__(self) -> str:
        return f"Observer({self.result.structure.describe()}, track={list(self.track)})"

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is built afresh, since its parts share arrays."""
        return Observer, (self.result, self.track, self.memory)

    def sections(self) -> list[Section]:
        period = f"{number(self.dt)} {self.channels.time_unit}".strip()
        lead = f"of a {self.result.structure.describe()}, with a step every {period}."
        notes = [f"It tracks {', '.join(self.track)}."] if self.track else []
        if math.isinf(self.model.bank.quantile):
            notes.append("The fit has no bound on its error, so the intervals are unbounded.")
        return [Section("observer", "Observer", lead=lead), *listed("notes", "Notes", notes)]

    @property
    def channels(self) -> Channels:
        return self.result.channels

    @property
    def decimation(self) -> int:
        return self.result.decimation

    @property
    def dt(self) -> float:
        """The time between calls of `step`."""
        return float(self.result.system.dt)

    @property  # type: ignore[no-redef]
    def memory(self) -> Memory | None:
        """All that is needed to carry on. `save` writes it, and `load` gives an observer that carries on."""
        return Memory(*(array.copy() for array in self._arrays)) if self._has_begun else None

    def reset(self) -> None:
        """Forget the past."""
        self._recall(self._fresh)
        self._has_begun = False

    def step(self, readings: ArrayLike | None, inputs: ArrayLike | None = None, mode: Any = None) -> Estimate:
        """Take the present `readings`, with NaN where there is none, and the `inputs` that hold from now on.

        Measured disturbances are the last inputs. An input that is NaN keeps its last value. `mode` is that of a
        model with modes, if it is known.
        """
        try:
            if len(self._readings) > 1 or len(self._inputs) != 1 or inputs is None:  # NumPy would fill up the row
                self._check_counts(readings, inputs)
            self._readings[:], self._inputs[:] = readings, inputs
        except (TypeError, ValueError):
            raise InputError(
                f"Got {readings!r} as the readings and {inputs!r} as the inputs. step needs a number or NaN for each "
                f"of {self.channels.measured}, and for each of {self.channels.inputs}."
            ) from None
        return Estimate(self._follow(self._row, None if mode is None else np.array([mode])), self.legend)

    def run(self, log: Trajectory) -> Estimate:
        """Step through a log from where the observer stands. Each part of the estimate has a row for each step.

        If the model was fitted to the means of blocks of rows, so is the log taken.
        """
        log = self.result.compatible(log)
        if len(log) * len(self.model.bank.shown) > MOST_VALUES:
            raise InputError(f"The estimates of {len(log):,} rows exceed {MOST_VALUES:,} values. Run the log in parts.")
        if not self.result.is_at_model_rate(log):
            log = log.decimate(self.result.decimation)
        modes = log.modes if self.result.system.modes else None
        if modes is not None and len(modes) < len(log):
            modes = np.append(modes, modes[-1:])
        return Estimate(self._follow(np.hstack([log.measured, log.drive]), modes), self.legend, log.time)

    def _follow(self, rows: Array, modes: Array | None) -> Array:
        if modes is not None and not self.result.system.modes:
            raise InputError(f"Got the mode {modes[0]}, and this model has none. Write step(readings, inputs).")
        if not (self._has_begun and self._is_plain):
            self._prepare(rows)
        if not len(found := self.model.follow(rows, modes)):
            raise _too_large()
        return found

    def _prepare(self, rows: Array) -> None:
        """Put what the plant gets in place of a faulty actuator's commands, and begin if these rows are the first."""
        if (np.abs(rows) > LARGEST_VALUE).any():
            raise _too_large()
        if (actuator := self.result.actuator) is not None:
            column = len(self._readings) + actuator.index
            rows[:, column] = actuator.positions(np.append(self._position, rows[:, column]), self.dt)[1:]
            self._position[:] = latest(np.append(self._position, rows[:, column])[:, None])[-1]
        if not self._has_begun:
            self.model.begin(rows[0])
            self._has_begun = True

    def _check_counts(self, readings: Any, inputs: Any) -> None:
        given = 0 if inputs is None else np.size(inputs)
        if given != len(self._inputs) or (readings is not None and np.size(readings) != len(self._readings)):
            raise ValueError

    @property
    def _arrays(self) -> tuple[Array, ...]:
        model, bank = self.model, self.model.bank
        return bank.filters, bank.weights, bank.excess, model.history, model.modes.table, self._position

    def _recall(self, memory: Memory) -> None:
        for own, saved in zip(self._arrays, vars(memory).values(), strict=True):
            if own.shape != saved.shape:
                raise InputError(f"The memory has an array of shape {saved.shape}, where the model needs {own.shape}.")
            own[:] = saved


def _too_large() -> InputError:
    return InputError(f"Readings and inputs must stay below {LARGEST_VALUE:g} in size. Mark a bad one with NaN.")


def _legend(model: Model) -> Legend:
    channels, variants, confidence = model.result.channels, model.variants, model.result.certificate.confidence
    outputs, inputs = len(channels.measured), len(channels.inputs)
    end = 2 * outputs + len(model.places.plant)
    parameters = {name: np.array(place) for place, name in enumerate(variants.names, end)}
    if variants.has_gain:
        places = end + len(variants.names) + np.arange(outputs * inputs)
        parameters[GAIN] = places.reshape((outputs, inputs) if len(places) > 1 else ())
    # In innovation form, a state that the sensors read directly is their prediction, and the outputs are better.
    is_read = model.result.system.linear_parts and np.array_equal(model.local.C, np.eye(outputs))
    is_read = is_read and not (model.local.D.any() or model.local.output_offset.any())
    state = slice(outputs, 2 * outputs) if is_read else slice(2 * outputs, end)
    return Legend(channels, state, parameters, confidence)
