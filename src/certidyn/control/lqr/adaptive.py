"""Control a system while learning it."""

import math
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from certidyn.control.lqr.lqr import pose
from certidyn.data.arrays import Array, Seed, as_floats, as_positive, as_vector
from certidyn.data.errors import InputError
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.regress import system_of
from certidyn.estimation.rows import complete
from certidyn.families.jump.structure import Jump
from certidyn.families.jump.system import JumpSystem
from certidyn.families.linear.structure import Linear
from certidyn.guarantees.grading import Record
from certidyn.systems.linear_system import LinearSystem
from certidyn.systems.modes import Label, as_labels, mode_indices
from certidyn.systems.simulation import simulate

EPOCH_GROWTH = 0.25  # each epoch adds this share of the steps so far
LONGEST_EPOCH = 20_000  # steps, which bounds the memory
ESCAPE = 3.0  # times the largest state so far


class Regret(NamedTuple):
    """`regret[t]` is the cost up to step t, less that of the optimal gain under the same noise. `run` is the record."""

    regret: Array
    run: Trajectory


class AdaptiveLQR:
    """Certainty-equivalent control of a linear or jump system about the origin, as an ask/tell object.

    Call `tell(state)` with each measured state and then `ask()` for the input, u = -K x plus white noise. That noise
    starts at the standard deviation `exploration`, and its variance falls as 1 / sqrt(t), for a regret of order
    sqrt(T). At the end of each epoch, K becomes the optimal gain of the least-squares model.

    `gain` must stabilise the plant. It is used at the start, and for the rest of any epoch in which the state escapes.
    `modes` lists the labels of a jump system, or gives their number.
    """

    def __init__(
        self,
        Q: ArrayLike,
        R: ArrayLike,
        gain: ArrayLike,
        *,
        modes: Any = None,
        exploration: ArrayLike = 1.0,
        rng: Seed = None,
    ) -> None:
        self.Q, self.R, self.modes = Q, R, None if modes is None else as_labels(modes)
        start = np.atleast_2d(as_floats(gain, "gain"))
        count = 1 if self.modes is None else len(self.modes)
        if start.ndim > 2 and start.shape[:-2] != (count,):
            raise InputError(
                f"gain has shape {start.shape}; it must be (inputs, states), once or for each of {count} modes."
            )
        self._start = self._gains = self._learnt = np.broadcast_to(start, (count, *start.shape[-2:]))
        self._exploration = as_vector(exploration, "exploration", start.shape[-2])
        as_positive(self._exploration.min(), "exploration")
        self._rng, self.steps = np.random.default_rng(rng), 0
        self.system: LinearSystem | JumpSystem | None = None
        self._structure = Linear(offset=False) if self.modes is None else Jump(modes=self.modes, offset=False)
        self._channels = Trajectory(np.zeros((1, start.shape[-1])), np.zeros((1, start.shape[-2]))).channels
        self._layout = self._structure.layout(self._channels)
        self._records = [Record.empty(block) for block in self._layout.per_block]
        self._switches = np.zeros((len(self._layout.blocks),) * 2, int)
        self._epoch: list[tuple[Array, Array, Label | None]] = []
        self._due, self._largest, self._limit = 8 * count * sum(start.shape[-2:]), 0.0, math.inf
        self._state: Array | None = None
        self._mode: Label | None = None
        self._indices: dict[Label | None, int] = {None: 0} if self.modes is None else {}

    @property
    def K(self) -> Array:
        """The gain that was last learnt; for a jump system, one per mode."""
        return self._learnt[0] if self.modes is None else self._learnt

    def tell(self, state: ArrayLike, mode: Label | None = None) -> None:
        """Give the state that was just measured and, for a jump system, the mode that acts next."""
        measured = as_floats(state, "state").ravel()
        if len(measured) != self._start.shape[-1] or not math.isfinite(size := float(measured @ measured)):
            raise InputError(f"Got the state {measured.tolist()}; tell needs {self._start.shape[-1]} finite values.")
        if self._state is not None:
            raise InputError("tell was called twice with no ask between. Call tell, then ask, at every step.")
        if mode not in self._indices:
            if self.modes is None or mode is None:
                raise InputError("Give a mode to tell if, and only if, the controller was made with modes.")
            self._indices[mode] = int(mode_indices(self.modes, np.array([mode]))[0])
        self._state, self._mode = measured, mode
        if size > self._limit:
            self._gains = self._start
        elif self._gains is self._learnt:
            self._largest = max(self._largest, size)

    def ask(self) -> Array:
        """The input to apply at the state that was last told."""
        if (state := self._state) is None:
            raise InputError("ask needs the present state. Call tell first.")
        noise = self._exploration * (1 + self.steps) ** -0.25 * self._rng.standard_normal(len(self._exploration))
        inputs = noise - self._gains[self._indices[self._mode]] @ state
        self._epoch.append((state, inputs.copy(), self._mode))
        self._state, self.steps = None, self.steps + 1
        if self.steps >= self._due:
            self._learn()
        return inputs

    def step(self, state: ArrayLike, mode: Label | None = None) -> Array:
        """`tell`, then `ask`."""
        self.tell(state, mode)
        return self.ask()

    def simulate(self, plant: LinearSystem | JumpSystem, steps: int, *, rng: Seed = None) -> Regret:
        """Control a known plant from rest for `steps` steps, learning as on a rig, and account for the regret."""
        synthesis, seed = pose(plant, self.Q, self.R), int(np.random.default_rng(rng).integers(2**63))
        if (best := synthesis.nominal()) is None or not plant.are_states:
            raise InputError("Regret needs a plant whose state is measured and that some gain stabilises.")
        own, optimal = simulate(plant, steps, self.step, rng=seed), simulate(plant, steps, feedback=best.K, rng=seed)
        weights = synthesis.weights
        costs = [
            np.sum(run.measured[:-1] @ weights.Q * run.measured[:-1], axis=1)
            + np.sum(run.drive[:-1] @ weights.R * run.drive[:-1], axis=1)
            for run in (own, optimal)
        ]
        return Regret(np.cumsum(costs[0] - costs[1]), own)

    def _learn(self) -> None:
        states, inputs, modes = map(np.array, zip(*self._epoch, strict=True))
        rows = complete(self._structure.rows(self._layout, states, inputs, None if self.modes is None else modes))
        self._records = [
            record.extended(rows.table[:0], rows.of_block(block)) for block, record in enumerate(self._records)
        ]
        self._switches += rows.switches(self._layout)
        self._epoch, self._due = self._epoch[-1:], self.steps + min(math.ceil(EPOCH_GROWTH * self.steps), LONGEST_EPOCH)
        if all(record.is_determined for record in self._records):
            system = system_of(self._structure, self._layout, self._records, self._channels, self._switches)
            self.system = system = cast("LinearSystem | JumpSystem", system)
            if (solution := pose(system, self.Q, self.R).nominal()) is not None:
                self._learnt = solution.K.reshape(self._start.shape)
        self._gains, self._limit = self._learnt, ESCAPE**2 * self._largest
