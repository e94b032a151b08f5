"""Find the modes on Fourier lines: add the peaks of the errors, and drop those that noise explains as well.

A missing mode can pass for a peak of the noise, so the search ends only when vector fitting gains nothing either.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy

from certidyn.data.arrays import Array
from certidyn.estimation.line_noise import LineNoise
from certidyn.estimation.lines import Lines
from certidyn.families.state_space.modal import FASTEST_DECAY, ModalPoint, ModalProblem, ModalSum, real_pair
from certidyn.families.state_space.vector_fitting import relocated, with_modes

MOST_ROUNDS = 16
MOST_RELOCATED = 10  # pairs that vector fitting gets beyond the present ones
MOST_ADDED, LESSER = 6, 0.1  # in one round, of which none promises less than this share of what the best does
SPARE_STATES = 4  # beyond a stated order, so that the search can choose which modes to keep
DOUBTFUL = 2  # a mode whose evidence is under so many times its price is tried without
HARDLY_SWINGS = 0.3  # radians for each factor of e
SLIGHT = 0.02  # a gain in deviance for each line, for which no further round is spent
SATELLITE = 0.15  # of the response at a resonance: by so much a structure that is not quite linear may distort its peak
SHARED = 0.6  # the distance between two modes, in decay rates, within which they share a peak
MAIN, OVERWHELMING = 0.2, 5.0  # a share of the response around a mode, and its evidence over its price
EXACT_FIT = 1e-4  # of the response; under such errors the plant is linear
UNEXPLAINED = 1e-3  # the least share of a new mode's response that counts as not being that of the others


@dataclass(frozen=True, eq=False)
class ModalFit:
    """A `point` and the `problem` with its noise. That also peaks at the rates of the modes that were `rejected`."""

    problem: ModalProblem
    point: ModalPoint
    rejected: Array

    @property
    def modes(self) -> ModalSum:
        return self.point.modes

    @property
    def price(self) -> float:
        return math.log(2 * self.point.errors.size)

    @cached_property
    def score(self) -> float:
        """BIC, in which a peak of the noise counts as one parameter."""
        size = len(self.point.theta) + len(self.modes) + len(self.rejected)
        return self.problem.noise.deviance(self.point.errors) + self.price * size

    def settled(self, modes: ModalSum, rounds: int = 2, tolerance: float | None = None) -> "ModalFit":
        """The fit from these modes, by turns with that of its noise. By default it is only exact enough to choose."""
        problem, tolerance = self.problem, tolerance or 1 + SLIGHT / 10 * self.point.errors.size
        for _ in range(rounds):
            before, point = problem.at(modes).cost, problem.refined(modes, 8, tolerance)
            problem, modes = problem.renoised(point, self.rejected), point.modes
            if before - point.cost < self.price * tolerance:
                break
        return ModalFit(problem, point, self.rejected)

    def started(self, modes: ModalSum) -> "ModalFit":
        """The fit from these modes, some of which are new. Their poles move only once the rest has made room."""
        start = self.problem.refined(modes, 1, 1.0, moves_poles=False).modes
        # A first full step could leave a sharp mode undamped between two lines, from where it does not come back.
        return self.settled(self.problem.refined(start, 2, 1.0, decays=-start.rates.real / 4).modes, 3)

    def neighboured(self) -> list[int]:
        """The modes that share a peak with another, by the decay rate of the wider of the two."""
        rates = np.where(self.modes.swings, self.modes.rates, np.nan)
        is_near = np.abs(rates.imag[:, None] - rates.imag) < -SHARED * np.minimum(rates.real[:, None], rates.real)
        return [int(index) for index in np.flatnonzero(is_near.sum(axis=1) > 1)]

    def is_supported(self) -> Array:
        """Whether each mode has overwhelming `support`, or else a main part in the response around it.

        Distortion earns small modes a little support, and among close modes Wald's test gives large ones too little.
        """
        squares = (np.abs(np.outer(state, c)) ** 2 for state, c in zip(self.point.states[0], self.modes.c, strict=True))
        parts, support = np.array([self.relative(own, index) for index, own in enumerate(squares)]), self.support()
        return np.asarray((support > OVERWHELMING) | (parts * np.minimum(support, 1) > MAIN))

    def beats(self, other: "ModalFit") -> bool:
        return self.score < other.score - max(self.price, SLIGHT * self.point.errors.size)

    def without(self, dropped: Array) -> "ModalFit":
        """The fit in which noise may take the place of some modes."""
        rest = self.modes.only(np.setdiff1d(np.arange(len(self.modes)), dropped))
        rejected = np.append(self.rejected, self.modes.rates[dropped])
        fit = replace(self, rejected=rejected).settled(rest)
        plain = ModalFit(fit.problem.renoised(fit.point, self.rejected), fit.point, self.rejected)
        return min(fit, plain, key=lambda one: one.score)

    @cached_property
    def shares(self) -> list[Array]:
        """For each mode, the squares of that part of its response which the others could not take over (Wald)."""
        modes, root, shares = self.modes, self.problem.linearise(self.point).inverse_root, []
        for index, (places, c) in enumerate(zip(modes.places.swapaxes(0, 1), modes.c, strict=True)):
            strengths = places[:, 1 : -len(c)][places[:, 1 : -len(c)] >= 0]
            evidence = np.sum(np.linalg.lstsq(root[:, strengths].T, modes.theta[strengths])[0] ** 2)
            squares = np.abs(self.point.states[:, index].T @ np.array([c, c.conj()])) ** 2
            shares.append(squares * evidence / (2 * np.sum(squares / self.problem.noise.variance) + 1e-300))
        return shares

    def support(self) -> Array:
        """About how much worse noise would explain each mode's share, over the price of the mode."""
        deviances = [2 * np.log1p(share / self.problem.noise.variance).sum() for share in self.shares]
        return np.asarray(deviances / (self.price * self.modes.free.sum(axis=(0, 2))))

    def relative(self, squares: Array, index: int) -> float:
        """The size of a change with these `squares` beside the response, on the lines around one mode."""
        near, change = np.abs(self.point.fractions[0, index]) ** 2, squares.sum(axis=1)
        response = np.sum(np.abs(self.problem.lines.outputs - self.point.errors) ** 2, axis=1)
        return math.sqrt(np.average(change / (response + change + 1e-300), weights=near))


def find_modes(lines: Lines, direct: Array, order: int | None, most: int) -> ModalFit:
    """The model of the `order` given, or else the best of up to `most` states. It has at least one."""
    outputs, most = lines.outputs.shape[1], order + SPARE_STATES if order else most
    none = ModalSum(
        np.empty((0, 1 + lines.drive.shape[1] + outputs), complex),
        np.empty(0, bool),
        np.empty(0, int),
        np.zeros((outputs, direct.shape[1])),
    )
    # A mode that is still missing would pass for strong noise, so the search starts under even weights.
    even = ModalProblem(lines, direct, LineNoise(lines.least_variance + np.mean(np.abs(lines.outputs) ** 2, axis=0)))
    fit = ModalFit(even, even.refined(none, 2 * bool(direct.size), 1.0), np.empty(0, complex))
    best = fit.settled(fit.modes)
    if order and 2 * MOST_ADDED < order < lines.outputs.size // (2 * none.numbers.shape[1]):
        fit = best = min(best, _pruned(_relocated(best, most // 2 + SPARE_STATES, most)), key=lambda one: one.score)
    for _ in range(MOST_ROUNDS):
        affordable = (lines.outputs.size - len(fit.point.theta)) // none.numbers.shape[1]
        room = min(most - fit.modes.order, affordable)
        rates = _promising(fit, room, fit.price)
        trials = [_pruned(_grown(fit, rates))] if rates else []
        if room > 1 and not (trials and trials[0].beats(best)):
            trials.append(_pruned(_relocated(fit, min(room // 2, MOST_RELOCATED), most)))
        has_gained = any(one.beats(best) for one in trials)
        fit = best = min([best, *trials], key=lambda one: one.score)
        if not has_gained:
            break
    best = _unpaired(best)
    while order and best.modes.order > order:
        best = best.without(np.argsort(best.support())[:1])
    while (room := (order or 1) - best.modes.order) > 0:
        best = _grown(best, _promising(best, room, -1.0)[:1])
    return _steady(best.settled(best.modes, 4, 0.05))


def _grown(fit: ModalFit, rates: list[complex]) -> ModalFit:
    return fit.started(with_modes(fit.problem, fit.modes, np.array(rates)))


def _pruned(fit: ModalFit) -> ModalFit:
    """Without the modes that do not earn their parameters. Those that seem not to are first tried all at once."""
    while len(fit.modes):
        support = fit.support()
        weak, doubtful = np.flatnonzero(support < 1), np.argsort(support)[: min(np.sum(support < DOUBTFUL), 2)]
        trials = map(fit.without, [weak] * (len(weak) > 1) + list(doubtful[:, None]))
        if (smaller := next((one for one in trials if one.score < fit.score), None) or _merged(fit)) is None:
            break
        fit = smaller
    return fit


def _merged(fit: ModalFit) -> ModalFit | None:
    """Without a mode that shares its peak with another and hardly changes it.

    Where frequency or damping depend on the amplitude, any number of such modes would be significant.
    """
    sizes = {index: fit.relative(fit.shares[index], index) for index in fit.neighboured()}
    for index in sorted(sizes, key=sizes.__getitem__)[:2]:
        is_exact = fit.relative(np.abs(fit.point.errors) ** 2, index) < EXACT_FIT
        if sizes[index] < (EXACT_FIT if is_exact else SATELLITE):
            smaller = fit.without(np.array([index]))
            if fit.relative(np.abs(smaller.point.errors - fit.point.errors) ** 2, index) < SATELLITE:
                return smaller
    return None


def _relocated(fit: ModalFit, added: int, most: int) -> ModalFit:
    """The fit of up to `most` states after vector fitting, with more pairs where the errors are large.

    Close modes hide each other from `_peaks`, and only moving all poles at once tells them apart.
    """
    problem, lines = fit.problem, fit.problem.lines
    sizes = np.cumsum(np.linalg.norm(fit.point.errors, axis=1) * lines.inside)
    angles = lines.angles[np.searchsorted(sizes, (np.arange(added) + 0.5) / added * sizes[-1])]
    rates = relocated(problem, np.append(fit.modes.rates, angles * (1j - 0.01 * (1 + np.arange(added) / added))))
    modes = with_modes(problem, fit.modes.only(np.empty(0, int)), rates)
    point = problem.at(modes)
    noise, gains = problem.renoised(point, fit.rejected).noise, np.zeros(len(modes))
    for index, c in enumerate(modes.c):
        gains[index] = 2 * np.log1p(np.abs(np.outer(point.states[0, index], c)) ** 2 / noise.variance).sum()
    ranks = np.argsort(-gains)
    is_kept = (gains[ranks] > fit.price * modes.numbers.shape[1]) & (np.cumsum(1 + modes.swings[ranks]) <= most)
    return replace(fit, problem=replace(problem, noise=noise)).started(modes.only(ranks[is_kept]))


def _unpaired(fit: ModalFit) -> ModalFit:
    """With one real pole in place of a pair that hardly swings, where that serves as well."""
    rates = fit.modes.rates
    for rate in rates[fit.modes.swings & (rates.imag < -HARDLY_SWINGS * rates.real)]:
        others = fit.modes.only(np.arange(len(fit.modes)) != np.abs(fit.modes.rates - rate).argmin())
        single = fit.settled(with_modes(fit.problem, others, np.array([rate.real + 0j])))
        fit = min(fit, single, key=lambda one: one.score)
    return fit


def _steady(fit: ModalFit) -> ModalFit:
    """Without the transients, if the record needs none. A blow of a hammer could not be told from them."""
    lines, modes = fit.problem.lines, fit.modes
    if not lines.transients.size or not lines.inputs.size:
        return fit
    numbers = np.delete(modes.numbers, np.s_[1 + lines.inputs.shape[1] : -len(modes.direct)], axis=1)
    problem = replace(fit.problem, lines=replace(lines, transients=lines.transients[:, :0]))
    start = problem.refined(replace(modes, numbers=numbers), 2, 1.0, moves_poles=False)
    if start.cost > 2 * fit.problem.at(modes).cost:
        return fit
    return min(fit, replace(fit, problem=problem).settled(start.modes, 3, 0.05), key=lambda one: one.score)


def _promising(fit: ModalFit, room: int, least: float) -> list[complex]:
    """The rates of new modes, of `room` states in all, that promise more than the `least` for each parameter.

    They are the best peaks within the band and the best pole outside it.
    """
    lines = fit.problem.lines
    low, high = max(lines.span[0] / 2, 2 * lines.slowest), lines.span[1]
    lags = -np.geomspace(low / 2, min(4 * high, FASTEST_DECAY / 2), 8)
    outside = np.minimum([low, 1.8 * low, 1.1 * high, 1.4 * high, 2 * high], 3.1) * (1j - 0.05)
    peaks = _peaks(fit)
    rates = np.concatenate([peaks, outside, lags])
    shapes, gains = _novelty(fit, rates)
    is_peak = np.arange(len(rates)) < len(peaks)
    chosen: list[complex] = []
    least *= 1 + lines.drive.shape[1] + lines.outputs.shape[1]
    gains[is_peak & (gains < LESSER * gains[is_peak].max())] = -np.inf
    gains[~is_peak & (gains < gains[is_peak].max() / 2) & (room > 1)] = -np.inf
    while len(chosen) < MOST_ADDED:
        gains[room < 1 + (rates.imag != 0)] = -np.inf
        if gains[best := gains.argmax()] < least:
            break
        chosen.append(complex(rates[best]))
        room -= 1 + bool(rates[best].imag)
        gains[(is_peak == is_peak[best]) & ((np.abs(shapes.conj() @ shapes[best]) > 0.5) | ~is_peak)] = -np.inf
    return chosen


def _peaks(fit: ModalFit) -> Array:
    """The rates at which the errors look most like a resonance, by a matched filter of each width along the lines."""
    lines, precision = fit.problem.lines, 1 / fit.problem.noise.variance.T[:, None]
    count, size = len(lines), scipy.fft.next_fast_len(2 * len(lines))
    drive = (lines.inputs if lines.inputs.size else lines.transients).T
    overlaps = scipy.fft.fft(precision * drive.conj() * fit.point.errors.T[:, None], size)
    powers = scipy.fft.rfft(precision * np.abs(drive) ** 2, size)
    steps, places, rates, gains = scipy.fft.fftfreq(size, 1 / size), np.arange(count), [], []
    for width in lines.sources * 3 ** np.arange(max(int(math.log(count / lines.sources, 3)), 1)):
        shape = 1 / (0.7 * width + 1j * steps)
        found = np.abs(scipy.fft.ifft(overlaps * scipy.fft.fft(shape))[..., :count]) ** 2
        usual = scipy.fft.irfft(powers * scipy.fft.rfft(np.abs(shape) ** 2), size)[..., :count]
        gains.append((found / (np.abs(usual) + 1e-12 * usual.max(axis=2, keepdims=True) + 1e-300)).sum(axis=(0, 1)))
        reach = lines.angles[np.minimum(places + width, count - 1)] - lines.angles[np.maximum(places - width, 0)]
        rates.append(1j * lines.angles - np.maximum(0.35 * reach, 100 * lines.slowest))
    every, promise = np.array(rates)[:, lines.inside].ravel(), np.array(gains)[:, lines.inside].ravel()
    peaks: list[complex] = []
    while len(peaks) < 2 * MOST_ADDED and promise.max() >= 0:
        peaks.append(best := every[promise.argmax()])
        promise[np.abs(every - best) < -1.2 * np.minimum(every.real, best.real)] = -1
    return np.array(peaks)


def _novelty(fit: ModalFit, rates: Array) -> tuple[Array, Array]:
    """For a new mode at each rate: its weighted shape along the lines, and about how much it would lower the cost.

    Only that part of it counts which the present modes could not follow.
    """
    problem, lines = fit.problem, fit.problem.lines
    drive = (lines.inputs if lines.inputs.size else lines.transients).T
    trial = replace(fit.modes, numbers=rates[:, None])
    fractions, features = real_pair(trial.fractions(lines)), problem.features(fit.point).view(float)
    new = np.ascontiguousarray(fractions[:, :, None] * drive).reshape(-1, len(lines)).view(float)
    gains = np.zeros(len(new))
    for weights, errors in zip(problem.noise.weights.T, fit.point.errors.T, strict=True):
        old, own = features * weights.repeat(2), new * weights.repeat(2)
        sizes, gram, shared = np.einsum("ij,ij->i", own, own), old @ old.T, old @ own.T
        gram += np.diag(1e-9 * gram.diagonal() + 1e-300)
        left = sizes - np.einsum("ij,ij->j", shared, np.linalg.solve(gram, shared))
        gains += (own @ (weights * errors).view(float)) ** 2 / (np.maximum(left, 0) + UNEXPLAINED * sizes + 1e-300)
    shapes = trial.fractions(lines)[0] * np.linalg.norm(drive, axis=0) * problem.noise.weights.mean(axis=1)
    return shapes / np.linalg.norm(shapes, axis=1, keepdims=True), gains.reshape(2, len(rates), -1).sum(axis=(0, 2))
