"""When a fit is made on Fourier lines, and the band of frequencies that any fit speaks for."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import scipy
from numpy.typing import ArrayLike

from certidyn.data.arrays import column_range
from certidyn.data.errors import InputError
from certidyn.data.gaps import stretches
from certidyn.data.notes import Note
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.band import Band, as_band, excited_band
from certidyn.estimation.band_regression import fit_regression_in_band
from certidyn.estimation.feedback import fed_back_inputs
from certidyn.estimation.options import Options
from certidyn.estimation.periods import Periods
from certidyn.estimation.results.poles import swing_of
from certidyn.estimation.results.result import Result
from certidyn.estimation.results.scores import free_run_error
from certidyn.estimation.structure import Regression
from certidyn.families.state_space.ambient import MOST_SENSORS
from certidyn.families.state_space.band_fit import HEAVY, MOST_LINE_VALUES, MOST_STRETCHES, fit_in_band
from certidyn.families.state_space.structure import StateSpace
from certidyn.guarantees.certificate import TRUE_SYSTEM
from certidyn.selection.held_out import CLEARLY_BETTER
from certidyn.systems.structure import Structure

Fitter = Callable[[Structure | None, Sequence[Trajectory], Options], Result]
MOST_COMPARED_ROWS = 5000
FEWEST_EXCITED_LINES = 15
NOT_STREAMED = "band and period need the whole log in memory. Load it (--no-stream), or leave them out."
AVERAGED = Note("periods", "The rows are means over periods, which no proof covers.")


def fit_within(
    stated: ArrayLike | None,
    fit: Fitter,
    structure: Structure | None,
    runs: Sequence[Trajectory],
    options: Options,
    period: int | None = None,
) -> Result:
    """What `fit` gives on the rows, or a sum of modes on their Fourier lines.

    The lines decide where a band is stated. Otherwise they are tried first where the inputs are those of a vibration
    test, and last where the default model of the rows has a resonance, unless that is a state-space model which
    passes its checks.
    """
    band, modal = _band(stated, structure, runs), StateSpace() if structure is None else structure
    may_be_modal = isinstance(modal, StateSpace) and runs[0].modes is None
    periods = Periods.of(runs, period) if period is not None or (may_be_modal and runs[0].outputs is not None) else None
    options = replace(options, band=band if band and band.is_confined else None)
    on_rows = partial(_on_rows, fit, structure, runs, options, band, None if period is None else periods)
    if not (may_be_modal and isinstance(modal, StateSpace) and _has_lines(runs)):
        return on_rows()
    band = band or Band(0.0, 0.5 / runs[0].dt, False)
    if periods and period is None and len(periods.excited(band, runs[0].dt)) < FEWEST_EXCITED_LINES:
        periods = None
    band = periods.narrowed(band, runs[0].dt) if periods else band
    on_lines = partial(fit_in_band, modal, runs, options, band, periods)
    if band.is_stated:
        return on_lines()
    if not (band.is_confined or periods):
        usual = on_rows()
        is_accepted = isinstance(usual.structure, StateSpace) and usual.certificate.target == TRUE_SYSTEM
        is_called_for = structure is None and not is_accepted and _peaks(usual)
        return _beside(on_lines(), usual, runs) if is_called_for and _suits_lines(modal, runs, band, None) else usual
    if not _suits_lines(modal, runs, band, periods):
        return on_rows()
    result = on_lines()
    if structure is not None and (options.band or period):
        return result
    if not resonances(result):
        return on_rows()
    if periods and (band.is_confined or period or _is_distorted(result)):
        return result
    return result if sum(map(len, runs)) > MOST_COMPARED_ROWS and band.is_confined else _beside(result, on_rows(), runs)


def _on_rows(
    fit: Fitter,
    structure: Structure | None,
    runs: Sequence[Trajectory],
    options: Options,
    band: Band | None,
    periods: Periods | None,
) -> Result:
    """The fit in time, to the mean of any `periods`. A proof holds at every frequency, and so has no band."""
    if periods is not None:
        result = _on_rows(fit, structure, periods.as_runs(runs[0]), replace(options, objection=AVERAGED), band, None)
        return replace(result, notes=(periods.note, *result.notes))
    if band is not None and band.is_confined and band.is_stated and isinstance(structure, Regression):
        whole = fit(structure, runs, replace(options, band=None)).approximate
        return replace(fit_regression_in_band(whole, runs, options, band), band=band)
    result = fit(structure, runs, options)
    return result if result.certificate.grade == "proven" else replace(result, band=band)


def _band(stated: ArrayLike | None, structure: Structure | None, runs: Sequence[Trajectory]) -> Band | None:
    """A regression whose terms are all stated vouches for its own form beyond the excited band."""
    if structure is None:
        takes_band = runs[0].modes is None
    else:
        takes_band = isinstance(structure, Structure) and structure.takes_band
    if stated is None:
        is_trusted = isinstance(structure, Regression) and structure.is_complete(runs[0].channels)
        return excited_band(runs) if takes_band and runs[0].input_names and not is_trusted else None
    if not takes_band:
        raise InputError(
            "band applies to a linear model without modes or a constraint, which is TransferFunction, StateSpace, "
            "ARX or Linear. Fit one of those, or leave band out."
        )
    return as_band(stated, runs)


def _has_lines(runs: Sequence[Trajectory]) -> bool:
    """Whether any measurement varies."""
    return any(np.less(*column_range(run.measured)).any() for run in runs)


def _suits_lines(structure: StateSpace, runs: Sequence[Trajectory], band: Band, periods: Periods | None) -> bool:
    """Whether a fit on Fourier lines may be tried unasked: for outputs, in open loop, with many lines excited."""
    first = runs[0]
    if structure.focus == "prediction" or structure.drift or first.setpoints is not None or first.channels.are_states:
        return False
    longest = max((part for run in runs for part in stretches(run)), key=len, default=first[:1])[:-1]
    indices = band.lines(len(longest), first.dt) if periods is None else periods.excited(band, first.dt)
    if not FEWEST_EXCITED_LINES <= len(indices) <= MOST_LINE_VALUES / len(first.names) / min(len(runs), MOST_STRETCHES):
        return False
    if not first.input_names:
        return len(first.names) <= MOST_SENSORS
    drive = longest.drive if periods is None else periods.means[..., : periods.inputs]
    power = (np.abs(scipy.fft.rfft(drive, axis=-2)[..., indices, :]) ** 2).reshape(-1, drive.shape[-1])
    spread = power.sum(axis=0) ** 2 / (np.square(power).sum(axis=0) + 1e-300)
    return bool(spread.min() >= FEWEST_EXCITED_LINES and not fed_back_inputs(runs))


def resonances(result: Result) -> int:
    """How many lightly damped modes a linear fit has within its band."""
    if result.dynamics is None or result.certificate.grade == "none":
        return 0
    poles = result.dynamics.system.poles
    frequency, damping = swing_of(poles[poles.imag > 0])
    return int(np.sum((damping < HEAVY) & (result.band is None or result.band.lists(frequency / result.system.dt))))


def _peaks(result: Result) -> bool:
    """Whether a fit has a lightly damped mode at which some response, if it has inputs, has one of its main peaks."""
    if result.dynamics is None or not resonances(result):
        return False
    system = result.dynamics.system
    if not system.input_size:
        return True
    frequency, damping = swing_of(system.poles[system.poles.imag > 0])
    around = np.outer([1, 1 - HEAVY, 1 + HEAVY], 2 * np.pi * frequency[damping < HEAVY] / system.dt)
    peak, *flanks = np.split(system.magnitude(around.ravel()), 3)
    return bool(
        np.any((peak > np.maximum(*flanks)) & (peak > np.abs(np.nan_to_num(system.gain, posinf=0, neginf=0)) / 10))
    )


def _is_distorted(result: Result) -> bool:
    """Whether periods show more distortion than noise. A fit to the rows would count it anew in each of them."""
    lines = result.source.lines
    if lines is None or lines.noise_share is None or lines.distortion_share is None:
        return False
    return bool(np.any(lines.distortion_share > lines.noise_share))


def _beside(modal: Result, other: Result, runs: Sequence[Trajectory]) -> Result:
    """The model that simulates clearly better. Otherwise the `other` stays if it has the same modes and no fault."""
    if other.certificate.grade == "none" or other.dynamics is None:
        return modal if resonances(modal) else other
    ratio = free_run_error(other.system, runs) / (free_run_error(modal.system, runs) + 1e-300)
    if not resonances(modal) or ratio < CLEARLY_BETTER:
        return other
    is_sound = len(other.dynamics.shapes) == resonances(modal) and other.certificate.target == TRUE_SYSTEM
    return other if is_sound and ratio < 1 / CLEARLY_BETTER else modal
