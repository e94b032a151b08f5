"""Large-sample bounds for a fit with hidden modes. They allow for not knowing which rows belong to which mode."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy

from certidyn.data.arrays import Array
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.options import Options
from certidyn.estimation.regress import fit_regression
from certidyn.families.jump.hidden_search import LEAST_VARIANCE, MixtureProblem, ModeSums, start_slopes
from certidyn.families.jump.mixture import Mixture
from certidyn.families.jump.structure import HiddenJump
from certidyn.guarantees.approximate import Spread
from certidyn.guarantees.certificate import Certificate
from certidyn.guarantees.checks.evidence import batch_count
from certidyn.guarantees.ellipsoid import Piece
from certidyn.guarantees.grading import TRANSITION_SHARE, combine
from certidyn.guarantees.interval import Interval
from certidyn.guarantees.proofs.transitions import transition_bounds
from certidyn.systems.moments import congruence

NUDGE = 1e-5
LEAST_INFORMATION = 1e-4  # in any direction, with each parameter's own scaled to 1
HIDDEN = (
    "The modes were inferred, which no theorem covers. The bound takes the number of modes as right, and the "
    "likelihood's highest peak as found."
)
EXACT = "The mode's rows mostly repeat, or hold no noise, as where a sensor is stuck or coarse. Blank or decimate them."
ALIKE = "The data does not tell this many modes apart. Fit fewer, or record more."


def certify_hidden(
    problem: MixtureProblem,
    mixture: Mixture,
    structure: HiddenJump,
    stretches: Sequence[Trajectory],
    options: Options,
    are_distinct: bool,
) -> Certificate:
    """The certificate of a likelihood's peak.

    If the model is right, a path drawn given the data is as good as the true one. So the checks run on such a path.
    """
    from certidyn.families.jump.chain_kernels import draw_path

    uniforms = np.random.default_rng(structure.rng).random(len(problem.starts))
    path = draw_path(mixture.filter(problem.columns, problem.starts)[0], problem.starts, mixture.transition, uniforms)
    paths = np.split(path, np.flatnonzero(problem.starts)[1:])
    labelled = [replace(part, modes=modes) for part, modes in zip(stretches, paths, strict=True)]
    drawn = fit_regression(structure.observed, labelled, replace(options, objection=HIDDEN)).certificate
    blocks = [
        replace(block, estimate=estimate)
        for block, estimate in zip(drawn.blocks, problem.original(mixture).coefficients, strict=True)
    ]
    repeats = np.concatenate([~np.diff(part.measured, axis=0).any(axis=1) for part in stretches])
    degenerate = np.bincount(path, repeats - 0.5, len(blocks)) > 0
    if not problem.shares_noise:
        degenerate |= np.linalg.eigvalsh(mixture.covariances)[:, 0] < 10 * LEAST_VARIANCE
    blocks = [block.without_bound(EXACT) if exact else block for block, exact in zip(blocks, degenerate, strict=True)]
    peak = _Peak(problem, mixture, np.array([block.grade != "none" for block in blocks]))
    covariance = peak.covariance() if are_distinct else None
    switches = peak.tally.switches.sum(axis=0)
    if covariance is None:
        blocks = [block if block.grade == "none" else block.without_bound(ALIKE) for block in blocks]
        bounds = Interval(mixture.transition, np.zeros(switches.shape), np.ones(switches.shape))
    else:
        blocks = [
            block if block.grade == "none" else peak.bounded(block, index, covariance)
            for index, block in enumerate(blocks)
        ]
        bounds = peak.transition(covariance, TRANSITION_SHARE * (1 - options.confidence))
    return replace(combine(drawn.layout, blocks, switches), transition=bounds)


class _Peak:
    """The likelihood near its peak, in local parameters: the coefficients, the noise's precision and the log odds.

    Those of a mode that is not `determined`, and the odds of a switch that never happens, are held fixed.
    """

    def __init__(self, problem: MixtureProblem, mixture: Mixture, determined: Array) -> None:
        self.problem, self.mixture, self.roots = problem, mixture, np.linalg.cholesky(mixture.covariances)
        count = len(problem.starts)
        self.tally = problem.expect(mixture, np.linspace(0, count, batch_count(count) + 1).astype(int))
        switches, modes = self.tally.switches.sum(axis=0), np.arange(len(determined))
        noisy = modes == 0 if problem.shares_noise else determined
        masks = (
            np.broadcast_to(determined[:, None, None], mixture.coefficients.shape),
            noisy[:, None, None] & np.tri(len(problem.base), dtype=bool),
            (switches > 0.5) & (modes != switches.argmax(axis=1)[:, None]),
        )
        self.free = np.concatenate([mask.ravel() for mask in masks])

    def covariance(self) -> Array | None:
        """The inverse of the observed information, by differences of the exact score; None if the peak is flat."""
        moved = [self._moved(NUDGE * unit) for unit in np.eye(self.free.sum())]
        scores = np.array(self.problem.each(lambda near: self._scores(near, self.problem.expect(near))[0], moved))
        information = (self._scores(self.mixture, self.tally).sum(axis=0) - scores) / NUDGE
        if not information.size or information.diagonal().min() <= 0:
            return None
        scale = np.outer(*[np.sqrt(information.diagonal())] * 2)
        values, vectors = np.linalg.eigh((information + information.T) / 2 / scale)
        return np.asarray((vectors / values) @ vectors.T / scale) if values[0] > LEAST_INFORMATION else None

    def bounded(self, block: Certificate, index: int, covariance: Array) -> Certificate:
        """A mode's certificate on a drawn path, widened to the observed information and to its sandwich form."""
        assert block.spread is not None
        problem, scores = self.problem, self._scores(self.mixture, self.tally)

        def errors(moves: Array) -> Array:
            return problem.noise_root @ self.roots[index] @ self._parts(moves)[0][:, index] @ problem.inverse_root.T

        (piece,) = block.spread.classical
        law, deviations = piece.ellipsoids[0], errors(scores @ covariance) * math.sqrt(len(scores) / (len(scores) - 1))
        widening = np.max(
            np.linalg.norm(errors(np.linalg.cholesky(covariance).T), axis=0) / (law.half_widths() + 1e-300)
        )
        law = replace(law, centre=block.estimate, right=law.right * max(widening, 1))
        spread = Spread(
            block.estimate, (Piece(piece.targets, (law,)),), deviations, block.spread.freedom, block.confidence
        )
        # The shape of the noise decides the modes, so any fault in it biases the fit.
        checks = tuple(replace(check, biases=check.name != "stated noise") for check in block.checks)
        return Certificate.approximate(
            spread,
            block.layout,
            block.scales,
            method="observed information and block sandwich",
            checks=checks,
            doubts=[] if checks else ["Too few rows are in this mode to check its noise."],
            remarks=[HIDDEN],
            least_excited=block.least_excited,
        )

    def transition(self, covariance: Array, delta: float) -> Interval:
        """The wider of the intervals on the log odds, and of those that the expected switches would give if seen."""
        value, logs = self.mixture.transition, self._parts(np.linalg.cholesky(covariance).T)[2]
        errors = np.linalg.norm(logs - (logs * value).sum(axis=2, keepdims=True), axis=0) / np.maximum(1 - value, 1e-12)
        reach, centre = -scipy.special.ndtri(delta / 2 / value.size) * errors, scipy.special.logit(value)
        seen = transition_bounds(self.tally.switches.sum(axis=0), delta)
        return Interval(
            value,
            np.minimum(seen.low, scipy.special.expit(centre - reach)),
            np.maximum(seen.high, scipy.special.expit(centre + reach)),
        )

    def _parts(self, moves: Array) -> list[Array]:
        """Rows of free parameters, each as three arrays shaped like a mixture's."""
        full = np.zeros((len(moves), len(self.free)))
        full[:, self.free] = moves
        parts = np.split(full, np.cumsum([part.size for part in self.mixture[:2]]), axis=1)
        return [part.reshape(len(moves), *like.shape) for part, like in zip(parts, self.mixture, strict=True)]

    def _moved(self, move: Array) -> Mixture:
        coefficients, precision, logs = (part[0] for part in self._parts(move[None]))
        precision = precision[:1] if self.problem.shares_noise else precision
        precision = np.eye(precision.shape[1]) + precision + precision.swapaxes(1, 2)
        weights = self.mixture.transition * np.exp(logs)
        return Mixture(
            self.mixture.coefficients + self.roots @ coefficients,
            congruence(self.roots, np.linalg.inv(precision)),
            weights / weights.sum(axis=1, keepdims=True),
        )

    def _scores(self, mixture: Mixture, tally: ModeSums) -> Array:
        """Each batch's part of the slope of the log-likelihood: the expected slope had the modes been logged."""
        maps, transition = mixture.residual_maps, mixture.transition
        pulls = np.linalg.solve(mixture.covariances, self.roots).swapaxes(1, 2)
        coefficients = pulls @ maps @ tally.grams[..., : self.problem.terms]
        excess = tally.counts[..., None, None] * mixture.covariances - congruence(maps, tally.grams)
        precision = congruence(np.linalg.inv(self.roots), excess)
        if self.problem.shares_noise:
            precision[:] = precision.sum(axis=1, keepdims=True)
        weights = tally.switches + transition * start_slopes(transition, tally.firsts)
        parts = coefficients, precision, weights - transition * weights.sum(axis=2, keepdims=True)
        return np.hstack([part.reshape(len(weights), -1) for part in parts])[:, self.free]
