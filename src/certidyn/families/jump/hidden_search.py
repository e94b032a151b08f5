"""Maximise the likelihood of a switching regression by expectation-maximisation (EM), from several starts.

The search works on standardised rows: orthonormal terms, and the whitened residuals of the one-mode fit as targets.
So neither units nor levels affect it.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.structure import Regression
from certidyn.families.jump.mixture import Mixture
from certidyn.regression.least_squares import solve_free
from certidyn.regression.spans import cache_spans
from certidyn.regression.statistics import Statistics
from certidyn.regression.threads import Item, Outcome, in_threads
from certidyn.systems.modes import stationary_distribution

LEAST_VARIANCE = 1e-10  # of the one-mode residuals': the likelihood stays finite where a mode fits its rows exactly
LEAST_CHANCE = 1e-12
FINALISTS = 3
FEWEST_THREADED_ROWS = 30_000
HOPELESS = 10  # in log-likelihood


class SearchStage(NamedTuple):
    """Climb for so many cycles of three EM steps, or until a cycle gains less log-likelihood than `gain`."""

    cycles: int
    gain: float


SCREEN, SHORTLIST, FINAL = SearchStage(5, 1e-2), SearchStage(25, 1e-3), SearchStage(300, 1e-6)


class ModeSums(NamedTuple):
    """What the rows are expected to hold, for each batch of them.

    `grams` are each mode's Gram matrices and `counts` its rows. `firsts` sums the chances at the starts of the chain.
    """

    grams: Array
    counts: Array
    switches: Array
    firsts: Array
    log_likelihood: float


class Candidate(NamedTuple):
    """`is_sound` says that every mode has rows to spare and noise that has not collapsed."""

    is_sound: bool
    log_likelihood: float
    has_converged: bool
    mixture: Mixture


@dataclass(frozen=True, eq=False)
class MixtureProblem:
    """The standardised rows of some stretches. A coefficient D stands for `base + noise_root D inverse_root'`."""

    columns: Array
    starts: Array
    base: Array
    inverse_root: Array
    noise_root: Array
    shares_noise: bool

    @classmethod
    def of(cls, one_mode: Regression, stretches: Sequence[Trajectory], shares_noise: bool) -> "MixtureProblem":
        layout = one_mode.layout(stretches[0].channels)
        tables = [one_mode.rows(layout, part.measured, part.drive, None).table for part in stretches]
        table, size = np.vstack(tables), len(layout.terms)
        solution = solve_free(Statistics.of(table, layout.has_constant), size)
        covariance = solution.residual_squares / len(table)
        floor = 1e-12 * covariance.diagonal() + (1e3 * solution.rounding) ** 2 + 1e-200
        noise_root, inverse_root = (
            np.linalg.cholesky(covariance + np.diag(floor)),
            solution.inverse_root * len(table) ** 0.5,
        )
        residuals = table[:, size:] - table[:, :size] @ solution.coefficients.T
        columns = np.vstack([inverse_root.T @ table[:, :size].T, np.linalg.inv(noise_root) @ residuals.T])
        starts = np.concatenate([np.arange(len(part)) == 0 for part in tables])
        return cls(columns, starts, solution.coefficients, inverse_root, noise_root, shares_noise)

    @property
    def terms(self) -> int:
        return self.inverse_root.shape[1]

    def original(self, mixture: Mixture) -> Mixture:
        """A mixture in the log's own units."""
        coefficients = self.base + self.noise_root @ mixture.coefficients @ self.inverse_root.T
        return Mixture(coefficients, self.noise_root @ mixture.covariances @ self.noise_root.T, mixture.transition)

    def expect(self, mixture: Mixture, edges: Array | None = None) -> ModeSums:
        """The E step, for each batch of rows between `edges`. The log-likelihood is in the log's own units."""
        edges = np.array([0, len(self.starts)]) if edges is None else edges
        weights, switches, log_likelihood = mixture.smooth(self.columns, self.starts, edges)
        spans = list(map(slice, edges[:-1], edges[1:]))
        return ModeSums(
            np.array([_grams(self.columns[:, span], weights[:, span]) for span in spans]),
            np.add.reduceat(weights, edges[:-1], axis=1).T,
            switches,
            np.array([weights[:, span][:, np.flatnonzero(self.starts[span])].sum(axis=1) for span in spans]),
            log_likelihood - len(self.starts) * float(np.log(self.noise_root.diagonal()).sum()),
        )

    def maximise(self, tally: ModeSums, transition: Array) -> Mixture:
        """The M step, from a tally of one batch and the present transition matrix."""
        improved = _improved_transition(transition, tally.switches[0], tally.firsts[0])
        return Mixture(*self._regressions(tally.grams[0], tally.counts[0]), improved)

    def search(self, modes: int, restarts: int, seed: int, rival: float = -math.inf) -> Candidate:
        """The best of some climbs, with its modes in falling order of frequency. A sound one beats any that is not.

        The last and longest climb is spared if the log-likelihood stays well below that of a `rival`.
        """
        rng = np.random.default_rng(seed)
        starts = [self._start(modes, index, rng) for index in range(restarts if modes > 1 else 1)]
        found = self.each(partial(self._climb, stage=SCREEN), starts)
        for count, stage in ((FINALISTS, SHORTLIST), (1, FINAL)):
            found.sort(key=lambda candidate: candidate[:2], reverse=True)
            if stage is not FINAL or found[0].log_likelihood > rival - HOPELESS:
                found = self.each(partial(self._climb, stage=stage), [candidate.mixture for candidate in found[:count]])
        coefficients, covariances, transition = found[0].mixture
        order = np.argsort(-stationary_distribution(transition), kind="stable")
        return found[0]._replace(mixture=Mixture(coefficients[order], covariances[order], transition[order][:, order]))

    def each(self, work: Callable[[Item], Outcome], items: Sequence[Item]) -> list[Outcome]:
        """Some passes over the rows, side by side where they are long enough."""
        return in_threads(work, items) if len(self.starts) >= FEWEST_THREADED_ROWS else list(map(work, items))

    def _climb(self, mixture: Mixture, stage: SearchStage) -> Candidate:
        """EM, with each two steps extrapolated (Varadhan and Roland's SQUAREM) where that raises the likelihood."""
        tally, gain = self.expect(mixture), math.inf
        for _ in range(stage.cycles):
            first = self.maximise(tally, mixture.transition)
            middle = self.expect(first)
            second, reached = self.maximise(middle, first.transition), None
            with suppress(np.linalg.LinAlgError):  # the leap may leave the covariances indefinite
                leap = _extrapolated(mixture, first, second)
                landed = self.expect(leap)
                if landed.log_likelihood >= middle.log_likelihood:
                    reached = self.maximise(landed, leap.transition)
            mixture, before = reached or second, tally.log_likelihood
            tally = self.expect(mixture)
            if (gain := tally.log_likelihood - before) < stage.gain:
                break
        has_rows = tally.counts.min() > len(self.columns)
        has_noise = self.shares_noise or np.linalg.eigvalsh(mixture.covariances).min() > 10 * LEAST_VARIANCE
        return Candidate(bool(has_rows and has_noise), tally.log_likelihood, gain < SHORTLIST.gain, mixture)

    def _regressions(self, grams: Array, counts: Array) -> tuple[Array, Array]:
        size, targets = self.terms, len(self.base)
        ridge = 1e-12 * (counts[:, None, None] + 1) * np.eye(size)
        coefficients = np.linalg.solve(grams[:, :size, :size] + ridge, grams[:, :size, size:]).swapaxes(1, 2)
        squares = grams[:, size:, size:] - coefficients @ grams[:, :size, size:]
        if self.shares_noise:
            squares[:], counts = squares.sum(axis=0), np.full(len(counts), counts.sum())
        values, vectors = np.linalg.eigh(squares / np.maximum(counts, 1e-9)[:, None, None])
        values = np.maximum(values, LEAST_VARIANCE).reshape(-1, 1, targets)
        return coefficients, (vectors * values) @ vectors.swapaxes(1, 2)

    def _start(self, modes: int, index: int, rng: np.random.Generator) -> Mixture:
        """Each mode fitted to rows of its own: in turn a random window, and rows whose residuals lean one way."""
        count, (terms, residuals) = len(self.starts), np.split(self.columns, [self.terms])
        weights = np.full((modes, count), 1 / count)
        if index % 2:
            length = min(int(len(self.columns) * 2 ** rng.uniform(1, 4)), max(count // modes, 1))
            for row, first in zip(weights, rng.integers(count - length + 1, size=modes), strict=True):
                row[first : first + length] = 1
        else:
            forms = rng.standard_normal((modes, len(residuals), len(terms)))
            leanings = np.array([np.einsum("ij,ij->j", form @ terms, residuals) for form in forms])
            if not self.shares_noise:
                leanings += rng.standard_normal((modes, 1)) * (np.square(residuals).sum(axis=0) - len(residuals))
            sums, reach, rows = leanings.cumsum(axis=1), int(2 ** rng.uniform(0, 4)), np.arange(count)
            local = sums[:, np.minimum(rows + reach - 1, count - 1)] - sums[:, np.maximum(rows - reach, 0)]
            weights[(local / (local.std(axis=1, keepdims=True) + 1e-300)).argmax(axis=0), rows] = 1
        stay = rng.uniform(0.5, 0.95)
        transition = stay * np.eye(modes) + (1 - stay) / modes
        return Mixture(*self._regressions(_grams(self.columns, weights), weights.sum(axis=1)), transition)


def start_slopes(transition: Array, firsts: Array) -> Array:
    """The derivatives of sum_i firsts[i] log(stationary[i]) in the entries of the transition matrix."""
    shares = np.maximum(stationary_distribution(transition), LEAST_CHANCE**2)
    pull = np.linalg.solve(np.eye(len(shares)) - transition + shares, (firsts / shares).T).T
    return np.asarray(shares[:, None] * pull[..., None, :])


def _improved_transition(transition: Array, switches: Array, firsts: Array) -> Array:
    """A step towards the best matrix. The starts of the chain also depend on it, so the counts alone do not give it."""

    def merit(matrix: Array) -> float:
        return float(np.sum(switches * np.log(matrix)) + firsts @ np.log(stationary_distribution(matrix) + 1e-300))

    slopes = start_slopes(transition, firsts)
    proposal = _stochastic(switches + transition * (slopes - slopes.min(axis=1, keepdims=True)))
    least = merit(transition)
    for _ in range(8):
        if merit(proposal) >= least:
            return proposal
        proposal = (proposal + transition) / 2
    return transition


def _extrapolated(start: Mixture, first: Mixture, second: Mixture) -> Mixture:
    points = [(*mixture[:2], np.log(mixture.transition)) for mixture in (start, first, second)]
    moves = [(b - a, c - 2 * b + a) for a, b, c in zip(*points, strict=True)]
    speed, bend = (sum(float(np.square(move[order]).sum()) for move in moves) for order in (0, 1))
    length = min(max(math.sqrt(speed / (bend + 1e-300)), 1), 100)
    *others, logs = (a + 2 * length * r + length**2 * v for a, (r, v) in zip(points[0], moves, strict=True))
    return Mixture(others[0], others[1], _stochastic(np.exp(logs - logs.max(axis=1, keepdims=True))))


def _stochastic(weights: Array) -> Array:
    weights = np.maximum(weights, LEAST_CHANCE * weights.sum(axis=1, keepdims=True) + 1e-300)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def _grams(columns: Array, weights: Array) -> Array:
    grams = np.zeros((len(weights), len(columns), len(columns)))
    for span in cache_spans(columns.shape[1], min(len(columns), 16)):
        grams += (weights[:, None, span] * columns[:, span]) @ columns[:, span].T
    return grams
