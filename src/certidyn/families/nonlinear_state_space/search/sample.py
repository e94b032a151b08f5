"""Some rows of the record, with a quarter held out, on which networks are trained and compared."""

import itertools
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from certidyn.data.arrays import Array
from certidyn.estimation.results.boundedness import rearranged
from certidyn.families.committee.committee import Committee
from certidyn.families.committee.poles import pole_sets
from certidyn.families.nonlinear_state_space.free_run_error import EXACT, FreeRunError
from certidyn.families.nonlinear_state_space.network import MOST_WEIGHTS, Network
from certidyn.families.nonlinear_state_space.search.candidate import Candidate
from certidyn.families.state_space.signals import Signals
from certidyn.families.state_space.subspace import SubspaceModels

PIECE_ROWS, PIECE_SWINGS = 1000, 30  # a long run is cut into pieces of at least so many rows, and so many swings
FEWEST_BLOCKS = 16
MOST_WINDOWS = 48
REACH = 1.4  # times the logged moves: a model is soon used a little beyond its log
SLOWEST = 8  # a mode that lasts more swings than this must earn its place


def in_pieces(signals: Signals, swing: int) -> Signals:
    """The signals with their long stretches cut up. A free start for each keeps the error smooth in the weights."""
    length, edges = max(PIECE_ROWS, PIECE_SWINGS * swing), list[tuple[int, int]]()
    for first, last in signals.edges:
        cuts = np.linspace(first, last, max((last - first) // length, 1) + 1).astype(int)
        edges += itertools.pairwise(cuts)
    return replace(signals, edges=np.array(edges))


@dataclass(frozen=True, eq=False)
class Sample:
    """The last of every four blocks of rows is held out. `warmup` rows set the state of a free run.

    `swing` is how many rows the outputs take to move, and `limits` is where they saturate.
    """

    signals: Signals
    warmup: int
    swing: int
    limits: Array

    @cached_property
    def measured(self) -> Array:
        """The outputs, with NaN where a reading is missing."""
        return np.where(self.signals.is_read, self.signals.outputs, np.nan)

    @cached_property
    def committee(self) -> Candidate:
        """The plant of the linear committee, which has seen every row, as a network without units."""
        signals = self.signals
        plant, direct = Committee.of(signals, pole_sets(SubspaceModels(signals, 1))).plant
        errors = self.measured - plant.states(signals) @ plant.C.T - signals.inputs @ direct.T
        levels = np.nansum(errors, axis=0) / signals.readings
        M = np.block([[plant.A, plant.B, np.zeros((len(plant.A), 1))], [plant.C, direct, levels[:, None]]])
        network = Network(M, np.zeros((0, M.shape[1])), len(plant.A))
        while network.theta.size > MOST_WEIGHTS and network.order > 1:  # the states are balanced, the weakest last
            network = network.without_last_state()
        point = self.problem(np.zeros(1), whole=True).trial(network, plant.starts[:, : network.order])
        return Candidate.of(network, point.starts).at(point)

    def thinned(self, rows: int) -> "Sample":
        """About so many rows, as whole pieces that are spread evenly over the record; itself if it has few more."""
        signals = self.signals
        count = max(round(rows * len(signals.edges) / len(signals)), 4)
        if 1.5 * count >= len(signals.edges):
            return self
        spans = signals.edges[((np.arange(count) + 0.5) * len(signals.edges) / count).astype(int)]
        edges, kept = _end_to_end([np.arange(*span) for span in spans])
        inputs, outputs, is_read = signals.inputs[kept], signals.outputs[kept], signals.is_read[kept]
        return replace(self, signals=replace(signals, inputs=inputs, outputs=outputs, is_read=is_read, edges=edges))

    @cached_property
    def _groups(self) -> Array:
        """The five ends of each four blocks."""
        longest, groups = 4 * len(self.signals) / FEWEST_BLOCKS, []
        for first, last in self.signals.edges:
            count = max(min(round((last - first) / longest), (last - first) // (8 * self.warmup)), 1)
            cuts = np.linspace(first, last, 4 * count + 1).astype(int)
            groups += [cuts[4 * group : 4 * group + 5] for group in range(count)]
        return np.array(groups)

    @cached_property
    def held(self) -> Array:
        """Whether each row is held out."""
        held = np.zeros(len(self.signals), bool)
        for ends in self._groups:
            held[ends[3] : ends[4]] = True
        return held

    def problem(self, ridge: Array, *, whole: bool = False) -> FreeRunError:
        counted = np.ones(len(self.held)) if whole else 1.0 - self.held
        return FreeRunError(
            self.signals.inputs,
            self.measured,
            self.signals.edges,
            counted,
            ridge,
            self.limits,
            1 / (SLOWEST * self.swing),
        )

    def started(self, candidate: Candidate) -> Candidate:
        """The candidate with a start for each of these pieces."""
        edges = self.signals.edges
        rows = min(2 * self.warmup, int(np.diff(edges).min()))
        groups = np.array_split(edges[:, 0], len(edges) // MOST_WINDOWS + 1)
        return replace(candidate, starts=np.vstack([self._starts(candidate, firsts, rows) for firsts in groups]))

    def errors(self, candidate: Candidate) -> tuple[float, float]:
        """The error on the held-out rows and on the others, in free runs that start as a user's do.

        A network can spend its fitted starts on a slow mode that follows a disturbance. A run from the first
        measurements of another row shows that up.
        """
        edges, rows = self._windows
        starts = self._starts(candidate, rows[edges[:, 0]], self.warmup)
        response = candidate.network.run(starts, edges, self.signals.inputs[rows])[1].clip(*self.limits)
        squares = np.square(np.clip(response - self.measured[rows], -1e30, 1e30)) + EXACT**2
        held, other = (_typical_error(squares[kept]) for kept in (self.held[rows], ~self.held[rows]))
        return float(held), float(other)

    @cached_property
    def rearranged(self) -> tuple[Array, Array]:
        """Inputs that the log could have had, laid end to end, and their edges. Each order ends with larger moves."""
        orders = rearranged(self.signals.inputs, self.swing)
        for inputs in orders:
            inputs[-len(inputs) // 4 :] *= REACH
        edges, inputs = _end_to_end(orders)
        return inputs, edges

    def run_rearranged(self, candidate: Candidate) -> tuple[Array, Array]:
        inputs, edges = self.rearranged
        return candidate.network.run(np.tile(candidate.anchors[0], (len(edges), 1)), edges, inputs)

    def _starts(self, candidate: Candidate, firsts: Array, rows: int) -> Array:
        """The states at the rows `firsts`, each from so many measurements."""
        windows, signals = firsts[:, None] + np.arange(rows), self.signals
        return candidate.network.starts(
            candidate.anchors, signals.inputs[windows], self.measured[windows], candidate.noise
        )

    @cached_property
    def _windows(self) -> tuple[Array, Array]:
        """The edges of the scored runs when laid end to end, and their rows."""
        groups = self._groups[self._groups[:, 3] - self._groups[:, 0] >= self.warmup]
        groups = groups[:: -(-len(groups) // MOST_WINDOWS)]
        return _end_to_end([np.arange(min(ends[1], ends[3] - self.warmup), ends[4]) for ends in groups])


def _typical_error(squares: Array) -> float:
    """The root of each output's mean square, averaged over the outputs that have a reading."""
    counts = np.isfinite(squares).sum(axis=0)
    return (
        float(np.sqrt(np.nansum(squares, axis=0)[counts > 0] / counts[counts > 0]).mean()) if counts.any() else np.inf
    )


def _end_to_end(parts: list[Array]) -> tuple[Array, Array]:
    """The first row and one past the last of each part, once they are joined, and the joined parts."""
    ends = np.cumsum([0, *map(len, parts)])
    return np.column_stack([ends[:-1], ends[1:]]), np.concatenate(parts)
