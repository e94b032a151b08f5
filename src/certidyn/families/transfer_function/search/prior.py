"""The prior of a form and its numbers, as a penalty in deviance: twice the logarithm of the odds against it."""

import math
from typing import NamedTuple

import numpy as np

from certidyn.estimation.rivalry import PRICE
from certidyn.families.transfer_function.choices import Choices
from certidyn.families.transfer_function.form import OutputForm, Start, lags_of
from certidyn.families.transfer_function.likelihood import Likelihood, Point, slowness
from certidyn.families.transfer_function.record import OutputRecord

UNUSUAL = 5.0  # the penalty of what about one plant in twelve has
FLAT_DAMPING = 0.7  # from which a pair of poles has no peak


class Penalty(NamedTuple):
    """`detail` is the part for whatever can imitate an error of the form: a plant beyond two lags, and its start."""

    plain: float = 0.0
    detail: float = 0.0

    def total(self, dispersion: float = 1.0) -> float:
        return self.plain + dispersion * self.detail


NO_PENALTY = Penalty()


def form_penalty(choices: Choices, form: OutputForm, record: OutputRecord) -> Penalty:
    """The part that does not depend on the numbers."""
    further = PRICE * sum(path.zeros + max(path.poles - 2, 0) + form.start.unknowns(path) for path in form.paths)
    plain = size_penalty(form, record) - further + UNUSUAL * max(form.noise.zeros - 1, 0)
    plain += search_penalty(record) * (form.noise.tones + sum(not path.idle for path in form.paths))
    return Penalty(plain, further + UNUSUAL * unusual_features(choices, form))


def penalty(choices: Choices, likelihood: Likelihood, point: Point) -> Penalty:
    form, record = likelihood.form, likelihood.record
    plain, detail = form_penalty(choices, form, record)
    plain += hidden_effects(likelihood, point)
    if form.noise.poles:
        plain += form.noise.dip_price(point.noise.values)
    detail += search_penalty(record) * resonances(form, point)
    detail += UNUSUAL * slow_lags(likelihood, point)
    return Penalty(plain, detail)


def size_penalty(form: OutputForm, record: OutputRecord) -> float:
    """The same for each number, with Hurvich and Tsai's correction for a short record.

    A direct term pays for the dead time that it does not fit.
    """
    size = form.size + len(record.edges) * sum(map(form.start.unknowns, form.paths))
    size += sum(path.is_direct for path in form.paths)
    return PRICE * size * record.count / max(record.count - size, 1)


def search_penalty(record: OutputRecord) -> float:
    """Of a tone or a resonance that could have been at any frequency, or a path that could have had any delay.

    Noise alone gains about this much at the best of as many places as there are readings.
    """
    return 2 * math.log(record.count)


def unusual_features(choices: Choices, form: OutputForm) -> float:
    """What few plants have, unless it is stated. Most of it can imitate a drift, such as modes that start moving."""
    pairs = list(zip(form.paths, choices.paths, strict=True))
    zeros = sum(path.zeros for path, stated in pairs if stated.zeros is None and path.poles > 1)
    count = min(max(zeros - 1, 0), len(pairs)) + bool(form.start)
    if form.start == Start.MOVING:
        count += min(zeros, 2)
    count += 2 * (len({path.integrators for path in form.paths if not path.idle}) > 1)
    for path, stated in pairs:
        if stated.poles is None:
            count += path.poles > 3
        if stated.integrators is None and path.integrators:
            count += 2 * (path.integrators - 1 + bool(path.zeros))
    return count


def resonances(form: OutputForm, point: Point) -> float:
    """Their number, where each counts by how sharp its peak is."""
    lags = [lag for span in form.spans[:-1] for lag in lags_of(point.shape[span][:-1]).tolist()]
    return sum(max(1 - lag.real / abs(lag) / FLAT_DAMPING, 0) for lag in lags if lag.imag > 0)


def slow_lags(likelihood: Likelihood, point: Point) -> float:
    """How far lags outlast the record, where they do the work of an integrator or a drift."""
    form = likelihood.form
    excesses = [slowness(point.shape[span].tolist()[:-1], likelihood.record) for span in form.spans[:-1]]
    return sum(excess * (excess + bool(path.zeros)) for excess, path in zip(excesses, form.paths, strict=True))


def hidden_effects(likelihood: Likelihood, point: Point) -> float:
    """The deviance that idle paths gain by their gains, which their form claims to be zero."""
    form = likelihood.form
    idle = [span.start for path, span in zip(form.paths, form.weight_spans, strict=False) if path.idle]
    if not idle:
        return 0.0
    variances = np.square(np.linalg.pinv(point.root)[idle]).sum(axis=1) * point.squares / likelihood.freedom
    return float(np.sum(np.square(point.weights[idle]) / (variances + 1e-300)))
