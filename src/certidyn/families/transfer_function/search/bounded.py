"""A form's likelihood in its named parameters, for a user who fixes or bounds some of those."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from certidyn.data.arrays import Array
from certidyn.families.transfer_function.likelihood import STEP, Point, Slopes
from certidyn.families.transfer_function.naming import Units, form_values, named_values, path_names
from certidyn.families.transfer_function.search.descent import Descent
from certidyn.families.transfer_function.search.walk import FormFit
from certidyn.systems.parameters import Parameter

ITERATIONS = 100


@dataclass(frozen=True, eq=False)
class NamedDescent(Descent):
    """Its theta holds the named parameters and then the values of the noise. `limits` has those of the former."""

    units: Units = field(kw_only=True)
    limits: tuple[Parameter, ...] = field(kw_only=True)

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        form = self.likelihood.form
        low, high = (side[form.spans[-1]] for side in Descent(self.likelihood, self.choices, self._shape).bounds)
        low, high = np.append([one.low for one in self.limits], low), np.append([one.high for one in self.limits], high)
        is_held = [
            (path.idle and position > 0) or (path.is_direct and name == "dead_time")
            for path in form.paths
            for position, name in enumerate(path_names(path))
        ]
        held = np.flatnonzero(is_held)
        low[held] = high[held] = self.start.clip(low, high)[held]
        return low, high

    def reach(self, theta: Array) -> Array:
        units = self.units
        reach: list[float] = []
        for path, size in zip(self.likelihood.form.paths, units.sizes, strict=True):
            own = np.abs(theta[len(reach) :][: path.poles + path.zeros + 2])
            time = units.dt + own[1]
            reach += [own[0] + size / (self.likelihood.record.longest * units.dt) ** path.integrators]
            reach += [
                *(own[1 : path.poles + 2] + 1e-3 * units.dt),
                *(own[path.poles + 2 :] + time ** np.arange(1, path.zeros + 1)),
            ]
            reach[-path.poles - path.zeros - 1 + min(path.poles, 1)] = time
        level = abs(theta[len(reach)]) + units.size + np.abs(units.sizes * units.levels).sum()
        return np.concatenate([reach, [10 * level], self.shape_reach(self._shape)[self.likelihood.form.spans[-1]]])

    def evaluate(self, theta: Array, near: Point | None = None) -> Point:
        shape, weights = np.split(self._values(theta), [self.likelihood.form.spans[-1].stop])
        return replace(self.likelihood.at(shape, near, weights), theta=theta)

    def slopes(self, point: Point, reach: Array) -> Slopes:
        """By the chain rule, from the derivatives along the shape and the weights."""
        own = np.append(self.shape_reach(point.shape), np.ones(len(point.weights)))
        slopes = self.likelihood.slopes(point, np.arange(len(own)), own)
        chain = np.zeros((len(reach) + 1, len(own) + 1))
        chain[:-1, :-1], chain[-1, -1] = self.changes(point, slopes), 1
        return Slopes(chain @ slopes.readings, chain @ slopes.priors, slopes.absorbed)

    def changes(self, point: Point, slopes: Slopes) -> Array:
        steps = np.diag(STEP * self.reach(point.theta))[self.free]
        changes = [(self._values(point.theta + step) - point.values) / step.sum() for step in steps]
        return np.reshape(changes, (len(steps), len(point.values)))

    def _values(self, theta: Array) -> Array:
        form, count = self.likelihood.form, len(self.limits)
        values = form_values(form, theta[:count], theta[count:], self.units)
        return np.asarray((values - self.units.in_log_units(form, 0 * values)) / self.units.factors(form))

    @cached_property
    def _shape(self) -> Array:
        form, count = self.likelihood.form, len(self.limits)
        return form_values(form, self.start[:count], self.start[count:], self.units)[: form.spans[-1].stop]


def within(fit: FormFit, limits: tuple[Parameter, ...], units: Units) -> FormFit:
    """The likeliest model of the same form whose named parameters keep to their limits."""
    form, point = fit.form, fit.point
    named = named_values(form, units.in_log_units(form, point.values), units)
    kept = np.array([min(max(value, one.low), one.high) for value, one in zip(named, limits, strict=True)])
    if limits[-1].is_free:  # the offset follows the gains, so that the response stays at the level of the data
        moved = (
            form_values(form, kept, point.shape[form.spans[-1]], units)[-1] - units.in_log_units(form, point.values)[-1]
        )
        kept[-1] = min(max(kept[-1] - moved / units.dt**form.integrators, limits[-1].low), limits[-1].high)
    start = np.append(kept, point.shape[form.spans[-1]])
    descent = NamedDescent(fit.descent.likelihood, fit.descent.choices, start, units=units, limits=limits)
    found = descent.minimise(descent.evaluate(start.clip(*descent.bounds)), ITERATIONS)
    return replace(fit, descent=descent, point=found.point)
