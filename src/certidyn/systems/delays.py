"""A linear system whose inputs act late, at a cost that does not grow with the delay."""

from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from certidyn.data.arrays import Array, as_count, as_floats, assign
from certidyn.data.errors import InputError
from certidyn.data.trajectory import Trajectory
from certidyn.systems import conversions
from certidyn.systems.linear_system import FEW_STATES, LinearSystem
from certidyn.systems.output_error import corrected_simulation

MOST_DENSE_STATES = 10_000
MOST_FOLDED_STATES = 500  # beyond this, a loop in Python is faster than a compiled one over the whole matrices


def _of_core(name: str) -> Any:
    return cached_property(lambda system: getattr(system.core, name))


class DelayedSystem(LinearSystem):
    """A `core` whose input k, called a tap, is the system's input `sources[k]` of `lags[k]` samples ago.

    The whole state is that of the core's plant, then the stored inputs, then that of the core's disturbance. The
    stored inputs are sorted newest first, within each input if `by_input`. A, B, C, D and K are for this whole state,
    and are built when they are first asked for. Free runs, predictions and responses need only the core.

    Before the first row of a run, each input is taken to have had its first value. The warmup begins with
    `lead_in` rows whose measurements are passed over, so that a start need not rest on that guess. A system that was
    sampled from a `continuous` one keeps it. If it `is_output_error`, a prediction is the free run, shifted by its last
    error.
    """

    core: LinearSystem
    sources: Array
    lags: Array
    inputs: int
    by_input: bool
    lead_in: int
    continuous: conversions.ContinuousSystem | None
    is_output_error: bool = False

    def __new__(cls, *arguments: Any, **fields: Any) -> Any:
        """`dataclasses.replace` passes the whole matrices, and gets the plain system that has them."""
        return LinearSystem(**fields) if "A" in fields else super().__new__(cls)

    def __init__(
        self,
        core: LinearSystem,
        sources: ArrayLike,
        lags: ArrayLike,
        inputs: int,
        *,
        by_input: bool = True,
        lead_in: int = 0,
        continuous: conversions.ContinuousSystem | None = None,
        is_output_error: bool = False,
    ) -> None:
        sources, lags, inputs = np.array(sources, int), np.array(lags, int), as_count(inputs, "inputs")
        is_shaped = sources.shape == lags.shape == (core.input_size,)
        if not is_shaped or (lags < 0).any() or (sources < 0).any() or (sources >= inputs).any():
            raise InputError(
                f"Got the sources {sources.tolist()} and lags {lags.tolist()}. Each of the core's {core.input_size} "
                f"inputs needs a source below {inputs} and a lag of 0 or more."
            )
        assign(self, core=core, sources=sources, lags=lags, inputs=inputs)
        assign(self, by_input=by_input, lead_in=lead_in, continuous=continuous, is_output_error=is_output_error)

    are_states = False
    dt, at_rest, channels = _of_core("dt"), _of_core("at_rest"), _of_core("channels")
    output_offset, sensor_cov = _of_core("output_offset"), _of_core("sensor_cov")
    skips_readings = _of_core("skips_readings")
    disturbance_size, poles = _of_core("disturbance_size"), _of_core("poles")

    @cached_property
    def warmup(self) -> int:  # type: ignore[override]
        return self.lead_in + self.core.warmup

    @property
    def state_size(self) -> int:
        return self.core.state_size + int(self._depths.sum())

    @property
    def input_size(self) -> int:
        return self.inputs

    @property
    def output_size(self) -> int:
        return self.core.output_size

    @cached_property
    def A(self) -> Array:
        return self._rows(self.core.A, self.core.B, slice(self.state_size))

    @cached_property
    def B(self) -> Array:
        return self._rows(self.core.A, self.core.B, slice(self.state_size, None))

    @cached_property
    def C(self) -> Array:
        return _read_only(self._widened(self.core.C, self.core.D)[:, : self.state_size])

    @cached_property
    def D(self) -> Array:
        return _read_only(self.core.D * (self.lags == 0) @ self._to_taps)

    @cached_property
    def offset(self) -> Array:
        return self._padded(self.core.offset)

    @cached_property
    def K(self) -> Array | None:
        return None if self.core.K is None else self._padded(self.core.K)

    @cached_property
    def noise_cov(self) -> Array:  # type: ignore[override]
        return self._padded_cov(self.core.noise_cov) if self.core.K is None else self.core.noise_cov

    @cached_property
    def state_mean(self) -> Array | None:
        return None if self.core.state_mean is None else self._padded(self.core.state_mean)

    @cached_property
    def state_cov(self) -> Array | None:
        return None if self.core.state_cov is None else self._padded_cov(self.core.state_cov)

    def updated(self, **changes: Any) -> Self:
        system: Self = self._around(self.core.unchecked())
        system.keep(**changes)
        return system

    def keep(self, **fields: Any) -> None:
        """A prior may be for the whole state or for the core's."""
        for name in fields:
            vars(self).pop(name, None)
        vars(self).pop("plant", None)
        vars(self).pop("skips_readings", None)
        if "warmup" in fields:
            assign(self, lead_in=min(self.lead_in, fields["warmup"] - 1))
            fields["warmup"] -= self.lead_in
        for name in ("state_mean", "state_cov"):
            if (prior := fields.get(name)) is not None and len(prior) == self.state_size:
                fields[name] = prior[np.ix_(*[self._own] * prior.ndim)]
        self.core.keep(**fields)

    @cached_property
    def plant(self) -> LinearSystem:
        return self._around(self.core.plant) if self.disturbance_size else self

    @cached_property
    def prompt(self) -> LinearSystem:
        core = self.core.plant
        prompt = core.unchecked(B=core.B @ self._to_taps, D=core.D @ self._to_taps)
        if len(core.A) <= FEW_STATES or "poles" in vars(self):
            vars(prompt)["poles"] = self.poles  # the same, and costly to find again
        return prompt

    @cached_property
    def dead_time(self) -> Array:
        if self.continuous is not None:
            return self.continuous.delay
        core = self.core.plant
        moves = conversions.reach(core.A, core.B, core.C)
        # A held input that enters through D, a sample late, does what one that enters the state at once would do.
        lags = np.where(core.D != 0, np.maximum(self.lags - 1, 0), np.where(moves, self.lags, np.inf))
        first = np.where(self._to_taps != 0, lags[:, :, None], np.inf).min(axis=1, initial=np.inf)
        return np.where(np.isfinite(first), first * self.dt, 0)

    def state_at_rest(self, inputs: Array) -> Array:
        return self._joined(self.core.state_at_rest(inputs[self.sources]), inputs[self.slots[0]])

    def frequency_response(self, frequencies: ArrayLike) -> Array:
        turns = np.exp(-1j * self.dt * np.outer(as_floats(frequencies, "frequencies"), self.lags))
        return np.asarray(self.core.frequency_response(frequencies) * turns[:, None] @ self._to_taps)

    def impulse_response(self, steps: int) -> Array:
        tapped = self.core.impulse_response(steps)
        response = np.zeros((*tapped.shape[:2], self.inputs))
        for tap in np.flatnonzero(self.lags < len(tapped)):
            response[self.lags[tap] :, :, self.sources[tap]] += tapped[: len(tapped) - self.lags[tap], :, tap]
        return response

    def to_continuous(self) -> conversions.ContinuousSystem:
        """As much of each input's delay as its taps share becomes the dead time."""
        if self.continuous is not None:
            return replace(self.continuous, channels=self.channels)
        core = self.core.plant
        is_used = np.asarray(np.vstack([core.B, core.D]).any(axis=0))
        lags = np.where(self._to_taps[is_used] != 0, self.lags[is_used, None], self._depths)
        first = lags.min(axis=0, initial=self.state_size)
        is_first = self.lags == first[self.sources]
        is_direct = (core.D.any(axis=0) & is_first) @ self._to_taps > 0
        try:
            return self._continuous_after(core, self.lags, np.maximum(first - is_direct, 0))
        except InputError:
            # One more sample of dead time, and a direct term, take up one more past input.
            waits = ~is_direct & (first < self._depths)
            is_moved = is_first & waits[self.sources]
            moved = core.B * is_moved
            later = core.unchecked(B=core.B + core.A @ moved - moved, D=core.D + core.C @ moved)
            return self._continuous_after(later, self.lags + is_moved, first + waits)

    def step(self, states: Array, inputs: Array, modes: Array | None = None) -> Array:
        known = np.concatenate([states, inputs], axis=-1)
        following = self.core.step(states[..., self._own], known[..., self._tap_columns])
        return self._joined(following, known[..., self._feed_columns])

    def rollout(self, initial: Array, inputs: Array, noise: Array | None = None, modes: Array | None = None) -> Array:
        (sources, lags), depth = self.slots, self._depths.max(initial=0)
        history = np.vstack([np.zeros((depth, self.inputs)), inputs])
        history[depth - lags, sources] = initial[self._line]
        rows = depth + np.arange(len(inputs) + 1)[:, None]
        if noise is not None and self.core.K is None:
            noise = noise[:, self._own]
        own = self.core.rollout(initial[self._own], history[rows[:-1] - self.lags, self.sources], noise)
        return self._joined(own, history[rows - lags, sources])

    def observe(self, states: Array, inputs: Array, noise: Array | None = None) -> Array:
        taps = np.zeros((*states.shape[:-1], len(self.lags)))
        is_stored = self.lags > 0
        taps[..., is_stored] = states[..., self._tap_columns[is_stored]]
        if self.D.any():
            taps[..., ~is_stored] = inputs[..., self.sources[~is_stored]]
        return self.core.observe(states[..., self._own], taps, noise)

    def rollout_with_feedback(
        self, initial: Array, added: Array, gain: Array, noise: Array | None, modes: Array | None
    ) -> tuple[Array, Array] | None:
        if self.state_size > MOST_FOLDED_STATES:
            return None
        return super().rollout_with_feedback(initial, added, gain, noise, modes)

    def working_form(self, run: Trajectory) -> tuple[LinearSystem, Trajectory]:
        taps = self._earlier(run, self.sources, self.lags, 0, len(run))
        return self.core, Trajectory(outputs=run.measured, inputs=taps)

    def track(self, run: Trajectory) -> Array:
        core, tapped = self.working_form(run)
        return self._joined(
            core.track(tapped[self.lead_in :]), self._earlier(run, *self.slots, self.warmup, len(run) + 1)
        )

    def predict(self, run: Trajectory, horizon: int) -> Array:
        return corrected_simulation(self, run, horizon) if self.is_output_error else super().predict(run, horizon)

    def innovation_form(self) -> LinearSystem:
        return self if self.core.K is not None else self._around(self.core.innovation_form())

    def filter(self, run: Trajectory) -> Array:
        core, tapped = self.working_form(run)
        own = core.filter(tapped)
        if 0 < self.lead_in < len(run):
            own[self.lead_in :] = core.filter(tapped[self.lead_in :])
        return self._joined(own, self._earlier(run, *self.slots, 0, len(run) + 1))

    def initial_state(self, run: Trajectory) -> Array:
        core, tapped = self.working_form(run[: self.warmup])
        return self._joined(core.initial_state(tapped), run.drive[0, self.slots[0]])

    def _around(self, core: LinearSystem) -> Any:
        """The same delays around another core."""
        settings = {name: getattr(self, name) for name in ("by_input", "lead_in", "continuous", "is_output_error")}
        return DelayedSystem(core, self.sources, self.lags, self.inputs, **settings)

    def _continuous_after(self, core: LinearSystem, lags: Array, delays: Array) -> conversions.ContinuousSystem:
        """The continuous-time form of a core with these lags, given its inputs' dead times in samples."""
        is_used = np.vstack([core.B, core.D]).any(axis=0)
        remainder = DelayedSystem(core, self.sources, np.where(is_used, lags - delays[self.sources], 0), self.inputs)
        return conversions.to_continuous(remainder, np.tile(delays * self.dt, (self.output_size, 1)), self.channels)

    @cached_property
    def _to_taps(self) -> Array:
        """The (taps, inputs) matrix that gives each tap its source."""
        return np.eye(self.inputs)[self.sources]

    @cached_property
    def _depths(self) -> Array:
        """How many past values of each input are stored."""
        return (self._to_taps * self.lags[:, None]).max(axis=0, initial=0).astype(int)

    @cached_property
    def slots(self) -> tuple[Array, Array]:
        """The source and the lag of each stored input."""
        is_stored = np.arange(self._depths.max(initial=0)) < self._depths[:, None]
        sources, ages = np.nonzero(is_stored) if self.by_input else np.nonzero(is_stored.T)[::-1]
        return sources, ages + 1

    @cached_property
    def _line(self) -> slice:
        """Where the stored inputs are in the whole state."""
        return slice(self.core.state_size - self.disturbance_size, self.state_size - self.disturbance_size)

    @cached_property
    def _own(self) -> Array:
        """Where the core's states are in the whole state."""
        return np.delete(np.arange(self.state_size), self._line)

    @cached_property
    def _columns(self) -> Array:
        """For each source and lag, its place in the whole state followed by the inputs."""
        columns = np.zeros((self.inputs, self._depths.max(initial=0) + 1), int)
        columns[:, 0] = self.state_size + np.arange(self.inputs)
        columns[self.slots] = np.arange(self.state_size)[self._line]
        return columns

    @cached_property
    def _tap_columns(self) -> Array:
        return np.asarray(self._columns[self.sources, self.lags])

    @cached_property
    def _feed_columns(self) -> Array:
        return np.asarray(self._columns[self.slots[0], self.slots[1] - 1])

    def _joined(self, own: Array, stored: Array) -> Array:
        return np.concatenate([own[..., : self._line.start], stored, own[..., self._line.start :]], axis=-1)

    def _padded(self, rows: Array) -> Array:
        """A vector or matrix with a row for each of the core's states, with zeros for the stored inputs."""
        whole = np.zeros((self.state_size, *rows.shape[1:]))
        whole[self._own] = rows
        return _read_only(whole)

    def _padded_cov(self, covariance: Array) -> Array:
        return self._padded(self._padded(covariance).T)

    def _widened(self, on_states: Array, on_taps: Array) -> Array:
        """A map from the core's states and taps, as one from the whole state followed by the inputs."""
        whole = np.zeros((len(on_states), self.state_size + self.inputs))
        whole[:, self._own] = on_states
        np.add.at(whole.T, self._tap_columns, on_taps.T)
        return whole

    def _rows(self, A: Array, B: Array, columns: slice) -> Array:
        """Some columns of the whole matrix [A, B]."""
        wanted = np.arange(self.state_size + self.inputs)[columns]
        if self.state_size * len(wanted) > MOST_DENSE_STATES**2:
            raise InputError(
                f"With its delays, this system has {self.state_size} states; its whole matrices are limited to "
                f"{MOST_DENSE_STATES}. Use to_continuous(), which keeps the delay apart, or decimate the log."
            )
        shifts = wanted[:, None] == self._feed_columns
        return _read_only(np.ascontiguousarray(self._joined(self._widened(A, B)[:, columns].T, shifts).T))

    def _earlier(self, run: Trajectory, sources: Array, lags: Array, first: int, stop: int) -> Array:
        """For the rows from `first` to before `stop`, each source as it was its lag ago.

        A missing past input is taken to be the last known one, or the first if there is none.
        """
        inputs = known = run.drive
        if (is_missing := np.isnan(inputs)).any():
            latest = np.maximum.accumulate(np.where(is_missing, 0, np.arange(len(inputs))[:, None]), axis=0)
            known = np.take_along_axis(inputs, np.maximum(latest, is_missing.argmin(axis=0)), axis=0)
        values = known[np.maximum(np.arange(first, stop)[:, None] - lags, 0), sources]
        if known is not inputs and not lags.all():
            values[:, lags == 0] = inputs[first:stop, sources[lags == 0]]
        return np.asarray(values)


def with_delays_apart(system: LinearSystem) -> LinearSystem:
    """A system in which the last states only store past inputs, with those as delays; any other as it is."""
    size, inputs = system.state_size, system.input_size
    if system.are_states or system.disturbance_size:
        return system
    rows = np.hstack([system.A, system.B])
    noise = system.process_cov if system.K is None else system.K
    is_copy = (
        (np.count_nonzero(rows, axis=1) == 1) & (rows.sum(axis=1) == 1) & ~noise.any(axis=1) & (system.offset == 0)
    )
    held = {size + index: (index, 0) for index in range(inputs)}  # the source and lag of each column that is an input
    for state in np.flatnonzero(is_copy):
        if (earlier := held.get(int(rows[state].argmax()))) is not None:
            held[int(state)] = earlier[0], earlier[1] + 1
    own = size + inputs - len(held)
    if own == size or min(held) != own:
        return system
    whole = np.vstack([rows[:own], np.hstack([system.C, system.D])])
    deepest = {source: column for column, (source, _) in held.items()}
    taps = [column for column in held if whole[:, column].any() or column in deepest.values()]
    core = system.unchecked(
        A=whole[:own, :own],
        B=whole[:own, taps],
        C=whole[own:, :own],
        D=whole[own:, taps],
        offset=system.offset[:own],
        **({"noise_cov": system.noise_cov[:own, :own]} if system.K is None else {"K": system.K[:own]}),
    )
    sources, lags = np.transpose([held[column] for column in taps])
    stored = [held[state] for state in range(own, size)]
    delayed = DelayedSystem(core, sources, lags, inputs, by_input=stored == sorted(stored))
    if stored != list(zip(*delayed.slots, strict=True)):
        return system
    delayed.keep(state_mean=system.state_mean, state_cov=system.state_cov)
    return delayed


def _read_only(array: Array) -> Array:
    array.setflags(write=False)
    return array
