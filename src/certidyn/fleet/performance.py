"""What a loop's control errors show without a model. They are NaN wherever the loop was not in control."""

from typing import NamedTuple

import numpy as np
import scipy

from certidyn.data.arrays import Array

FEWEST_ROWS = 200
WIDTH = 1.2  # a cycle's band reaches this factor to either side, since no plant's cycle is quite regular
FEWEST_CYCLES, SHORTEST_PERIOD = 4, 3  # in the log, and in rows
LEAST_SHARE, PROMINENCE = 0.2, 3.0  # of the variance in a cycle, and of its band over either neighbour
FALSE_ALARMS = 1e-3  # that chance gives one band its prominence
CLIP = 4  # median deviations, beyond which an upset does not count in full
LAGS, MOST_LAGS = 30, 400  # of the regression that foretells the errors


class Cycle(NamedTuple):
    """An oscillation's `period` in rows, and its `share` of the errors' variance."""

    period: float
    share: float


def cycle_of(errors: Array) -> Cycle | None:
    """The strongest narrow band of frequencies that stands well above the bands to either side of it."""
    is_known = np.isfinite(errors)
    if is_known.sum() < FEWEST_ROWS:
        return None
    centred = np.where(is_known, errors - np.nanmedian(errors), 0)
    limit = CLIP * np.median(np.abs(centred[is_known])) or np.inf
    centred = centred.clip(-limit, limit)
    size = scipy.fft.next_fast_len(2 * len(errors), real=True)
    powers = np.abs(scipy.fft.rfft(centred - centred[is_known].mean() * is_known, size)) ** 2
    lines, totals = np.arange(len(powers)), np.append(0, np.cumsum(powers))
    if not totals[-1]:
        return None

    centres = np.geomspace(FEWEST_CYCLES * size / is_known.sum(), size / SHORTEST_PERIOD, 300)
    edges = np.minimum(centres * WIDTH ** np.array([-4, -1.5, -1, 1, 1.5, 4])[:, None], len(powers))
    widths = np.maximum(edges[1::2] - edges[::2], 1e-9)
    below, own, above = np.diff(np.interp(edges, np.arange(len(totals)) - 0.5, totals), axis=0)[::2] / widths
    freedom = 2 * widths * is_known.sum() / size
    beside = np.maximum(below, above) + 1e-300
    chances = scipy.special.fdtrc(freedom[1], freedom[0] + freedom[2], own / beside)
    is_peak = (own > PROMINENCE * beside) & (chances < FALSE_ALARMS)
    shares = is_peak * (own - (below + above) / 2) * widths[1] / totals[-1]
    if shares[best := shares.argmax()] < LEAST_SHARE:
        return None
    band = (lines >= edges[2, best]) & (lines <= edges[3, best])
    return Cycle(float(size / np.average(lines[band], weights=powers[band] ** 2)), float(shares[best]))


def autocovariance(errors: Array) -> Array | None:
    """About zero, for lags of up to a quarter of the known rows; None if those are too few or all zero."""
    count, filled = np.isfinite(errors).sum(), np.nan_to_num(errors)
    if count < FEWEST_ROWS or not filled.any():
        return None
    size = scipy.fft.next_fast_len(len(errors) + count // 4, real=True)
    return np.asarray(scipy.fft.irfft(np.abs(scipy.fft.rfft(filled, size)) ** 2, size)[: count // 4] / count)


def memory(covariances: Array) -> int:
    """The rows in which the errors lose all but 1/e of their correlation, the sensor's noise aside."""
    return 1 + int(np.append(covariances[1:] < covariances[1] / np.e, True).argmax())


def variance_ratio(covariances: Array, dead_rows: int) -> float:
    """The variance over the least that any controller could leave behind so many rows of dead time (Harris, 1989).

    That is the error of the best forecast past the dead time.
    """
    lags = min(LAGS + dead_rows, MOST_LAGS, len(covariances) // 2)
    ahead = np.pad(covariances, (0, dead_rows + lags))[dead_rows + 1 : dead_rows + 1 + lags]
    foretold = ahead @ np.linalg.lstsq(scipy.linalg.toeplitz(covariances[:lags]), ahead, rcond=1e-10)[0]
    return float(1 / max(1 - foretold / covariances[0], 1e-6))
