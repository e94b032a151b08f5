"""The sensor's noise, apart from what a model's misfit adds to its errors."""

import numpy as np

from certidyn.data.arrays import Array

TOWERING = 4.0  # a factor on a spectrum that chance does not give
LINE_BANDS = 2  # how far from a hum the bands of a spectrum are clear of it


def sensor_noise(frequencies: Array, errors: Array, lowest: float) -> Array:
    """The sensor's part of the spectrum of a model's `errors`, for use from the frequency `lowest` on.

    A sensor's noise is white or has passed through one lag, and it may hum. Misfit has passed through the plant, and
    falls off more steeply. Where there is such a part, only the white floor and the hum are the sensor's.
    """
    middle = frequencies[-1] / 2
    floor = np.median(np.interp(np.linspace(0, frequencies[-1], 64), frequencies, errors))
    below, above = (
        np.append(errors[:LINE_BANDS], errors[:-LINE_BANDS]),
        np.append(errors[LINE_BANDS:], [0] * LINE_BANDS),
    )
    is_hum = errors > TOWERING * np.maximum(below, above)
    is_steep = errors > TOWERING * floor * np.maximum(middle / frequencies, 1) ** 2
    has_misfit = (is_steep & ~is_hum & (frequencies >= lowest)).any()
    return np.where(is_hum, errors, np.minimum(errors, floor)) if has_misfit else errors
