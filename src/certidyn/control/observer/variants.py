"""The systems next to a fit's own: along its uncertainty, and along the parameters that are tracked."""

from dataclasses import replace
from typing import Any

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError, unknown_name
from certidyn.estimation.results.result import Result
from certidyn.systems.linear_system import LinearSystem

GAIN = "gain"
MOST_DIRECTIONS = 24  # of the uncertainty; so many random ones stand for more
NEGLIGIBLE = 1e-100
STEP = 1e-3  # of a standard error, or of a parameter's size
ERRORS_IN_SIZE = 3.0  # a parameter that may be zero counts as so many standard errors large


class Variants:
    """The fitted `system`, its form's `centre`, and the systems `near` that, a `STEP` along each of the errors t.

    Rival forms have other states, and so have no part in these. `freedom` is that of the estimate of the errors, and
    None for a fit without a bound. `names` are the tracked parameters, and `values`, `errors`, `sizes`, `low` and
    `high` are theirs. The gain of a model with inputs is no coefficient, and is tracked if `has_gain`.
    """

    def __init__(self, result: Result, track: tuple[str, ...]) -> None:
        own = form = None if result.uncertainty is None else result.uncertainty.form_of(result.system)
        self._result = result = replace(result.approximate, rivals=None)
        if form is None and result.uncertainty is not None:
            (form,) = result.uncertainty.forms()
        self.freedom = None if form is None else form.freedom
        self.centre: Any = result.system if form is None else form.at(np.zeros(form.size))
        self.near = [] if form is None else [form.at(STEP * direction) for direction in _directions(form.size)]

        self.system: Any = result.system
        self._estimate = estimate = result.certificate.estimate
        if isinstance(self.system, LinearSystem) and own is None:
            # The states must be those of the nearby systems. A lag whose coefficients are zero has none, and the file
            # of an earlier release may hold others.
            self._estimate = np.where(np.isnan(result.certificate.layout.known) & (estimate == 0), NEGLIGIBLE, estimate)
            rebuilt = result.system_with(self._estimate)
            if not _share_states(rebuilt.core.plant, self.system.core.plant):
                self.system = self.centre = rebuilt

        places = _places(result)
        self.has_gain = GAIN in track and (GAIN not in places or bool(result.system.linear_parts))
        self.names = tuple(name for name in track if not (name == GAIN and self.has_gain))
        choices = dict.fromkeys([GAIN] * bool(result.channels.inputs) + list(places))
        for name in track:
            if name.startswith("dead_time") and result.system.linear_parts:
                raise InputError(f"{name} cannot be tracked, since it moves the stored inputs. Use check to find it.")
            if name not in choices:
                raise unknown_name("parameter to track", name, choices)
        self._places = [places[name] for name in self.names]
        self.values = self._estimate.ravel()[self._places]
        self.errors = np.nan_to_num(result.certificate.standard_errors.ravel()[self._places], posinf=0)
        self.sizes = np.maximum(np.abs(self.values), ERRORS_IN_SIZE * self.errors)
        bounds = {one.name: (one.low, one.high) for one in getattr(result, "fitted", ())}
        self.low, self.high = np.reshape([bounds.get(name, (-np.inf, np.inf)) for name in self.names], (-1, 2)).T

    def moved(self, changes: Array) -> tuple[Any, list[Any]]:
        """The system after these changes of the tracked parameters, and those a `STEP` of each one's size further."""
        if not self.names:
            return self.centre, []
        points = np.tile(self._estimate.ravel(), (len(changes) + 1, 1))
        points[:, self._places] += changes + STEP * np.eye(len(points), len(changes), -1) * self.sizes
        own, *others = (self._result.system_with(point.reshape(self._estimate.shape)) for point in points)
        return own, others

    def within_bounds(self, changes: Array) -> Array:
        """Changes that leave room for a step within the bounds of the parameters."""
        margin = 2 * STEP * self.sizes
        return np.clip(changes, self.low + margin - self.values, self.high - margin - self.values)


def _share_states(one: LinearSystem, other: LinearSystem) -> bool:
    return one.A.shape == other.A.shape and np.allclose(one.A, other.A) and np.allclose(one.C, other.C)


def _directions(size: int) -> Array:
    """Rows whose squares sum to the identity, or do so on average where the coordinates are many."""
    if size <= MOST_DIRECTIONS:
        return np.eye(size)
    return np.asarray(np.random.default_rng(0).choice([-1, 1], (MOST_DIRECTIONS, size)) / MOST_DIRECTIONS**0.5)


def _places(result: Result) -> dict[str, int]:
    """Where each fitted coefficient stands, by name. Where there are several equations, "target:term" names one."""
    layout = result.certificate.layout
    if layout.blocks:
        return {}
    names = [
        f"{target}:{term.label}" if len(layout.targets) > 1 else term.label
        for target in layout.targets
        for term in layout.terms
    ]
    return {names[place]: int(place) for place in np.flatnonzero(np.isnan(layout.known))}
