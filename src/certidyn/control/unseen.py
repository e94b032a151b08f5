"""The resonances that a log leaves room for, though no drawn plant has them."""

import numpy as np

from certidyn.control import spectrum
from certidyn.data.arrays import Array
from certidyn.estimation.results.remainder import Remainder
from certidyn.systems.linear_system import LinearSystem

LIGHTER = 1.5  # how much higher than was found a resonance peaks, if it has half the damping that was looked for
CLEAR = 3.0  # standard errors, which noise alone does not reach
FAST = 2.0  # times the frequency at which a response's phase has turned by 45 degrees


def unseen_resonances(remainder: Remainder, model: LinearSystem, frequencies: Array) -> Array:
    """How high a resonance beside the model may peak, (frequencies, outputs, inputs), at radians per sample.

    Where the plant is fast, anything counts that the log does not rule out. At slower frequencies the drawn plants
    carry the doubt and a drift blurs the log, so only what stands clear of the noise counts.
    """
    own, inputs = remainder.frequencies * model.dt, remainder.found.shape[2]
    phase = np.unwrap(np.angle(spectrum.plant_response(model, frequencies)[0][..., :inputs]), axis=0)
    has_turned = np.abs(phase - phase[0]) > np.pi / 4
    is_fast = own[:, None, None] > FAST * frequencies[has_turned.argmax(axis=0)]
    found, error = remainder.found, remainder.error
    peaks = np.where(is_fast, LIGHTER * found + error, LIGHTER * np.maximum(found - CLEAR * error, 0))
    # A controller that is slower than the log meets the higher ones as aliases, which its hold has weakened.
    holding = np.where(own > np.pi, 2 / own, 0)
    aliases = (holding[:, None, None] * peaks).max(axis=0)
    return np.maximum(np.apply_along_axis(lambda column: np.interp(frequencies, own, column), 0, peaks), aliases)
