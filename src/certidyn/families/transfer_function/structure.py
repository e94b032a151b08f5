"""The structure for transfer functions with dead times."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from certidyn.data.arrays import Array, as_count, as_flag, as_floats, assign
from certidyn.data.errors import InputError, unknown_name
from certidyn.data.notes import Note
from certidyn.data.trajectory import Channels
from certidyn.families.transfer_function.choices import MOST_POLES, Choices, PathChoices
from certidyn.families.transfer_function.form import OutputForm, PathForm
from certidyn.families.transfer_function.naming import Units, form_values, output_names
from certidyn.families.transfer_function.systems import system_of
from certidyn.regression.layout import Layout
from certidyn.systems.disturbance import MOST_STATES, WHITE, DisturbanceForm
from certidyn.systems.parameters import Guesses, Parameter, as_parameters, parameter_layout, with_values
from certidyn.systems.sampled import SampledSystem
from certidyn.systems.structure import Structure

MOST_INPUTS, MOST_PATHS = 12, 200
FROM_REST = Note(
    "from rest",
    "If the log begins with its step or pulse, give the input from before it, as TransferFunction(input_before=...) or "
    "--input-before, to find the gain from rest.",
)
_STATES = range(1, MOST_STATES + 1)
NOISES = {
    "none": (WHITE,),
    "arma": tuple(DisturbanceForm(size, size) for size in _STATES),
    "drift": tuple(DisturbanceForm(size - sums, size, sums) for size in _STATES for sums in (1, 2) if sums <= size),
}


@dataclass(frozen=True, eq=False, init=False)
class TransferFunction(Structure):
    """y = offset + the sum over the inputs of G(s) u + a disturbance, for each output, with times in the log's unit.

    G(s) = gain N(s) e^(-delay s) / (s^integrator D(s)), where D has `poles` roots and N has `zeros`. As many zeros as
    poles and integrators give a direct term. The dead time `delay` need not be a whole number of samples. Each of these
    is one value, one for each input, or a matrix (outputs, inputs). `fit` chooses whatever is left as None.

    `noise` is the disturbance, for all outputs or for each: "none" for white sensor noise alone, "arma" for a
    stationary one, or "drift" for one that wanders.

    No guesses are needed. `parameters` may bound or fix some, as (guess, low, high), by the names that the result
    gives them. `at_rest` says whether each run starts in a steady state. That is the state on the run's first input,
    or on `input_before` for a log that begins with its step.
    """

    skips_readings = True

    poles: Array | int | None
    zeros: Array | int | None
    delay: Array | float | None
    integrator: Array | int | None
    noise: tuple[str, ...] | str | None
    parameters: tuple[Parameter, ...]
    offset: bool
    at_rest: bool | None
    input_before: Array | None
    iterations: int

    def __init__(
        self,
        poles: ArrayLike | None = None,
        zeros: ArrayLike | None = None,
        delay: ArrayLike | None = None,
        integrator: ArrayLike | None = None,
        noise: str | Sequence[str] | None = None,
        *,
        parameters: Guesses = (),
        offset: bool = True,
        at_rest: bool | None = None,
        input_before: ArrayLike | None = None,
        iterations: int = 200,
    ) -> None:
        before = None if input_before is None else as_floats(input_before, "input_before").ravel()
        if before is not None and (not np.isfinite(before).all() or at_rest is False):
            raise InputError("input_before must hold finite inputs, on which the plant was at rest before each run.")
        assign(
            self,
            poles=_per_pair(poles, "poles", MOST_POLES),
            zeros=_per_pair(zeros, "zeros", MOST_POLES),
            delay=_per_pair(delay, "delay"),
            integrator=_per_pair(integrator, "integrator", 2),
            noise=_noises(noise),
            parameters=as_parameters(parameters, "parameters"),
            offset=as_flag(offset, "offset"),
            at_rest=None if at_rest is None else as_flag(at_rest, "at_rest"),
            input_before=before,
            iterations=as_count(iterations, "iterations", 1),
        )

    @property
    def kept(self) -> tuple[str, ...]:
        return ("warmup",)

    @property
    def takes_band(self) -> bool:
        return True

    @property
    def is_rate_free(self) -> bool:
        return True

    def describe(self) -> str:
        counts = {"pole": self.poles, "zero": self.zeros, "integrator": self.integrator}
        shown = [_counted(count, name) for name, count in counts.items() if count is not None and np.any(count)]
        kinds = dict.fromkeys([self.noise] if isinstance(self.noise, str) else self.noise or ())
        shown += [{"none": "white noise", "arma": "coloured noise", "drift": "drift"}[kind] for kind in kinds]
        return "transfer function with dead time" + (f" ({', '.join(shown)})" if shown else "")

    def choices(self, channels: Channels, output: int, closed_loop: bool) -> Choices:
        """What is left open for one output."""
        poles, zeros, delays, sums = (
            self._row(name, channels, output) for name in ("poles", "zeros", "delay", "integrator")
        )
        paths = []
        for index, name in enumerate(channels.inputs):
            if None not in (poles[index], zeros[index]) and zeros[index] > poles[index] + (sums[index] or 0):
                raise InputError(
                    f"The path from {name} has {zeros[index]} zeros and {poles[index]} poles. It can have at most as "
                    "many zeros as poles and stated integrators."
                )
            label = output_names(
                OutputForm((PathForm(0),) * len(poles), WHITE), channels.inputs, self._label(channels, output)
            )
            low, high = (0.0, math.inf) if delays[index] is None else (delays[index], delays[index])
            for one in (one for one in self.parameters if one.name == label[2 * index + 1]):
                if not low <= one.value <= high:
                    raise InputError(f"{one.name} is {one.value:g}; it must lie from {low:g} to {high:g}.")
                low, high = max(low, one.low), min(high, one.high)
            paths.append(PathChoices(poles[index], zeros[index], sums[index], (low / channels.dt, high / channels.dt)))
        kinds = self.noise if isinstance(self.noise, tuple) else (self.noise,) * len(channels.measured)
        if len(kinds) != len(channels.measured):
            raise InputError(
                f"noise has {len(kinds)} entries for {len(channels.measured)} outputs; give one, or one each."
            )
        noises = tuple(form for kind, forms in NOISES.items() if kinds[output] in (None, kind) for form in forms)
        at_rest = True if self.input_before is not None else self.at_rest
        return Choices(tuple(paths), noises, at_rest, closed_loop, self.iterations)

    def limits(self, form: OutputForm, channels: Channels, output: int) -> tuple[Parameter, ...]:
        """The named parameters of one output's form, within their bounds. Only a known one has a value."""
        delays = iter(self.choices(channels, output, False).paths)
        given, limits = {one.name: one for one in self.parameters}, []
        for name in output_names(form, channels.inputs, self._label(channels, output)):
            low, high = (given[name].low, given[name].high) if name in given else (-math.inf, math.inf)
            if name.startswith("dead_time"):
                low, high = (end * channels.dt for end in next(delays).delays)
            elif name.startswith(("time_constant", "damping")) and not form.paths[0].unstable and low < high:
                low = max(low, min(1e-3 * (channels.dt if name.startswith("time") else 1e-3), high))
            elif "offset" in name.partition("[")[0] and not self.offset:
                low = high = 0.0
            limits.append(Parameter(name, min(max(0.0, low), high), low, high))
        return tuple(limits)

    def forms(self, channels: Channels) -> list[OutputForm]:
        """The form of each output's plant, where all the orders are stated."""
        if self.poles is None or self.zeros is None or self.integrator is None:
            raise InputError("Only fit can choose orders. Give TransferFunction its poles, zeros and integrator here.")
        rows = (self.choices(channels, output, False).paths for output in range(len(channels.measured)))
        paths = ((PathForm(own.poles or 0, own.zeros or 0, own.integrators or 0) for own in row) for row in rows)
        return [OutputForm(tuple(row), WHITE) for row in paths]

    def layout(self, channels: Channels) -> Layout:
        forms = enumerate(self.forms(channels))
        return parameter_layout([one for output, form in forms for one in self.limits(form, channels, output)])

    def system(self, layout: Layout, coefficients: Array, noise_cov: Array, channels: Channels) -> SampledSystem:
        """The plant alone: its named parameters leave the disturbance out."""
        inputs, remaining, outputs = len(channels.inputs), coefficients.ravel(), []
        units = Units(channels.dt, np.zeros(inputs), np.ones(inputs))
        for output, form in enumerate(self.forms(channels)):
            limits = self.limits(form, channels, output)
            own, remaining = np.split(remaining, [sum(one.is_free for one in limits)])
            named = np.array([one.value for one in with_values(limits, own)])
            outputs.append((form, form_values(form, named, np.empty(0), units)))
        return system_of(outputs, units.levels, noise_cov, channels.dt, 1)

    def _row(self, name: str, channels: Channels, output: int) -> list[Any]:
        """A setting for each path into one output."""
        value, shape = getattr(self, name), (len(channels.measured), len(channels.inputs))
        if not 1 <= shape[1] <= MOST_INPUTS or math.prod(shape) > MOST_PATHS:
            raise InputError(
                f"A transfer function has 1 to {MOST_INPUTS} inputs, and at most {MOST_PATHS} pairs of an input and an "
                f"output; the log has {shape[1]} inputs and {shape[0]} outputs. Name the inputs, or fit StateSpace."
            )
        if np.shape(value) not in ((), shape[1:], shape):
            raise InputError(
                f"{name} has shape {np.shape(value)}; give one value, one for each of the {shape[1]} inputs, or a "
                f"matrix of shape {shape}."
            )
        return list(np.broadcast_to(value, shape)[output].tolist())

    @staticmethod
    def _label(channels: Channels, output: int) -> str:
        return channels.measured[output] if len(channels.measured) > 1 else ""


def _per_pair(value: ArrayLike | None, name: str, most: int | None = None) -> Any:
    """Numbers from 0 up, which are whole ones where there is a `most`. One number stands for equal ones."""
    if value is None:
        return None
    numbers = as_floats(value, name) if np.asarray(value, dtype=object).size and not isinstance(value, str) else None
    if numbers is None or not np.all((numbers >= 0) & (numbers <= (most or 1e300))) or (most and np.any(numbers % 1)):
        needed = f"whole numbers from 0 to {most}" if most else "dead times of 0 or more, in the log's time unit"
        raise InputError(f"{name} is {value!r}; it must hold {needed}, or be None for the data to choose.")
    numbers = numbers.astype(int) if most else numbers
    return numbers.flat[0].item() if np.ptp(numbers) == 0 else numbers


def _noises(noise: Any) -> tuple[str, ...] | str | None:
    if noise is None:
        return None
    kinds = [
        str(one).lower().replace("white", "none") for one in (noise if isinstance(noise, list | tuple) else [noise])
    ]
    for kind in kinds or [""]:
        if kind not in NOISES:
            raise unknown_name("noise", kind, NOISES)
    return kinds[0] if len(set(kinds)) == 1 else tuple(kinds)


def _counted(count: Array | int, name: str) -> str:
    most = int(np.max(count))
    return f"{'up to ' * bool(np.ndim(count))}{most} {name}{'s' * (most != 1)}"
