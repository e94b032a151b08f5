"""Whether the inputs of a log determine no model of any form."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from certidyn.data.arrays import column_range
from certidyn.data.errors import InputError
from certidyn.data.gaps import filled
from certidyn.estimation.options import Options
from certidyn.estimation.regress import fit_regression
from certidyn.estimation.results.result import Result
from certidyn.families.arx.structure import ARX
from certidyn.families.linear.structure import Linear
from certidyn.families.transfer_function.structure import FROM_REST
from certidyn.selection.prospects import Prospects

EXACT = 1e-6  # of an input's spread


def refusal(prospects: Prospects, options: Options) -> Result | None:
    """A result with no bound, if even the simplest regression is undetermined.

    One sinusoid, or a controller with nothing added to it, determines the simplest form but not its order. A longer
    regression shows that.
    """
    whole = [part for run in prospects.runs for part in filled(run)]
    if whole and any(run.missing_rows for run in prospects.runs):  # the rows around the gaps may hold all the moves
        prospects = replace(prospects, runs=whole)
    runs, are_states = prospects.runs, prospects.runs[0].channels.are_states
    result = fit_regression(Linear() if are_states else ARX(1, 1, 1), runs, options)
    if result.certificate.grade != "none" and not are_states and (_has_sinusoid(prospects) or prospects.is_controlled):
        with suppress(InputError):  # there are too few rows to choose lags
            result = prospects.pilot
    if result.certificate.grade != "none":
        return None
    moves = [np.less(*column_range(run.drive[2:-1])) for run in runs if len(run) > 3]
    if moves and not np.any(moves, axis=0).all():
        result = replace(result, certificate=result.certificate.without_bound(*result.certificate.reasons, FROM_REST))
    return result


def _has_sinusoid(prospects: Prospects) -> bool:
    """Whether some input is one sinusoid, in which the neighbours of each value sum to a multiple of it."""
    for signal in max(prospects.runs, key=len)[:1000].drive[:-1].T:
        if len(signal) > 3:
            around, middle = (one - one.mean() for one in (signal[2:] + signal[:-2], signal[1:-1]))
            if (
                np.linalg.norm(around * (middle @ middle) - middle * (middle @ around))
                < EXACT * (middle @ middle) ** 1.5
            ):
                return True
    return False
