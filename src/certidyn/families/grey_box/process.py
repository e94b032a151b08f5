"""First and second order plus dead time: the process models of control engineering, sampled exactly."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from certidyn.data.arrays import Array, as_count, as_flag, assign
from certidyn.data.errors import InputError, unknown_name
from certidyn.data.trajectory import Channels, Trajectory
from certidyn.estimation.options import Options
from certidyn.estimation.results.result import Result
from certidyn.regression.layout import Layout
from certidyn.systems.conversions import apply_hold
from certidyn.systems.linear_system import LinearSystem
from certidyn.systems.output_error import corrected_simulation, likeliest_shift
from certidyn.systems.parameters import Guesses, Parameter, as_parameters, parameter_layout, with_values
from certidyn.systems.structure import Structure

LONGEST_DEAD_TIME = 500  # samples
MOST_INPUTS = 12


@dataclass(frozen=True, eq=False, init=False)
class Process(Structure):
    """y = offset + the sum over the inputs of G(s) u + noise, for one output, with times in the log's unit.

    G(s) is gain e^(-dead_time s) / (time_constant s + 1) for `order` 1. For order 2 the denominator is
    time_constant^2 s^2 + 2 damping time_constant s + 1. The dead time need not be a whole number of samples.

    No guesses are needed. `parameters` may bound or fix some, as (guess, low, high); with several inputs their names
    are like "gain[u1]". `at_rest` says whether each run starts in a steady state, which the data decides if None.
    """

    order: int
    parameters: tuple[Parameter, ...]
    offset: bool
    at_rest: bool | None
    iterations: int

    def __init__(
        self,
        order: int = 1,
        *,
        parameters: Guesses = (),
        offset: bool = True,
        at_rest: bool | None = None,
        iterations: int = 200,
    ) -> None:
        if order not in (1, 2):
            raise InputError(f"order is {order!r}; a process model has order 1 or 2. For more, fit StateSpace.")
        assign(
            self, order=int(order), parameters=as_parameters(parameters, "parameters"), offset=as_flag(offset, "offset")
        )
        assign(
            self,
            at_rest=None if at_rest is None else as_flag(at_rest, "at_rest"),
            iterations=as_count(iterations, "iterations", 1),
        )

    def fit(self, runs: Sequence[Trajectory], options: Options) -> Result:
        from certidyn.families.grey_box.process_fit import fit_process

        return fit_process(self, runs, options)

    @property
    def kept(self) -> tuple[str, ...]:
        return ("warmup",)

    def describe(self) -> str:
        return f"{('first', 'second')[self.order - 1]} order plus dead time"

    def all_parameters(self, channels: Channels) -> tuple[Parameter, ...]:
        """For each input its gain, time constant, dead time and any damping; and last the offset."""
        if len(channels.measured) != 1 or not 1 <= len(channels.inputs) <= MOST_INPUTS:
            raise InputError(
                f"A process model has one output and 1 to {MOST_INPUTS} inputs; the log has {len(channels.measured)} "
                f"and {len(channels.inputs)}. Fit each output on its own, and name the inputs."
            )
        dt = channels.dt
        usual: dict[str, Parameter] = {}
        for name in channels.inputs:
            suffix = f"[{name}]" if len(channels.inputs) > 1 else ""
            entries = [("gain", 1.0, -math.inf, math.inf), ("time_constant", dt, dt / 20, math.inf)]
            entries += [("dead_time", 0.0, 0.0, LONGEST_DEAD_TIME * dt), ("damping", 1.0, 1e-3, 100.0)][: self.order]
            usual |= {kind + suffix: Parameter(kind + suffix, *numbers) for kind, *numbers in entries}
        usual["offset"] = Parameter("offset", 0.0) if self.offset else Parameter("offset", 0.0, 0.0, 0.0)
        for one in self.parameters:
            if (limits := usual.get(one.name)) is None:
                raise unknown_name("parameter", one.name, usual)
            if not limits.low <= one.value <= limits.high:
                raise InputError(f"{one.name} is {one.value:g}; it must lie from {limits.low:g} to {limits.high:g}.")
            usual[one.name] = Parameter(one.name, one.value, max(one.low, limits.low), min(one.high, limits.high))
        return tuple(usual.values())

    def layout(self, channels: Channels) -> Layout:
        return parameter_layout(self.all_parameters(channels))

    def system(self, layout: Layout, coefficients: Array, noise_cov: Array, channels: Channels) -> "ProcessSystem":
        values = np.array([one.value for one in with_values(self.all_parameters(channels), coefficients)])
        paths = [sampled_path(row, channels.dt) for row in values[:-1].reshape(-1, self.order + 2)]
        size = sum(self.order + delay + 1 for _, _, delay in paths)
        A, B, C, first = np.zeros((size, size)), np.zeros((size, len(paths))), np.zeros((1, size)), 0
        for channel, (own, taps, delay) in enumerate(paths):
            # After a path's own states come its past inputs, newest first.
            states, past = slice(first, first + self.order), first + self.order + np.arange(delay + 1)
            A[states, states], A[past[1:], past[:-1]], B[past[0], channel], C[0, first] = own, 1, 1, 1
            A[states, past[-1]] = taps[:, 1]
            if delay:
                A[states, past[-2]] = taps[:, 0]
            else:
                B[states, channel] = taps[:, 0]
            first = past[-1] + 1
        K = np.zeros((size, 1))
        return ProcessSystem(A, B, C, output_offset=values[-1], K=K, noise_cov=noise_cov, dt=channels.dt)


def sampled_path(values: Array, dt: float) -> tuple[Array, Array, int]:
    """A, taps and delay of x[t+1] = A x[t] + taps [u[t-delay], u[t-delay-1]], whose first state is the output.

    `values` are one input's parameters. A second state is the time constant times the output's rate.
    """
    gain, time_constant, dead_time, *damping = values
    rates = np.array([[0, 1], [-1, -2 * damping[0]]] if damping else [[-1]]) / time_constant
    drive = np.eye(len(rates))[:, -1:] / time_constant
    delay, fraction = divmod(dead_time / dt, 1)
    (A, whole, _), (_, late, _) = (apply_hold(rates, drive, np.zeros(len(rates)), dt * f) for f in (1, 1 - fraction))
    return A, gain * np.hstack([late, whole - late]), int(delay)


@dataclass(frozen=True, eq=False, init=False, repr=False)
class ProcessSystem(LinearSystem):
    """A sampled `Process`. A free run starts at rest on its first input, corrected by the later half of its warmup."""

    is_output_error = True

    def track(self, run: Trajectory) -> Array:
        half, inputs = self.warmup // 2, run.drive
        rest = np.linalg.lstsq(np.eye(self.state_size) - self.A, self.B @ inputs[0])[0]
        start, own = self.rollout(rest, inputs[:half])[-1], self.A.diagonal() != 0

        def moved(shift: Array) -> Array:
            state = start.copy()
            state[own] += shift
            return state

        def misfit(shift: Array) -> Array:
            states = self.rollout(moved(shift), inputs[half : self.warmup - 1])
            return self.observe(states, inputs[half : self.warmup]) - run.measured[half : self.warmup]

        spread = np.full(own.sum(), 3 * np.abs(misfit(np.zeros(1)).mean()))
        shift = likeliest_shift(misfit, spread, self.noise_cov, 2) if own.any() else spread
        return self.rollout(moved(shift), inputs[half:])[self.warmup - half :]

    def predict(self, run: Trajectory, horizon: int) -> Array:
        return corrected_simulation(self, run, horizon)
