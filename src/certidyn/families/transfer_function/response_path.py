"""The transfer function with dead time that fits one measured response, among all the forms that are left open."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.polynomial.polynomial import polyval

from certidyn.data.arrays import Array
from certidyn.estimation.line_noise import LineNoise
from certidyn.estimation.lines import Lines
from certidyn.families.transfer_function.choices import PathChoices
from certidyn.families.transfer_function.form import OutputForm, PathForm, denominator_of, lags_of
from certidyn.families.transfer_function.naming import Units, form_values, named_values
from certidyn.regression.solvers.levenberg import minimise
from certidyn.regression.solvers.predictor import Linearisation, Predictor
from certidyn.systems.disturbance import WHITE
from certidyn.systems.parameters import Parameter

MOST_CHOSEN_POLES, PATIENCE = 8, 2  # the search ends after so many poles in a row that earn nothing
REFINED_FORMS = 3  # for each number of poles
START_LINES, START_ROUNDS = 200, 4
ALIASES = np.arange(-6, 7)  # of each frequency, that make up a sampled response

Limits = Callable[[PathForm], tuple[Parameter, ...]]


@dataclass(frozen=True, eq=False)
class PathPoint:
    """`theta` holds the free ones of the named parameters."""

    theta: Array
    errors: Array
    cost: float


@dataclass(frozen=True, eq=False)
class PathProblem(Predictor[PathPoint]):
    """Least squares on the `lines` of one response under a given `noise`, over the named parameters of a `form`."""

    lines: Lines
    units: Units
    form: PathForm
    limits: tuple[Parameter, ...]
    noise: LineNoise

    @cached_property
    def is_free(self) -> Array:
        return np.array([one.is_free for one in self.limits])

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        low, high = np.array([(one.low, one.high) for one in self.limits]).T
        return low[self.is_free], high[self.is_free]

    def values(self, theta: Array) -> tuple[Array, float, Array]:
        """The coefficients of D from s up, the delay and those of N, with time in samples."""
        named = np.array([*(one.value for one in self.limits), 0.0])
        named[:-1][self.is_free] = theta
        values = form_values(OutputForm((self.form,), WHITE), named, np.empty(0), self.units)
        return values[: self.form.poles], values[self.form.poles], values[self.form.poles + 1 : -1] / self.units.size

    def response(self, theta: Array) -> Array:
        denominator, delay, numerator = self.values(theta)
        angles, below = self.lines.angles, np.append(1, denominator)
        s = 1j * (angles + 2 * np.pi * ALIASES[:, None] if self.lines.is_sampled else angles)
        rational = polyval(s, numerator) / (polyval(s, below) * s**self.form.integrators)
        if not self.lines.is_sampled:
            return np.asarray(rational * np.exp(-s * delay))
        direct = numerator[-1] / below[-1] if self.form.is_direct else 0.0
        held = -np.expm1(-1j * angles) * np.sum((rational - direct) * np.exp(-s * delay) / s, axis=0)
        return np.asarray(held + direct * np.exp(-1j * angles * math.ceil(delay - 1e-9)))

    def evaluate(self, theta: Array, near: PathPoint | None = None) -> PathPoint:
        errors = self.lines.outputs - self.response(theta)[:, None]
        return PathPoint(theta, errors, float(2 * np.sum(np.abs(errors) ** 2 / self.noise.variance)))

    def table(self, point: PathPoint) -> Array:
        """[J e] by differences, transposed and complex."""
        is_delay = np.array([one.name.startswith("dead_time") for one in self.limits])[self.is_free]
        steps = 1e-7 * (np.abs(point.theta) + is_delay * self.units.dt / self.lines.angles[-1]) + 1e-200
        errors = point.errors[:, 0]
        own = self.lines.outputs[:, 0] - errors
        slopes = [(self.response(point.theta + step) - own) / step.sum() for step in np.diag(steps)]
        return np.asarray(np.array([*slopes, errors]) * self.noise.weights[:, 0])

    def linearise(self, point: PathPoint, batches: int = 1) -> Linearisation:
        return Linearisation.of(self.table(point).view(float).T)


@dataclass(frozen=True, eq=False)
class PathFit:
    problem: PathProblem
    point: PathPoint

    @cached_property
    def peaks(self) -> Array:
        """The rates of its resonances, at which the noise may peak."""
        rates = -1 / lags_of(self.problem.values(self.point.theta)[0])
        return np.asarray(rates[rates.imag > -rates.real])

    @property
    def size(self) -> float:
        """Its parameters and the peaks of its noise. An integrator counts as half of the slow lag that it replaces."""
        return len(self.point.theta) + self.problem.form.integrators / 2 + len(self.peaks)

    @cached_property
    def score(self) -> float:
        """BIC."""
        score = self.problem.noise.deviance(self.point.errors) + math.log(2 * self.point.errors.size) * self.size
        return score if math.isfinite(score) else math.inf

    def settled(self, rounds: int = 3, leverage: Array | float = 0.0) -> "PathFit":
        """The fit by turns with that of its noise."""
        fit = self
        for _ in range(rounds):
            noise = LineNoise.of(fit.problem.lines, fit.point.errors, fit.peaks, leverage)
            problem = replace(fit.problem, noise=noise)
            start = problem.evaluate(fit.point.theta)
            fit = PathFit(problem, minimise(problem, start, iterations=12, tolerance=0.05, bounds=problem.bounds).point)
            if start.cost - fit.point.cost < 1:
                break
        return fit

    def unbiased(self) -> "PathFit":
        """With the noise fitted once more, and what the fit took out of the errors put back."""
        table = self.problem.table(self.point)
        moves = self.problem.linearise(self.point).inverse_root @ table[:-1]
        return self.settled(1, np.sum(np.abs(moves) ** 2, axis=0)[:, None] / 2)


def path_fits(lines: Lines, units: Units, choices: PathChoices, limits: Limits) -> list[PathFit]:
    """The forms that were tried, best first: those with ever more poles, and then the neighbours of the best."""
    roughness = np.gradient(np.gradient(lines.outputs, axis=0), axis=0) + 0.05 * lines.outputs
    first_noise, first_delays = LineNoise.of(lines, roughness, np.empty(0)), _delays(lines)
    fits: dict[PathForm, PathFit] = {}

    def best() -> PathFit | None:
        return min(fits.values(), key=lambda one: one.score, default=None)

    def improves(forms: list[PathForm], most: int) -> bool:
        """Refine the `most` promising, which start under the noise and near the delay of the best so far."""
        leader, noise, delays = best(), first_noise, first_delays
        if leader is not None:
            found = leader.problem.values(leader.point.theta)[1] + lines.is_sampled / 2
            noise, delays = leader.problem.noise, np.append(delays, found * np.array([0.7, 0.85, 0.95, 1]))
        problems = (PathProblem(lines, units, form, limits(form), noise) for form in forms)
        starts = [PathFit(one, _start(one, np.unique(np.clip(delays, *choices.delays)))) for one in problems]
        starts = [one for one in starts if math.isfinite(one.point.cost)]
        starts.sort(key=lambda one: (one.point.cost + 1e-300) * (2 * len(lines)) ** (one.size / len(lines) / 2))
        for fit in (one.settled() for one in starts[:most]):
            fits[fit.problem.form] = min(fit, fits.get(fit.problem.form, fit), key=lambda one: one.score)
        return leader is None or any(one.score < leader.score - 1 for one in fits.values())

    every, misses = list(_forms(choices, len(lines))), 0
    for poles in sorted({form.poles for form in every}):
        is_better = improves([form for form in every if form.poles == poles], REFINED_FORMS)
        if (misses := 0 if is_better or poles < 2 else misses + 1) == PATIENCE:
            break
    while (leader := best()) is not None:
        own = np.array(leader.problem.form[:3])
        near = [form for form in every if np.abs(own - form[:3]).max() <= 1 and sum(form[:3]) <= own.sum() + 1]
        if not improves(near, len(near)):
            break
    return sorted(fits.values(), key=lambda one: one.score)


def _forms(choices: PathChoices, lines: int) -> Iterator[PathForm]:
    for poles in range(MOST_CHOSEN_POLES + 1) if choices.poles is None else [choices.poles]:
        for integrators in range(3) if choices.integrators is None else [choices.integrators]:
            for zeros in range(poles + integrators + 1) if choices.zeros is None else [choices.zeros]:
                if zeros <= poles + integrators and poles + zeros + 2 <= lines:
                    yield PathForm(poles, zeros, integrators)


def _delays(lines: Lines) -> Array:
    """Delays to start from, in samples: up to the one that straightens the phase best, of which lags make a part."""
    kept = slice(None, None, 1 + len(lines) // (5 * START_LINES))
    angles, turns = lines.angles[kept], np.exp(1j * np.angle(lines.outputs[kept, 0]))
    step, spacing = 0.4 / angles[-1], np.gradient(angles)
    grid = step * np.arange(min(np.pi / (np.median(spacing) + 1e-300) / step, 400))
    whole = grid[np.abs(np.exp(1j * np.outer(grid, angles)) @ (spacing * turns)).argmax()]
    return np.maximum(np.append(whole * np.linspace(0, 0.8, 5), whole + step * np.arange(-5, 3)), 0)


def _start(problem: PathProblem, delays: Array) -> PathPoint:
    """The best over some delays of Sanathanan and Koerner's iteration, with any growing pole mirrored."""
    form, lines = problem.form, problem.lines
    kept = slice(None, None, 1 + len(lines) // START_LINES)
    angles, weights = lines.angles[kept], problem.noise.weights[kept, 0]
    middle = math.sqrt(angles[0] * angles[-1])
    s = 1j * angles / middle
    targets = lines.outputs[kept, 0] * s**form.integrators * np.exp(1j * np.outer(delays, angles))
    weights, powers = weights / np.abs(s) ** form.integrators, s[:, None] ** np.arange(max(form[:2]) + 1)
    above = np.broadcast_to(powers[:, : form.zeros + 1], (*targets.shape, form.zeros + 1))
    columns = np.concatenate([above, -targets[..., None] * powers[:, 1 : form.poles + 1], targets[..., None]], axis=2)
    below = np.broadcast_to((1 + s) ** form.poles, targets.shape)
    for _ in range(START_ROUNDS):
        table = columns * (weights / (np.abs(below) + 1e-150))[..., None]
        gram = (table.conj().swapaxes(1, 2) @ table).real
        sums = gram[:, :-1, :-1] * (1 + 1e-13 * np.eye(gram.shape[1] - 1)) + 1e-300 * np.eye(gram.shape[1] - 1)
        numerators, denominators = np.hsplit(np.linalg.solve(sums, gram[:, :-1, -1:])[..., 0], [form.zeros + 1])
        below = 1 + denominators @ powers[:, 1 : form.poles + 1].T
    misfits = np.sum(np.abs((targets - numerators @ above[0].T / below) * weights) ** 2, axis=1)
    points = []
    for best in np.argsort(misfits)[:2]:
        lags = lags_of(np.nan_to_num(denominators[best]))
        denominator = denominator_of(np.abs(lags.real) + 1j * lags.imag).real
        delay = max(delays[best] - lines.is_sampled / 2, 0) * middle
        values = np.array([*denominator, delay, *(numerators[best] * problem.units.size), 0.0])
        named = named_values(OutputForm((form,), WHITE), values, problem.units._replace(dt=problem.units.dt / middle))
        points.append(problem.evaluate(np.clip(named[:-1][problem.is_free], *problem.bounds)))
    return min(points, key=lambda point: point.cost if math.isfinite(point.cost) else math.inf)
