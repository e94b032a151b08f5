"""The free-run error of a network, with the first state of each piece of the record left free."""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from certidyn.data.arrays import Array
from certidyn.families.nonlinear_state_space.network import Network
from certidyn.regression.solvers.predictor import Linearisation, Predictor

CHUNK_VALUES = 60_000  # derivatives that are held at a time, so that they stay in cache
BARRIER = 5.0
EXACT = 1e-7  # an error of this share of an output's spread counts as none


@dataclass(eq=False)
class Trial:
    """A network's run from the `starts` of the pieces. `noise` is each output's root-mean-square error.

    `is_cut` marks the readings that have no error: those missing, and those at a limit that the network puts beyond it.
    Once it is linearised, the starts that suit a nearby theta are starts + `shifts` - `follows` @ (change of theta).
    """

    network: Network
    starts: Array
    table: Array
    errors: Array
    is_cut: Array
    barrier: Array
    noise: Array
    cost: float
    shifts: Array | None = None
    follows: Array | None = None
    inverses: Array | None = None

    @property
    def theta(self) -> Array:
        return self.network.theta


@dataclass(frozen=True, eq=False)
class FreeRunError(Predictor[Trial]):
    """Twice the negative log-likelihood with each row `counted` by a weight, plus the sum of (`ridge` theta)^2.

    The starts are eliminated from each step by a Schur complement, so the pieces may be many. A barrier keeps the
    linear part stable. The units are bounded, so the network then cannot diverge, whatever its input or its start.
    The `outputs` are NaN where a reading is missing.
    """

    inputs: Array
    outputs: Array
    edges: Array
    counted: Array
    ridge: Array
    limits: Array
    decay: float

    @cached_property
    def is_missing(self) -> Array:
        return np.isnan(self.outputs)

    @cached_property
    def counts(self) -> Array:
        """The weight of all the readings of each output, and at least that of one."""
        return np.asarray(np.maximum(self.counted @ ~self.is_missing, 1))

    def trial(self, network: Network, starts: Array) -> Trial:
        table, response = network.run(starts, self.edges, self.inputs)
        errors, is_cut = self.outputs - response, self.is_missing
        if np.isfinite(self.limits).any():
            is_high = np.minimum(response, self.outputs) >= self.limits[1]
            is_low = np.maximum(response, self.outputs) <= self.limits[0]
            is_cut = is_cut | ((is_high | is_low) & np.isfinite(response))
        errors[is_cut] = 0
        with np.errstate(over="ignore", invalid="ignore"):
            noise = np.sqrt(self.counted @ np.square(errors) / self.counts + EXACT**2)
        cost = 2 * self.counts @ np.log(noise) + np.square(self.ridge * network.theta).sum()
        barrier = self._barrier(network)
        cost += barrier[:, -1] @ barrier[:, -1]
        return Trial(network, starts, table, errors, is_cut, barrier, noise, float(cost if cost < np.inf else np.inf))

    def _barrier(self, network: Network) -> Array:
        """A row of [J e] for each pole of the linear part that fades by less than `decay` a sample."""
        order = network.order
        if not np.isfinite(network.M).all():
            return np.full((1, 1), np.inf)
        poles, right = np.linalg.eig(network.M[:order, :order])
        slow = np.flatnonzero(np.abs(poles) > 1 - self.decay)
        rows, gaps = np.zeros((len(slow), network.M.size + network.W.size + 1)), 1 - np.abs(poles[slow])
        if (gaps <= 0).any():
            rows[:, -1] = np.inf
        elif len(slow):
            left, slopes = np.linalg.pinv(right), np.zeros(network.M.shape)
            for row, index, gap in zip(rows, slow, gaps, strict=True):
                slopes[:order, :order] = (np.sign(poles[index]).conj() * np.outer(left[index], right[:, index])).real
                row[: slopes.size], row[-1] = BARRIER / gap * slopes.ravel(), BARRIER * np.log(gap / self.decay)
        return rows

    def evaluate(self, theta: Array, near: Trial | None = None) -> Trial:
        assert near is not None and near.shifts is not None and near.follows is not None
        trial = self.trial(near.network.at(theta), near.starts + near.shifts - near.follows @ (theta - near.theta))
        if not trial.cost < near.cost:
            near.shifts = near.shifts / 2  # the solver will shorten the step, and cannot see this part of it
        return trial

    def linearise(self, point: Trial, batches: int = 1) -> Linearisation:
        from certidyn.families.nonlinear_state_space.kernels import fill_slopes
        from certidyn.systems.kernels import frozen

        (M, W, order), theta, outputs = point.network, point.theta, len(point.noise)
        size, weights = len(theta), np.sqrt(self.counted)[:, None] * ~point.is_cut / point.noise
        whitened, kept = weights * point.errors, np.r_[:size, size + order]
        chunk = max(CHUNK_VALUES // (size * outputs), 64)
        slopes, cuts = (
            np.empty((chunk, outputs, size + order + 1)),
            np.linspace(0, len(weights), batches + 1).astype(int),
        )
        sums, solved, inverses = np.zeros((batches, size + 1, size + 1)), [], []
        for first, last in self.edges:
            carried, grams = np.eye(order, size + order, size), dict[int, Array]()
            ends = sorted({*range(first, last, chunk), *cuts[(first < cuts) & (cuts < last)], last})
            for begin, end in itertools.pairwise(ends):
                fill_slopes(frozen(M), frozen(W), point.table[begin:end], weights[begin:end], carried, slopes)
                slopes[: end - begin, :, -1] = whitened[begin:end]
                rows, batch = slopes[: end - begin].reshape(-1, size + order + 1), cuts.searchsorted(begin, "right") - 1
                with np.errstate(over="ignore", invalid="ignore"):
                    grams[batch] = grams.get(batch, 0) + rows.T @ rows
            own = np.sum([gram[size:-1] for gram in grams.values()], axis=0)
            if not np.isfinite(own).all():  # the run is chaotic
                return Linearisation(np.full(sums.shape, np.nan))
            damping = (1 + 1e-9 * own[:, size:-1].trace()) * np.eye(order)  # a start moves by about 1 at most
            grams[batch][size:-1, size:-1] += damping
            inverses.append(np.linalg.inv(own[:, size:-1] + damping))
            solved.append(inverses[-1] @ own[:, kept])
            for batch, gram in grams.items():
                cross = gram[size:-1, kept] - gram[size:-1, size:-1] @ solved[-1] / 2
                taken = cross.T @ solved[-1]
                sums[batch] += gram[kept][:, kept] - taken - taken.T
        both = np.array(solved)
        point.follows, point.shifts, point.inverses = both[..., :-1], both[..., -1], np.array(inverses)
        prior = np.vstack([np.column_stack([np.diag(self.ridge), -self.ridge * theta]), point.barrier])
        return Linearisation(sums + prior.T @ prior / batches)

    def score_of(self, trial: Trial, point: Trial) -> Array | None:
        from certidyn.families.nonlinear_state_space.kernels import pull_back
        from certidyn.systems.kernels import frozen

        assert point.follows is not None and point.inverses is not None
        M, W, order = point.network
        pulls = np.empty((len(self.outputs), len(M)))
        pulls[:, order:] = self.counted[:, None] * trial.errors / point.noise**2
        on_units, on_starts = np.empty((len(pulls), len(W))), np.zeros(point.starts.shape)
        pull_back(frozen(M), frozen(W), point.table, self.edges, pulls, on_units, on_starts)
        trial.follows, trial.shifts = point.follows, np.einsum("pij,pj->pi", point.inverses, on_starts)
        score = np.append(pulls.T @ point.table, on_units.T @ point.table[:, : W.shape[1]])
        walls = point.barrier[:, :-1]
        score += walls.T @ (point.barrier[:, -1] - walls @ (trial.theta - point.theta))
        return score - np.einsum("pi,pic->c", on_starts, point.follows) - self.ridge**2 * trial.theta
