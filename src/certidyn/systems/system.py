"""What every system offers, and the free runs and predictions that follow from it."""

from abc import ABC, abstractmethod
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from certidyn.data import gaps
from certidyn.data.arrays import Array, Frozen, as_matrix, as_vector, assign
from certidyn.data.errors import InputError
from certidyn.data.trajectory import Trajectory
from certidyn.guarantees.noise import covariance_root
from certidyn.systems.modes import Label

Linear: TypeAlias = Any  # a `LinearSystem`, which is built on this module


class System(Frozen, ABC):
    """A discrete-time system. A family writes `step` and `rollout`, and the rest where its state is not measured.

    `warmup` is the number of measured rows that fix the state. As an argument, `modes` are a run's labels, or None.
    The system's own `modes` are the labels that it knows, and are empty unless it is a `SwitchingSystem`. It
    `is_output_error` if all its noise is on its measurements, so that its residuals are those of the free run. It
    `skips_readings` if it can start and be tracked where some are missing.
    """

    dt: float
    noise_cov: Array
    are_states: bool = True
    warmup: int = 1
    modes: tuple[Label, ...] = ()
    is_output_error = False
    skips_readings = False

    @property
    @abstractmethod
    def state_size(self) -> int: ...

    @property
    @abstractmethod
    def input_size(self) -> int: ...

    @abstractmethod
    def step(self, states: Array, inputs: Array, modes: Array | None = None) -> Array:
        """The next state, without noise, for each row of `states`."""

    @abstractmethod
    def rollout(self, initial: Array, inputs: Array, noise: Array | None = None, modes: Array | None = None) -> Array:
        """The states from `initial` on: one row more than `inputs`. `noise` has a row per step."""

    def observe(self, states: Array, inputs: Array, noise: Array | None = None) -> Array:
        """What is measured in each row of `states`."""
        return states

    def traced(self, state: Any, inputs: Any) -> tuple[Any, Any]:
        """`step` and `observe` for two vectors of CasADi's symbols."""
        raise InputError("A model with modes is no one function of its state and inputs. Use system.in_mode(label).")

    @property
    def disturbance_cov(self) -> Array:
        """The covariance of one row of the `noise` that `rollout` and `observe` take."""
        return self.noise_cov

    def scale_noise(self, draws: Array, modes: Array | None) -> Array:
        """Draws of unit variance, scaled to be that `noise`. They may be changed in place."""
        return coloured(draws, self.disturbance_cov)

    @property
    def linear_parts(self) -> list[Linear]:
        """The linear system of each mode, or the system itself if it is linear; otherwise nothing."""
        return []

    def linearise(self, state: ArrayLike | None = None, inputs: ArrayLike = 0.0) -> Linear:
        """The linear system that agrees with this one to first order at a point, in the same coordinates.

        Without a `state`, the point is a steady state under the `inputs`.
        """
        held = as_vector(inputs, "inputs", self.input_size)
        point = self.equilibrium(held) if state is None else as_vector(state, "state", self.state_size)
        if point is None:
            raise InputError(f"No steady state was found under the inputs {held.tolist()}. Give the state as well.")
        return self.tangent(point, held)

    @abstractmethod
    def tangent(self, state: Array, inputs: Array) -> Linear:
        """`linearise` for checked arguments."""

    @abstractmethod
    def equilibrium(self, inputs: Array, near: Array | None = None) -> Array | None:
        """A state that these constant inputs leave as it is, sought from `near`; None if none is found."""

    @property
    def usual_start(self) -> Array:
        """The state that a simulation starts from unless it is given another."""
        return np.zeros(self.state_size)

    def as_feedback(self, feedback: ArrayLike) -> Array:
        """A checked gain from the measurements to the inputs. A system with modes has one for each."""
        width = self.observe(np.zeros((1, self.state_size)), np.zeros((1, self.input_size))).shape[1]
        return as_matrix(feedback, "feedback", self.input_size, width)

    @property
    def is_corrected(self) -> bool:
        """Whether it is a physical law that was fitted with the readings holding it on course, as if unstable."""
        return False

    @property
    def has_direct_term(self) -> bool:
        """Whether a measurement is known to depend on the input of its own row."""
        return False

    def rollout_with_feedback(
        self, initial: Array, added: Array, gain: Array, noise: Array | None, modes: Array | None
    ) -> tuple[Array, Array] | None:
        """The states and the inputs under u = added - gain y, if the family has a faster way than step by step."""
        return None

    def keep(self, **fields: Any) -> None:
        """Set fields that coefficients do not, on a system that has just been built. Nothing is checked."""
        assign(self, **fields)

    def track(self, run: Trajectory) -> Array:
        """The state at each row from `warmup` on, and after the last, given the measurements before it.

        The run is one of the `stretches`, so only its last inputs and mode may be missing, and readings that it skips.
        """
        rows = len(run) if run.modes is None else len(run.modes)
        return self.step(run.measured[:rows], run.drive[:rows], run.modes)

    def working_form(self, run: Trajectory) -> tuple["System", Trajectory]:
        """A system and a run, row for row, that give the same response as these at the least cost.

        Its warmup may be shorter, and is then the end of this system's.
        """
        return self, run

    def stretches(self, run: Trajectory) -> list[Trajectory]:
        """The parts of a run that `track` can follow without a break, each from the rows that set its state."""
        return self._started(run) if self.skips_readings else run.segments()

    def free_run(self, run: Trajectory) -> Array:
        """The response to a run's inputs, from the state that its first `warmup` measurements fix.

        Those rows are returned as measured. After a long gap in an input, the response starts again in the same way.
        """
        response = run.measured.copy()
        for stretch in self._started(run):
            first = run.row_of(stretch)
            system, driven = self.working_form(stretch)
            initial = system.track(driven[self.warmup - system.warmup : self.warmup])[0]
            modes = None if driven.modes is None else driven.modes[self.warmup : len(driven) - 1]
            inputs = driven.drive[self.warmup :]
            states = system.rollout(initial, inputs[:-1], modes=modes)
            with np.errstate(over="ignore", invalid="ignore"):
                response[first + self.warmup : first + len(stretch)] = system.observe(states, inputs)
        return response

    def predict(self, run: Trajectory, horizon: int) -> Array:
        """Each row as predicted from the measurements up to `horizon` rows earlier, and all the inputs.

        The first `warmup` rows of each of the `stretches` are returned as measured, and the next ones are predicted
        from those. If the system `is_output_error`, this is the free run shifted by its last error, as by a load.
        """
        predictions = run.measured.copy()
        for stretch in self.stretches(run):
            first, count = run.row_of(stretch), len(stretch) - self.warmup
            if count <= 0:
                continue
            if self.is_output_error:
                response = self.free_run(stretch)
                with np.errstate(invalid="ignore"):
                    response[horizon:] += np.nan_to_num(gaps.latest(stretch.measured - response))[:-horizon]
                predictions[first : first + len(stretch)] = response
                continue
            system, driven = self.working_form(stretch)
            lead_in = self.warmup - system.warmup
            states = system.track(driven[lead_in:] if lead_in else driven)[:count].copy()
            inputs = driven.drive[self.warmup :]
            modes = None if driven.modes is None else driven.modes[self.warmup : len(driven) - 1]
            with np.errstate(over="ignore", invalid="ignore"):
                for _ in range(min(horizon, count) - 1):
                    states[1:] = system.step(states[:-1], inputs[:-1], modes)
                predictions[first + self.warmup : first + len(stretch)] = system.observe(states, inputs)
        return predictions

    def _started(self, run: Trajectory) -> list[Trajectory]:
        """Each stretch of known inputs, from the first `warmup` rows that can set the state, if more rows follow."""
        found = []
        for part in gaps.stretches(run):
            first = 0
            if len(part) > self.warmup and np.isnan(part.measured[: self.warmup]).any():
                totals = np.cumsum(np.pad(~np.isnan(part.measured[:-1]), ((1, 0), (0, 0))), axis=0)
                readings = totals[self.warmup :] - totals[: -self.warmup]  # of each output, in each window
                quality = (readings > 0).sum(axis=1) if self.skips_readings else (readings == self.warmup).all(axis=1)
                first = int(quality.argmax()) if quality.any() else len(part)
            if len(part) - first > self.warmup:
                found.append(part[first:] if first else part)
        return found


def coloured(draws: Array, covariance: Array) -> Array:
    """Rows of independent draws of unit variance, given a covariance. They may be changed in place."""
    if np.count_nonzero(covariance) == np.count_nonzero(covariance.diagonal()):
        draws *= np.sqrt(covariance.diagonal())
        return draws
    return np.asarray(draws @ covariance_root(covariance).T)
