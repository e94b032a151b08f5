"""The arrays that an observer's compiled loops work on.

The filtered vector z holds the plant's state and all that drifts. The errors of the fit are further unknowns t, which
are independent and standard Gaussian. A filter does not estimate them, and carries their effect along (Bierman,
"Factorization Methods for Discrete Sequential Estimation", on consider analysis). A filter and some affine functions
are tables of one width:

    a filter, z = mean + Z t + an error of covariance P:   [mean, Z, P]
    functions, level + T t + J z:                          [level, T, J]
"""

from typing import NamedTuple

from certidyn.data.arrays import Array

NOISE_MEMORY = 100  # readings, over which the level of the noise is averaged
MOST_SURPRISE = 9.0  # a squared error counts as at most so many variances there, so that a spike hardly does


class Bank(NamedTuple):
    """Kalman `filters` that differ in their rates of drift, with their `weights`. One more, the last, pools them all.

    In each row, z gains the covariance `noise`, and in each filter the variances `drifts`. `priors` are the chances of
    the rates, which are drawn afresh with the chance `switch`. `shown` are the functions to report: first what turns
    the readings into the true outputs, and then all others. `floors` are variances that no reading lowers, and an
    interval reaches `quantile` deviations either way. `excess` holds one number: how many times larger the noise's
    variance has lately been than in the fitted log, and at least 1. It scales every P.
    """

    filters: Array
    weights: Array
    excess: Array
    priors: Array
    switch: float
    drifts: Array
    noise: Array
    shown: Array
    floors: Array
    quantile: float


class Terms(NamedTuple):
    """A linear model as sums of terms, which give the functions for its readings and then for the next z.

    Each row of `places` holds a term's row and column in those functions, and which signal its entry of `factors`
    multiplies. The first `readings` terms are those of the readings. The signals are the pooled z, the taps, the taps
    under their tracked gains, and 1. A row of `taps` holds an input, its lag, and the place of its gain in z, or -1.
    `history` holds the inputs less their `levels`, newest first.
    """

    places: Array
    factors: Array
    readings: int
    taps: Array
    levels: Array
    history: Array
