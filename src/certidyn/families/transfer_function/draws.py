"""Draws from the rival forms of one output, each as likely as it should be."""

import math

import numpy as np

from certidyn.data.arrays import Array
from certidyn.families.transfer_function.allowances import Allowances
from certidyn.families.transfer_function.likelihood import Point
from certidyn.families.transfer_function.naming import Units
from certidyn.families.transfer_function.search.walk import FormFit
from certidyn.families.transfer_function.uncertainty import FormDraws
from certidyn.guarantees.approximate import even_weights

PROBES = 6  # draws that must be as likely as a Gaussian makes them, for the rest to go untested
FEWEST_MODE_DRAWS = 4  # so many fall beyond each end of an interval anyway
ALL_TESTED_ROWS = 300  # in a longer record, the share of the draws that are tested falls with the root of the rows


def draw_rivals(
    fits: list[FormFit], weights: Array, allowances: Allowances, stretch: float, count: int, units: Units
) -> tuple[FormDraws, ...]:
    """Share `count` draws among the fits and the first one's slow modes. Those too light to matter are left out.

    Every error is widened by the factor `stretch`.
    """
    rng, found, heat = np.random.default_rng(0), [], allowances.temperature * stretch**2
    modes = [mode for mode in allowances.slow_modes if min(mode.odds, weights[0]) * count > FEWEST_MODE_DRAWS]
    weights = np.append(weights, [mode.odds for mode in modes])
    shares = np.diff(np.round(count * np.append(0, weights.cumsum() / weights.sum()))).astype(int).tolist()
    tested = min(math.sqrt(ALL_TESTED_ROWS / len(fits[0].record)), 1)
    for fit, share in zip(fits, shares, strict=False):
        if share:
            form, sampler = fit.form, _Sampler(fit.with_signals(), heat, rng)
            draws, is_gaussian = sampler.draws(share, math.ceil(tested * share))
            changes = stretch * allowances.changes(fit) * sampler.root.any(axis=0)  # a stated value stays
            draws = draws + rng.standard_normal((len(draws), len(changes))) @ changes
            centre, draws = (units.in_log_units(form, values) for values in (fit.point.values, draws))
            paths, root = np.array(form.paths, int), np.vstack([sampler.root, changes]) * units.factors(form)
            found.append(FormDraws(paths, (*form.noise,), share / count, centre, root, draws, is_gaussian))
            del sampler  # with its signals
    pairs = zip(modes, shares[len(fits) :], strict=True)
    return (*found, *(mode.draws(found[0], units, share, share / count) for mode, share in pairs if share))


class _Sampler:
    """Draws from one form's likelihood, with its deviance divided by `heat`.

    A form with more lags than the data shows has long curved valleys, in which a Gaussian gives models that the data
    rules out. So each Gaussian draw of the shape is moved along its ray until its deviance is what the Gaussian meant
    it to be (Chorin and Tu, "Implicit sampling for particle filters"), and its weights are drawn given that shape.
    """

    def __init__(self, fit: FormFit, heat: float, rng: np.random.Generator) -> None:
        self.fit, self.heat, self.rng = fit, heat, rng
        descent, point = fit.descent, fit.point
        reach = descent.reach(point.theta)[descent.free]
        slopes = descent.slopes(point, reach)
        changes = descent.changes(point, slopes)
        curvatures, axes = np.linalg.eigh(slopes.gram[:-1, :-1] * np.outer(reach, reach) / heat)
        curvatures = curvatures.clip(0)
        self.shares = curvatures / (curvatures + 1)  # of each axis's precision that the data gives
        self.steps = np.zeros((len(reach), len(point.theta)))
        self.steps[:, descent.free] = axes.T / np.sqrt(curvatures + 1)[:, None] * reach
        self.root = np.vstack([self.steps[:, descent.free] @ changes, self._linear_root(point)])

    def draws(self, count: int, most_tested: int) -> tuple[Array, bool]:
        """The shape and weights of each draw, and whether the likelihood proved Gaussian."""
        point, (low, high) = self.fit.point, self.fit.descent.bounds
        pairs, size = -(-count // 2), len(self.steps)
        normals = np.vstack(
            [even_weights(self.rng, pairs, len(self.root)), self.rng.standard_normal((4 * count, len(self.root)))]
        )
        normals = np.stack([normals, -normals], axis=1).reshape(-1, len(self.root))
        thetas = point.theta + normals[:, :size] @ self.steps
        outside = np.any((thetas < low) | (thetas > high), axis=1)
        normals = normals[np.argsort(outside, kind="stable")[:count]]
        if count > 2 * PROBES and not outside.any() and all(map(self._is_as_meant, normals[: 2 * PROBES : 2])):
            return point.values + normals @ self.root, True
        shapes = [self._along(one[:size]) for one in normals[:most_tested]]
        both = zip(shapes * (count // len(shapes) + 1), normals, strict=False)
        return np.array([values + np.resize(one[size:], len(root)) @ root for (values, root), one in both]), False

    def _is_as_meant(self, normal: Array) -> bool:
        point, likelihood = self.fit.point, self.fit.descent.likelihood
        shape, weights = np.split(point.values + normal @ self.root, [len(point.shape)])
        meant = np.square(normal) @ np.append(self.shares, np.ones(len(normal) - len(self.shares)))
        rise = (likelihood.at(shape, point, weights).cost - point.cost) / self.heat
        return bool(abs(rise - meant) < 0.2 * meant + 0.5)

    def _along(self, normal: Array) -> tuple[Array, Array]:
        """The point on a ray at which the deviance has risen as meant, with the root of its weights' error."""
        descent, point = self.fit.descent, self.fit.point
        step, meant = normal @ self.steps, float(np.square(normal) @ self.shares)
        length, found = 1.0, point
        for _ in range(5):
            trial = descent.evaluate((point.theta + length * step).clip(*descent.bounds), point)
            rise = (trial.cost - point.cost) / self.heat
            if rise < 1.3 * meant + 0.7:
                found = trial
                if rise > 0.6 * meant - 0.7 or length != 1:
                    break
            elif found is not point:
                break
            length *= min(max(math.sqrt(meant / max(rise, 1e-9)), 0.4), 1.6)
        return found.values, self._linear_root(found)

    def _linear_root(self, point: Point) -> Array:
        """The error of the weights that were solved for, given the shape."""
        known = np.flatnonzero(point.root.diagonal())
        spare = max(self.fit.descent.likelihood.freedom - self.fit.form.size, 1)
        root = np.zeros((len(known), len(point.values)))
        triangle = point.root if len(known) == len(point.root) else point.root[known[:, None], known]
        root[:, len(point.shape) + known] = np.linalg.inv(triangle).T * math.sqrt(self.heat * point.squares / spare)
        return root
