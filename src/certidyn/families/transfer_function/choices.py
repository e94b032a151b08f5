"""What the user leaves open for one output, and what each form must earn."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from certidyn.data.arrays import Array
from certidyn.estimation.rivalry import PRICE
from certidyn.families.transfer_function.form import NoiseForm, OutputForm, PathForm, lags_of
from certidyn.families.transfer_function.likelihood import Likelihood, Point, slowness
from certidyn.families.transfer_function.record import OutputRecord

MOST_CHOSEN_LAGS = 5  # beyond these, only resonances are added
MOST_POLES = 16

# Further prices, in deviance like that of each number.
LAG_DISCOUNT = 1.0  # on a second and a third lag with no zero beside it, since every real plant has some
UNUSUAL = 5.0  # of a start away from rest, each further state of the disturbance, and an integrator beside a lag or two
EFFECT_PRICE = 10.0  # of a path that acts at all: noise alone fits one of the many lags and delays that are tried
SLOW_PRICE = 3.0  # times the square of `slowness`, which lets an integrator win where the record cannot tell
RESONANCE_PRICE = 10.0  # of a light resonance, which can be tuned to whatever peak the noise happens to have
COLOUR_PRICE = 1.0  # the share by which the price of odd forms rises for each factor of e in `Likelihood.colour`
CANCELLING_PRICE = 10.0  # in open loop, for each factor of e by which the disturbance's variance exceeds the output's
DIP_PRICE, MOST_DIP_PRICE = 10.0, 25.0  # real noise has no notch in its spectrum, but one record of it always has some


class PathChoices(NamedTuple):
    """None leaves a count to the data. The delay lies between `delays`, in samples."""

    poles: int | None
    zeros: int | None
    integrators: int | None
    delays: tuple[float, float]

    def distance(self, path: PathForm) -> int:
        """How many poles, zeros and integrators a path lacks or has too many."""
        pairs = zip(self[:3], path[:3], strict=True)
        return sum(abs(stated - own) for stated, own in pairs if stated is not None)


@dataclass(frozen=True)
class Choices:
    """`noises` holds the disturbance models that are allowed, and `at_rest` says how stretches start, if known.

    A direct term is never chosen in a `closed_loop`, where it would fit the controller. `iterations` limits
    the steps of each fit.
    """

    paths: tuple[PathChoices, ...]
    noises: tuple[NoiseForm, ...]
    at_rest: bool | None
    closed_loop: bool
    iterations: int

    @property
    def unstated(self) -> "Choices":
        """The same choices with every order left to the data."""
        return replace(self, paths=tuple(PathChoices(None, None, None, own.delays) for own in self.paths))

    def distance(self, form: OutputForm) -> int:
        """Zero for a form that may be returned, and otherwise about the number of moves to one."""
        noise = min(abs(one.zeros - form.noise.zeros) + abs(one.sums - form.noise.sums) for one in self.noises)
        paths = sum(own.distance(path) for own, path in zip(self.paths, form.paths, strict=True))
        return paths + noise + (self.at_rest == form.moving and not form.paths[0].unstable)

    def least_price(self, form: OutputForm, record: OutputRecord) -> float:
        """What is added to a form's deviance, whatever its numbers."""
        size = form.size + form.moving * len(record.edges) * sum(path.states + 1 for path in form.paths)
        total = PRICE * size * record.count / max(record.count - size, 1) + UNUSUAL * max(form.noise.zeros - 1, 0)
        for path in form.paths:
            total += 0 if path.idle else EFFECT_PRICE - LAG_DISCOUNT * min(max(path.poles - path.zeros - 1, 0), 2)
        return total + self._oddity(form)

    def price(self, likelihood: Likelihood, point: Point) -> float:
        """What is added to the deviance of a fit.

        Where the disturbance's filter removes most of the error, what is left is fine detail that no form gets quite
        right. Odd forms gain much deviance from it and spoil the slow response, so their price rises with that share.
        """
        form, record, values = likelihood.form, likelihood.record, point.shape.tolist()
        oddity = self._oddity(form) + RESONANCE_PRICE * sum(
            _sharpness(point.shape[span][:-1]) for span in form.spans[:-1]
        )
        total = self.least_price(form, record) + oddity - self._oddity(form)
        total += SLOW_PRICE * sum(slowness(values[span][:-1], record) ** 2 for span in form.spans[:-1])
        if form.noise.poles:
            total += min(DIP_PRICE * form.noise.dip(values[form.spans[-1]]) ** 2, MOST_DIP_PRICE)
        for path, span in zip(form.paths, form.weight_spans, strict=False):
            if path.idle and _shows_effect(point, span.start, record):
                total += EFFECT_PRICE + PRICE * (path.poles + 2)
        if form.paths[0].unstable:
            return total
        left, output = (
            one[record.used][:: len(record) // 5000 + 1] for one in (likelihood.disturbance(point), record.output)
        )
        if not self.closed_loop:
            total += CANCELLING_PRICE * math.log(max(left.var() / (output.var() + 1e-300), 1))
        return total + oddity * likelihood.colour(point) * COLOUR_PRICE

    def _oddity(self, form: OutputForm) -> float:
        """The price of what few plants have, unless it is stated."""
        total = UNUSUAL * form.moving
        for path, own in zip(form.paths, self.paths, strict=True):
            total += PRICE * (own.poles is None) * max(path.poles - 3, 0) + PRICE * (own.zeros is None) * max(
                path.zeros - 1, 0
            )
            if own.integrators is None and path.integrators:
                total += UNUSUAL * (2 * (path.integrators - 1) + bool(path.zeros))
        return total


def _shows_effect(point: Point, index: int, record: OutputRecord) -> bool:
    """Whether a weight stands over three standard errors from zero."""
    if not point.root.size or not point.root[index, index]:
        return False
    spread = np.linalg.norm(np.linalg.pinv(point.root)[index]) * math.sqrt(point.squares / record.count)
    return bool(abs(point.weights[index]) > 3 * spread)


def _sharpness(denominator: Array) -> float:
    """The sum over the resonances of a share that grows from 0 to 1 as their damping falls from 0.7 to 0.2."""
    dampings = [lag.real / abs(lag) for lag in lags_of(denominator).tolist() if lag.imag > 0]
    return sum(min(max((0.7 - damping) / 0.5, 0), 1) for damping in dampings)
