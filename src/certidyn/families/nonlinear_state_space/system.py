"""A linear system with a few tanh units, whose state is hidden."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.data.trajectory import Trajectory
from certidyn.families.nonlinear_state_space.network import Network
from certidyn.systems.analysis.linearisation import SmoothSystem
from certidyn.systems.output_error import held_to_end

SETTLING_ROWS = 500


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class NetworkSystem(SmoothSystem):
    """[x[t+1]; y[t]] = M [z; tanh(W z)] with z = [x[t]; u[t - shifts]; 1], and noise on y alone.

    Here u and y are standardised: the log's inputs, and then its outputs, are `centre` + `scale` times them. The
    outputs are held within `limits`, which is (low and high, outputs). The state is x and then each input's stored
    samples, newest first. A free run starts near one of the `anchors`, which are states x that the fit visited.
    """

    M: Array
    W: Array
    shifts: tuple[int, ...]
    centre: Array
    scale: Array
    limits: Array
    anchors: Array
    noise_cov: Array
    dt: float
    warmup: int
    are_states = False
    is_output_error = True
    skips_readings = True

    def __post_init__(self) -> None:
        super().__post_init__()
        # The compiled loops check no index, and these arrays may come from a file.
        size = self.order + self.input_size + 1
        shapes = self.M.shape[1:], self.W.shape[1:], self.anchors.shape[1:], self.centre.shape, self.scale.shape
        channels = (self.input_size + len(self.noise_cov),)
        fits = shapes == ((size + len(self.W),), (size,), (self.order,), channels, channels)
        if not fits or self.order < 1 or min(self.shifts) < 0 or self.warmup <= max(self.shifts):
            raise InputError("The arrays of the nonlinear state-space model do not fit together.")

    def __repr__(self) -> str:
        sizes = f"{self.order} states, {len(self.W)} units, {self.input_size} inputs, {len(self.noise_cov)} outputs"
        return f"NetworkSystem({sizes}, dt={self.dt:g})"

    @property
    def order(self) -> int:
        return len(self.M) - len(self.noise_cov)

    @property
    def state_size(self) -> int:
        return self.order + sum(self.shifts)

    @property
    def input_size(self) -> int:
        return len(self.shifts)

    @property
    def has_direct_term(self) -> bool:
        return 0 in self.shifts

    @property
    def network(self) -> Network:
        return Network(self.M, self.W, self.order)

    def step(self, states: Array, inputs: Array, modes: Array | None = None) -> Array:
        lines = [
            np.column_stack([now, stored])[:, :-1] for now, stored in zip(inputs.T, self._stored(states), strict=True)
        ]
        return np.hstack([self._applied(states, inputs)[:, : self.order], *lines])

    def observe(self, states: Array, inputs: Array, noise: Array | None = None) -> Array:
        outputs = self._in_log_units(self._applied(states, held_to_end(inputs))[:, self.order :])
        outputs = np.clip(outputs if noise is None else outputs + noise, *self.limits)
        outputs[np.isinf(states).any(axis=1)] = np.inf
        return outputs

    def rollout(self, initial: Array, inputs: Array, noise: Array | None = None, modes: Array | None = None) -> Array:
        rows, stored = len(inputs) + 1, self._stored(initial[None])
        lines = [np.concatenate([past[0, ::-1], now, [0.0]]) for past, now in zip(stored, inputs.T, strict=True)]
        acting = self._standard(np.column_stack([line[:rows] for line in lines]))
        table = self.network.run(initial[None, : self.order], np.array([[0, rows]]), acting)[0]
        pasts = [
            np.lib.stride_tricks.sliding_window_view(line[:-1], shift)[:, ::-1]
            for line, shift in zip(lines, self.shifts, strict=True)
            if shift
        ]
        return np.hstack([table[:, : self.order], *pasts])

    def traced(self, state: Any, inputs: Any) -> tuple[Any, Any]:
        from certidyn.systems import tracing

        state, count = tracing.entries(state), self.input_size
        pairs = zip(tracing.entries(inputs), self._stored(state[None]), strict=True)
        lines = [tracing.entries([now, stored]) for now, stored in pairs]
        acting = (tracing.column([line[-1] for line in lines]) - self.centre[:count]) / self.scale[:count]
        linear = [state[: self.order], acting, 1.0]
        applied = tracing.times(self.M, [linear, tracing.times(self.W, linear).tanh()])
        outputs = applied[self.order :] * self.scale[count:] + self.centre[count:]
        return [applied[: self.order], *(line[:-1] for line in lines)], tracing.clipped(outputs, *self.limits)

    def track(self, run: Trajectory) -> Array:
        inputs, skip, count = held_to_end(run.drive), max(self.shifts), self.input_size
        window = np.column_stack([inputs[skip - shift : self.warmup - shift, i] for i, shift in enumerate(self.shifts)])
        outputs = (run.measured[skip : self.warmup] - self.centre[count:]) / self.scale[count:]
        noise = np.sqrt(self.noise_cov.diagonal()) / self.scale[count:] + 1e-7
        start = self.network.starts(self.anchors, self._standard(window)[None], outputs[None], noise)[0]
        stored = [inputs[skip - shift : skip, i][::-1] for i, shift in enumerate(self.shifts)]
        return self.rollout(np.concatenate([start, *stored]), inputs[skip:])[self.warmup - skip :]

    def equilibrium(self, inputs: Array, near: Array | None = None) -> Array | None:
        """Rival fits have bases of their own, so `near` is not used: the search starts where the model settles."""
        state = self.network.settled(self._standard(inputs), SETTLING_ROWS, self.anchors)
        return None if state is None else np.append(state, inputs.repeat(self.shifts))

    def steady_response(self, inputs: Array) -> tuple[Array, Array, Array]:
        """The outputs, the gains and the poles at the steady state under some inputs; NaN if none is found."""
        order, count, standard = self.order, self.input_size, self._standard(inputs)
        state = self.network.settled(standard, SETTLING_ROWS, self.anchors)
        if state is None:
            size = len(self.noise_cov)
            return np.full(size, np.nan), np.full((size, count), np.nan), np.full(order, np.nan)
        slopes = self.network.slopes(state, standard)
        A, B, C, D = slopes[:order, :order], slopes[:order, order:], slopes[order:, :order], slopes[order:, order:]
        gains = (D + C @ np.linalg.solve(np.eye(order) - A, B)) * self.scale[count:, None] / self.scale[:count]
        outputs = self._in_log_units(self.network.apply(state[None], standard[None])[0, order:])
        limited = outputs.clip(*self.limits)
        return limited, gains * (limited == outputs)[:, None], np.linalg.eigvals(A)

    def _stored(self, states: Array) -> list[Array]:
        return np.split(states[:, self.order :], np.cumsum(self.shifts)[:-1], axis=1)

    def _applied(self, states: Array, inputs: Array) -> Array:
        acting = [
            stored[:, -1] if stored.size else now for now, stored in zip(inputs.T, self._stored(states), strict=True)
        ]
        with np.errstate(over="ignore", invalid="ignore"):
            return self.network.apply(states[:, : self.order], self._standard(np.column_stack(acting)))

    def _standard(self, inputs: Array) -> Array:
        return np.asarray((inputs - self.centre[: self.input_size]) / self.scale[: self.input_size])

    def _in_log_units(self, outputs: Array) -> Array:
        return np.asarray(self.centre[self.input_size :] + self.scale[self.input_size :] * outputs)
