"""The textbook PI rules, for comparison. Both need a model with one lag, or an integrator, and a dead time."""

import math

import numpy as np

from certidyn.control.pid.loops import Loops
from certidyn.control.pid.settings import Settings

LAMBDA_DEAD_TIMES = 3


def textbook_settings(loops: Loops) -> dict[str, Settings]:
    """SIMC with the closed loop as fast as the dead time, and lambda tuning; none for a plant that they do not cover.

    Lambda is the larger of the lag and three dead times, or three dead times for an integrator.
    """
    poles = loops.model.poles
    if (np.abs(poles[poles != 1]) >= 1).any() or np.sum(poles == 1) > 1:
        return {}
    (gain, lag, delay), dt = _one_lag(loops), loops.model.dt
    if math.isinf(lag):
        arrest = LAMBDA_DEAD_TIMES * delay
        slow = Settings((2 * arrest + delay) / (gain * (arrest + delay) ** 2), (2 * arrest + delay) * dt)
    else:
        slow = Settings(lag / (gain * (max(lag, LAMBDA_DEAD_TIMES * delay) + delay)), lag * dt)
    quick = Settings((1 if math.isinf(lag) else lag) / (2 * gain * delay), min(lag, 8 * delay) * dt)
    return {"SIMC": quick, "lambda": slow}


def _one_lag(loops: Loops) -> tuple[float, float, float]:
    """The gain or slope, the lag and the dead time in samples, the hold's half sample included.

    By Skogestad's half rule, half of the second lag joins the first, and all else the dead time. A lead or a resonance
    has no place in that rule, so the model is then matched at the frequency where it lags by half a turn.
    """
    poles, frequencies, response = loops.model.poles, loops.frequencies, loops.response
    integrates = 1 in poles
    settled = response * (1j * frequencies) ** integrates
    gain, total = float(settled[0].real), float(-np.angle(settled[0] / settled[0].real) / frequencies[0])
    lags = [-1 / math.log(pole.real) for pole in poles if not pole.imag and 0 < pole.real < 1] + [0.0, 0.0]
    own = lags[0] / 2 if integrates else lags[0] + lags[1] / 2
    least = loops.model.dead_time.item() / loops.model.dt + 0.5
    if not poles[:2].imag.any() and total - sum(lags) > 0.9 * least - 0.05 * sum(lags[1:]):
        return gain, math.inf if integrates else max(own, 0.5), max(total - own, least)
    frequency, size = float(frequencies[loops.ultimate]), float(abs(response[loops.ultimate]))
    if integrates:
        return math.copysign(size * frequency, gain), math.inf, math.pi / 2 / frequency
    lag = max(math.sqrt(max((gain / size) ** 2 - 1, 0)) / frequency, 0.5)
    return gain, lag, (math.pi - math.atan(lag * frequency)) / frequency
