"""A model's errors on a log, beside what each cause of an error would add to them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.gaps import interpolated
from certidyn.data.trajectory import Trajectory, unchecked
from certidyn.estimation.results.draws import Draws, longest_warmup
from certidyn.estimation.results.predictor import is_predicted, residuals_of
from certidyn.systems.kalman import KalmanFilter
from certidyn.systems.linear_system import LinearSystem
from certidyn.systems.output_error import held_to_end
from certidyn.systems.system import System

NUDGE = 1e-3  # the share of a change that is made, so that a nonlinear system answers it in proportion
DECAYS = 4  # time scales of what is left from before the log


@dataclass(frozen=True)
class Path:
    """The time scales, in rows, of the model's response from one input to one output."""

    lag: float
    dead_time: float


@dataclass(frozen=True, eq=False)
class Errors:
    """The `values`, (rows, outputs), of stretches that begin at `edges`, and columns for each: (rows, outputs, any).

    Only the `used` values come from a reading. The others, and their columns, are interpolated.

    `level` is what an offset adds, and `starts` what a start away from rest may add. `responses` is what doubling each
    input's gain adds. `draws` is what the errors would be if the truth were one of the systems that the fit allows.
    `moves` holds the inputs, less their first values.
    """

    used: Array
    values: Array
    level: Array
    starts: Array
    responses: Array
    draws: Array
    moves: Array
    edges: Array

    @classmethod
    def of(
        cls, system: System, draws: Sequence[Draws], parts: Sequence[Trajectory], paths: list[list[Path]]
    ) -> "Errors":
        memory = max((path.lag + path.dead_time for row in paths for path in row), default=1)
        warmup, kind = longest_warmup(system, draws), _RestingStretch if can_rest(system) else _Stretch
        with np.errstate(all="ignore"):
            tables = [kind(part, warmup, memory).tables(system, draws) for part in parts]
        used, values, level, starts, responses, drawn, moves = map(np.concatenate, zip(*tables, strict=True))
        edges = np.cumsum([0, *(len(table[0]) for table in tables)])
        drawn = drawn[..., (np.abs(drawn) < 1e100).all(axis=(0, 1))]
        return cls(used, values, level, starts, responses, drawn, moves, edges)

    def output(self, index: int) -> "Errors":
        """The same for one output, without that axis."""
        names = "used", "values", "level", "starts", "responses", "draws"
        return replace(self, **{name: getattr(self, name)[:, index] for name in names})

    def filtered(self, columns: Array, numerator: Sequence[float], denominator: Sequence[float]) -> Array:
        """Columns through a filter that starts afresh in each stretch."""
        from scipy.signal import lfilter

        parts = np.split(columns, self.edges[1:-1])
        return np.concatenate([lfilter(numerator, denominator, part, axis=0) for part in parts])


def can_rest(system: System) -> bool:
    """Whether a stretch may be taken to have begun at rest, so that no rows are lost to its start."""
    return isinstance(system, LinearSystem) and not system.are_states


class _Stretch:
    """A stretch whose first `warmup` measurements set the state."""

    def __init__(self, part: Trajectory, warmup: int, memory: float) -> None:
        self.part, self.first, self.memory = part, warmup, memory
        self.measured, self.inputs = part.measured, held_to_end(part.drive)
        # With a direct term, the last output cannot be predicted if its input was not logged.
        self.last = -1 if np.isnan(part.drive[-1]).any() else None
        whole = np.nan_to_num(interpolated(part.measured, len(part)))
        self.origin, self.sizes = whole[0], np.ptp(whole, axis=0) + 1e-6 * np.abs(whole[0]) + 1e-100

    def errors(self, system: System, measured: Array | float = 0.0, inputs: Array | float = 0.0) -> Array:
        """The errors with something added to the signals."""
        role = "outputs" if self.part.states is None else "states"
        signals = {role: self.measured + measured, "inputs": self.inputs + inputs if self.inputs.size else None}
        run = unchecked(self.part, **signals, setpoints=None)
        found = _innovations(system, run) if isinstance(system, LinearSystem) else residuals_of(system, run)
        return found[self.first : self.last]

    def level(self, system: System) -> Array:
        """What an offset adds. Behind a linear filter, that depends on which readings are missing."""
        if not isinstance(system, LinearSystem):
            return np.ones(self.measured[self.first : self.last].shape)
        return (self.errors(system.unchecked(offset=system.offset - self.sizes)) - self.errors(system)) / self.sizes

    def earlier(self) -> list[tuple[Array | float, Array | float]]:
        """Changes of the measurements and the inputs that stand for an unknown past."""
        head = np.arange(len(self.measured))[:, None] < self.first
        rng, count = np.random.default_rng(0), min(self.first * len(self.sizes), DECAYS)
        return [(head * self.sizes * rng.standard_normal(self.measured.shape), 0.0) for _ in range(count)]

    def tables(self, system: System, draws: Sequence[Draws]) -> tuple[Array, ...]:
        plain, moves = self.errors(system), self.inputs - self.inputs[0]
        is_filtered = isinstance(system, LinearSystem)
        used = (~np.isnan(self.measured) if is_filtered else is_predicted(system, self.part))[self.first : self.last]

        def effects(changes: Sequence[tuple[Array | float, Array | float]]) -> Array:
            columns = [self.errors(system, NUDGE * measured, NUDGE * inputs) - plain for measured, inputs in changes]
            return np.moveaxis(np.reshape(columns, (len(changes), *plain.shape)), 0, -1) / NUDGE

        drawn = [np.empty((*plain.shape, 0))]
        for form in draws:
            centre, slopes = form.linearise(self.errors)
            drawn.append((plain - centre)[..., None] - slopes)
        decays = np.exp(-np.arange(len(plain))[:, None] / np.geomspace(1, max(self.memory, 2), DECAYS))
        decays = np.broadcast_to(decays[:, None], (*plain.shape, DECAYS))
        starts = _bridged(np.dstack([np.ones(plain.shape), effects(self.earlier()), decays]), used)
        peaks = np.abs(starts).max(axis=0)
        return (
            used,
            _bridged(plain, used),
            _bridged(self.level(system), used),
            np.divide(starts, peaks, out=np.zeros(starts.shape), where=peaks > 0),
            _bridged(-effects([(0.0, moves * one) for one in np.eye(moves.shape[1])]), used),
            _bridged(np.dstack(drawn), used),
            moves[self.first : self.last],
        )


class _RestingStretch(_Stretch):
    """A stretch of a linear system, taken as moves from a rest before it. Every row counts, at any level."""

    def __init__(self, part: Trajectory, warmup: int, memory: float) -> None:
        super().__init__(part, warmup, memory)
        self.first = min(math.ceil(2 * memory), len(part)) + 1
        self.measured = np.pad(self.measured - self.origin, ((self.first, 0), (0, 0)))
        self.inputs = np.pad(self.inputs - self.inputs[0], ((self.first, 0), (0, 0)))
        self.rows = np.arange(-self.first, len(part))[:, None]

    def level(self, system: System) -> Array:
        return (self.errors(system, (self.rows >= 0) * self.sizes) - self.errors(system)) / self.sizes

    def earlier(self) -> list[tuple[Array | float, Array | float]]:
        sizes = np.ptp(self.inputs, axis=0) + 1
        spans = [(self.rows < 0) & (self.rows >= -(self.first - 1) * share) for share in (1, 0.3, 0.1)]
        return [(0.0, span * size) for size in np.diag(sizes) for span in spans[: 3 if len(sizes) < 4 else 1]]


def _innovations(system: LinearSystem, run: Trajectory) -> Array:
    """The Kalman filter's errors. One that follows missing readings is scaled to the usual size.

    Hidden states start from rest at zero, and measured ones from their first readings.
    """
    core, run = system.working_form(run)
    assert isinstance(core, LinearSystem)
    rest = np.zeros(core.state_size)
    if core.are_states:
        core = core.unchecked(K=core.A, sensor_cov=None)
    else:
        core = core.innovation_form().unchecked(offset=rest, output_offset=np.zeros(core.output_size))
    if not np.isnan(run.measured.sum()):
        states = KalmanFilter(core, rest).states(run.measured, run.drive)
        return np.asarray(run.measured - core.observe(states[:-1], run.drive))
    found = KalmanFilter(core, None if core.are_states else rest).run(run.measured, run.drive)
    return np.asarray(found.errors * np.sqrt(found.variances.min(axis=0) / found.variances))


def _bridged(table: Array, used: Array) -> Array:
    """A table of (rows, outputs, ...), with straight lines through the rows that an output does not use."""
    for output in np.flatnonzero(~used.all(axis=0)):
        known, lost = np.flatnonzero(used[:, output]), np.flatnonzero(~used[:, output])
        for column in table[:, output].reshape(len(table), -1).T:
            column[lost] = np.interp(lost, known, column[known]) if known.size else 0
    return table
