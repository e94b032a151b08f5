"""A model's errors on a log, beside what each cause of an error would add to them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.trajectory import Trajectory, unchecked
from certidyn.estimation.results.diagnostics import residuals_of
from certidyn.estimation.results.draws import DRAW_STEP, Draws, longest_warmup
from certidyn.systems.linear_system import LinearSystem
from certidyn.systems.switching import SwitchingSystem
from certidyn.systems.system import System

NUDGE = 1e-3  # of a signal's moves, for differences on a nonlinear system
DECAYS = 4  # time scales of what is left from before the log


@dataclass(frozen=True, eq=False)
class Errors:
    """The `values`, (rows, outputs), of stretches that begin at `edges`, and columns for each: (rows, outputs, any).

    `level` is what an offset adds, and `starts` what a start away from rest may add. `responses` is what doubling each
    input's gain adds. `draws` is what the errors would be if the truth were one of the systems that the fit allows.
    `moves` holds the inputs, less their first values. With `has_jumps`, as under hidden modes, rare large errors
    balance many small ones, so they are no spikes.
    """

    values: Array
    level: Array
    starts: Array
    responses: Array
    draws: Array
    moves: Array
    edges: Array
    has_jumps: bool

    @classmethod
    def of(
        cls, system: System, draws: Sequence[Draws], parts: Sequence[Trajectory], memory: float, *, can_rest: bool
    ) -> "Errors":
        """`memory` is the plant's time scale in rows. With `can_rest`, a stretch may have begun at rest."""
        warmup = longest_warmup(system, draws)
        with np.errstate(all="ignore"):
            tables = [
                (_RestingStretch if can_rest else _Stretch)(part, warmup, memory).tables(system, draws)
                for part in parts
            ]
        values, level, starts, responses, drawn, moves = map(np.concatenate, zip(*tables, strict=True))
        edges = np.cumsum([0, *(len(table[0]) for table in tables)])
        drawn = drawn[..., (np.abs(drawn) < 1e100).all(axis=(0, 1))]
        has_jumps = isinstance(system, SwitchingSystem) and system.has_hidden_modes
        return cls(values, level, starts, responses, drawn, moves, edges, has_jumps)

    def output(self, index: int) -> "Errors":
        """The same for one output, without that axis."""
        names = "values", "level", "starts", "responses", "draws"
        return replace(self, **{name: getattr(self, name)[:, index] for name in names})

    def filtered(self, columns: Array, numerator: Sequence[float], denominator: Sequence[float]) -> Array:
        """Columns through a filter that starts afresh in each stretch."""
        from scipy.signal import lfilter

        parts = np.split(columns, self.edges[1:-1])
        return np.concatenate([lfilter(numerator, denominator, part, axis=0) for part in parts])


class _Stretch:
    """A stretch whose first `warmup` measurements set the state."""

    def __init__(self, part: Trajectory, warmup: int, memory: float) -> None:
        self.part, self.first, self.memory = part, warmup, memory
        self.measured = part.measured
        self.inputs = np.where(np.isnan(part.drive), np.roll(part.drive, 1, axis=0), part.drive)
        # With a direct term, the last output cannot be predicted if its input was not logged.
        self.last = -1 if np.isnan(part.drive[-1]).any() else None
        self.sizes = np.ptp(self.measured, axis=0) + 1e-6 * np.abs(self.measured[0]) + 1e-100

    def changed(self, measured: Array | float, inputs: Array | float) -> Trajectory:
        """The stretch with something added to its signals."""
        role = "outputs" if self.part.states is None else "states"
        signals = {role: self.measured + measured, "inputs": self.inputs + inputs if self.inputs.size else None}
        return unchecked(self.part, **signals, setpoints=None)

    def errors(self, system: System, measured: Array | float = 0.0, inputs: Array | float = 0.0) -> Array:
        return residuals_of(system, self.changed(measured, inputs))[self.first : self.last]

    def level(self, system: System) -> Array:
        return np.ones(self.measured[self.first : self.last].shape)

    def earlier(self) -> list[tuple[Array | float, Array | float]]:
        """Changes of the measurements and the inputs that stand for an unknown past."""
        head = np.arange(len(self.measured))[:, None] < self.first
        rng, count = np.random.default_rng(0), min(self.first * len(self.sizes), DECAYS)
        return [(head * self.sizes * rng.standard_normal(self.measured.shape), 0.0) for _ in range(count)]

    def tables(self, system: System, draws: Sequence[Draws]) -> tuple[Array, ...]:
        plain, moves = self.errors(system), self.inputs - self.inputs[0]

        def effect(measured: Array | float, inputs: Array | float) -> Array:
            return (self.errors(system, NUDGE * measured, NUDGE * inputs) - plain) / NUDGE

        def stacked(columns: list[Array]) -> Array:
            return np.stack(columns, axis=-1) if columns else np.empty((*plain.shape, 0))

        drawn = []
        for form in draws:
            centre = self.errors(form.centre)
            drawn += [plain - centre - (self.errors(near) - centre) / DRAW_STEP for near in form.near]
        decays = np.exp(-np.arange(len(plain))[:, None] / np.geomspace(1, max(self.memory, 2), DECAYS))
        starts = stacked([np.ones(plain.shape), *(effect(*change) for change in self.earlier())])
        starts = np.concatenate([starts, np.broadcast_to(decays[:, None], (*plain.shape, DECAYS))], axis=-1)
        peaks = np.abs(starts).max(axis=0)
        return (
            plain,
            self.level(system),
            np.divide(starts, peaks, out=np.zeros(starts.shape), where=peaks > 0),
            stacked([-effect(0.0, moves * one) for one in np.eye(moves.shape[1])]),
            stacked(drawn),
            moves[self.first : self.last],
        )


class _RestingStretch(_Stretch):
    """A stretch of a linear system, taken as moves from a rest before it. Every row counts, at any level."""

    def __init__(self, part: Trajectory, warmup: int, memory: float) -> None:
        super().__init__(part, warmup, memory)
        self.first = min(math.ceil(2 * memory), len(part)) + 1
        self.measured, self.inputs = (
            np.pad(signal - signal[0], ((self.first, 0), (0, 0))) for signal in (self.measured, self.inputs)
        )
        self.rows = np.arange(-self.first, len(part))[:, None]

    def errors(self, system: System, measured: Array | float = 0.0, inputs: Array | float = 0.0) -> Array:
        from certidyn.systems.kernels import propagate

        assert isinstance(system, LinearSystem)
        core, run = system.working_form(self.changed(measured, inputs))
        assert isinstance(core, LinearSystem)
        K = np.zeros(core.C.T.shape) if system.is_output_error else core.innovation_form().K
        assert K is not None
        rest, signals = np.zeros(core.state_size), np.hstack([run.drive, run.measured])
        states = propagate(core.A - K @ core.C, np.hstack([core.B - K @ core.D, K]), rest, rest, signals)[:-1]
        return np.asarray(run.measured - states @ core.C.T - run.drive @ core.D.T)[self.first : self.last]

    def level(self, system: System) -> Array:
        return (self.errors(system, (self.rows >= 0) * self.sizes) - self.errors(system)) / self.sizes

    def earlier(self) -> list[tuple[Array | float, Array | float]]:
        sizes = np.ptp(self.inputs, axis=0) + 1
        spans = [(self.rows < 0) & (self.rows >= -(self.first - 1) * share) for share in (1, 0.3, 0.1)]
        return [(0.0, span * size) for size in np.diag(sizes) for span in spans[: 3 if len(sizes) < 4 else 1]]
