"""What each form must earn in deviance, which is how unlikely it is before the data is seen."""

import math

import numpy as np

from certidyn.data.arrays import Array
from certidyn.estimation.rivalry import PRICE
from certidyn.families.transfer_function.choices import Choices
from certidyn.families.transfer_function.form import OutputForm, lags_of
from certidyn.families.transfer_function.likelihood import Likelihood, Point, slowness
from certidyn.families.transfer_function.record import OutputRecord

# Further prices, in deviance like that of each number.
LAG_DISCOUNT = 1.0  # on a second and a third lag with no zero beside it, since every real plant has some
UNUSUAL = 5.0  # of a start away from rest, each further state of the disturbance, and an integrator beside a lag or two
EFFECT_PRICE = 10.0  # of a path that acts at all: noise alone fits one of the many lags and delays that are tried
SLOW_PRICE = 3.0  # times the square of `slowness`, which lets an integrator win where the record cannot tell
RESONANCE_PRICE = 10.0  # of a light resonance, which can be tuned to whatever peak the noise happens to have
SHARPNESS = np.log([0.01, 0.2, 0.7]), [2, 1, 0]  # the multiple of that price at these dampings
LATE_PRICE, SHORT_DELAY = 2.0, 10.0  # for each factor of e by which a dead time exceeds the lags and so many samples
LINEAR_WITHIN, MOST_FINENESS = 0.05, 6.0  # errors under this share of the output's spread count as fine detail
USUAL_ROWS = 1000
CANCELLING_PRICE = 10.0  # in open loop, for each factor of e by which the disturbance's variance exceeds the output's


def least_price(choices: Choices, form: OutputForm, record: OutputRecord) -> float:
    """What is added to a form's deviance, whatever its numbers."""
    size = form.size + _start_size(form) * len(record.edges)
    total = PRICE * size * record.count / max(record.count - size, 1) + UNUSUAL * max(form.noise.zeros - 1, 0)
    total += 2 * math.log(record.count) * form.noise.tones  # each could have been at any line of the spectrum
    for path in form.paths:
        total += 0 if path.idle else EFFECT_PRICE - LAG_DISCOUNT * min(max(path.poles - path.zeros - 1, 0), 2)
        total += PRICE * path.is_direct  # in place of the dead time that it does not fit
    return total + _oddity(choices, form)


def price(choices: Choices, likelihood: Likelihood, point: Point) -> float:
    """What is added to the deviance of a fit.

    Where the disturbance's filter removes most of the error, or the sensor is very fine, what is left is detail that no
    form gets quite right, since no plant is quite linear. Odd forms gain much deviance from it and spoil the slow
    response, so their price rises with that detail, and with the rows, over which that gain adds up.
    """
    form, record, values = likelihood.form, likelihood.record, point.shape.tolist()
    oddity = _oddity(choices, form) + sum(_odd_shape(point.shape[span], len(form.paths)) for span in form.spans[:-1])
    slow = [slowness(values[span][:-1], record) for span in form.spans[:-1]]
    # A lag that outlasts the record does an integrator's work, and beside a zero is as odd as one.
    oddity += UNUSUAL * sum(min(own / math.log(4), 2) for own, path in zip(slow, form.paths, strict=True) if path.zeros)
    total = least_price(choices, form, record) + oddity - _oddity(choices, form)
    total += SLOW_PRICE * sum(own**2 for own in slow)
    if form.noise.poles:
        total += form.noise.dip_price(values[form.spans[-1]])
    for path, span in zip(form.paths, form.weight_spans, strict=False):
        if path.idle and _shows_effect(point, span.start, record):
            total += 2 * EFFECT_PRICE + 3 * PRICE * (path.poles + 1)  # well above the same path with free dynamics
    if form.paths[0].unstable:
        return total
    left, output = (
        one[record.used][:: len(record) // 5000 + 1] for one in (likelihood.disturbance(point), record.output)
    )
    if not choices.closed_loop:
        total += CANCELLING_PRICE * math.log(max(left.var() / (output.var() + 1e-300), 1))
    fineness = math.log(max(LINEAR_WITHIN**2 * output.var() * record.count / point.squares, 1))
    extras = PRICE * sum(path.zeros + max(path.poles - 2, 0) for path in form.paths)
    detail = (oddity and oddity * likelihood.colour(point)) + (oddity + extras) * min(fineness, MOST_FINENESS)
    return total + detail * max(record.count / USUAL_ROWS, 1)


def _start_size(form: OutputForm) -> int:
    return sum(map(form.start.unknowns, form.paths))


def _oddity(choices: Choices, form: OutputForm) -> float:
    """The price of what few plants have, unless it is stated."""
    total = UNUSUAL * (bool(form.start) + max(_start_size(form) - 2 * len(form.paths), 0) / 2)
    total += UNUSUAL * (len({path.integrators for path in form.paths if not path.idle}) > 1)
    for path, own in zip(form.paths, choices.paths, strict=True):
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


def _odd_shape(values: Array, paths: int) -> float:
    """The price of a path's resonances, and of a long dead time, with which one path of several can mend another."""
    lags = lags_of(values[:-1]).tolist()
    dampings = [max(lag.real / abs(lag), 1e-9) for lag in lags if lag.imag > 0]
    sharpness = sum(np.interp(math.log(damping), *SHARPNESS) for damping in dampings)
    waiting = values[-1] / (sum(map(abs, lags)) + SHORT_DELAY)
    return float(RESONANCE_PRICE * sharpness + LATE_PRICE * math.log(max(waiting, 1)) * (paths > 1))
