"""A fit that speaks only for a band of frequencies: the one that was stated, or else the one that was excited."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from numpy.typing import ArrayLike

from certidyn.data.errors import InputError
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.band import Band, as_band, excited_band
from certidyn.estimation.band_regression import fit_regression_in_band
from certidyn.estimation.options import Options
from certidyn.estimation.results.result import Result
from certidyn.estimation.results.scores import free_run_error
from certidyn.estimation.structure import Regression
from certidyn.families.state_space.band_fit import fit_in_band, suits_band
from certidyn.families.state_space.structure import StateSpace
from certidyn.selection.held_out import CLEARLY_BETTER
from certidyn.systems.structure import Structure

Fitter = Callable[[Structure | None, Sequence[Trajectory], Options], Result]
MOST_COMPARED_ROWS = 5000
NOT_STREAMED = "A fit within a band needs the whole log in memory. Load it (--no-stream), or leave band out."


def fit_within(
    stated: ArrayLike | None, fit: Fitter, structure: Structure | None, runs: Sequence[Trajectory], options: Options
) -> Result:
    """What `fit` gives, with its band. A proof holds at every frequency, and so has none."""
    band = _band(stated, structure, runs)
    if band is None:
        return fit(structure, runs, options)
    options, result = replace(options, band=band if band.is_confined else None), None
    if band.is_confined and structure is None:
        result = _of_modes(runs, options, band)
        if result and not band.is_stated and sum(map(len, runs)) <= MOST_COMPARED_ROWS:
            result = _beside(result, fit(None, runs, options), runs)
    elif band.is_confined and band.is_stated and isinstance(structure, Regression):
        whole = fit(structure, runs, replace(options, band=None)).approximate
        result = fit_regression_in_band(whole, runs, options, band)
    result = result or fit(structure, runs, options)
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


def _of_modes(runs: Sequence[Trajectory], options: Options, band: Band) -> Result | None:
    """The state-space fit within a band, if that was stated or the outputs show several resonances in it."""
    structure = StateSpace()
    if not band.is_stated and (runs[0].channels.are_states or not suits_band(structure, runs, band)):
        return None
    result = replace(fit_in_band(structure, runs, options, band), band=band)
    return result if band.is_stated or len(result.time_constants.period) > 1 else None


def _beside(modal: Result, other: Result, runs: Sequence[Trajectory]) -> Result:
    """The modes stay unless the default of all frequencies simulates clearly better."""
    is_better = free_run_error(other.system, runs) < CLEARLY_BETTER * free_run_error(modal.system, runs)
    return other if is_better and other.certificate.grade != "none" else modal
