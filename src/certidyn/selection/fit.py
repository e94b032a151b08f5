"""From data to a model, a bound on its error and a verdict."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from certidyn.data.arrays import as_confidence
from certidyn.data.errors import InputError
from certidyn.data.frequency_data import FrequencyData
from certidyn.data.gaps import LONGEST_BRIDGE
from certidyn.data.notes import Note, as_notes, with_code
from certidyn.data.readings import at_readings, reading_factor, readings_note
from certidyn.data.trajectory import Trajectory, as_runs
from certidyn.estimation.nonlinear_trial import with_nonlinear_trial
from certidyn.estimation.options import Options, stated_noise
from certidyn.estimation.results.assessment import Source
from certidyn.estimation.results.causes import TRANSPOSED
from certidyn.estimation.results.diagnostics import at_model_rate
from certidyn.estimation.results.result import Result
from certidyn.estimation.results.step_band import StepBand, StepTest
from certidyn.estimation.screening.informative import cut_out, stretches_to_fit
from certidyn.estimation.screening.screen import SCREENED, Screening, screen
from certidyn.estimation.spectra import MeasuredResponse
from certidyn.estimation.streaming.cluster import Cluster, connected
from certidyn.estimation.streaming.fit import fit_stream, require_streamable
from certidyn.estimation.streaming.stream import Stream
from certidyn.estimation.symptoms import is_transposed
from certidyn.families.state_space.structure import StateSpace
from certidyn.families.transfer_function.result import TransferFunctionResult
from certidyn.selection.actuator import takes_actuator, with_actuator
from certidyn.selection.check.check import check, screened_for
from certidyn.selection.check.findings import CHANGES
from certidyn.selection.default import fit_default, takes_sparse_readings, with_stretches
from certidyn.selection.fitters import fit_structure
from certidyn.selection.in_band import NOT_STREAMED, fit_within
from certidyn.selection.refusal import as_excited
from certidyn.selection.response import fit_frequency_data
from certidyn.systems.structure import Structure

MOST_TRANSPOSED_ROWS = 4  # a wide log with more rows may be meant, for a sparse fit


def fit(
    data: Trajectory | Iterable[Trajectory] | Stream | FrequencyData,
    structure: Structure | None = None,
    *,
    band: ArrayLike | None = None,
    period: int | None = None,
    confidence: float = 0.95,
    noise_cov: ArrayLike | None = None,
    sensor_noise: ArrayLike | None = None,
    input_noise: ArrayLike | None = None,
    validation: Trajectory | Iterable[Trajectory] | Stream | None = None,
    test: StepTest | None = None,
    client: Cluster | None = None,
) -> Result:
    """Fit a model to one run or several, and bound its error with probability `confidence`.

    Without a `structure`, the model is chosen from the data. `noise_cov` states the covariance of the process noise, as
    a matrix or a variance; otherwise it is bounded from the residuals. `sensor_noise` and `input_noise` declare upper
    bounds on the standard deviation of white noise in the logged channels, and widen the bound by the bias that they
    allow. `validation` runs are scored in place of a held-out part of the data.

    Where the form is left open, a faulty actuator is a rival too. If one explains the log, it is `result.actuator`, and
    `result.system` is the plant behind it.

    Spikes, shutdowns, a frozen or clipped sensor and rows that a historian filled in are left out and named in the
    notes, unless the structure is a regression. Without one, a long log of a loop is fitted on the `stretches` around
    the moves of its set point.

    With `band=(low, high)`, in cycles per unit of time, only those frequencies count, and nothing is claimed of others.
    Without one, a model whose form is chosen from the data claims nothing outside the band that the inputs excite.

    `period` is the number of rows after which the inputs repeat. The fit is then to the mean of the periods that have
    settled. A period is found without being stated where the plant has a resonance.

    The data may also be a measured frequency response: `FrequencyData`, python-control's `frd`, or what
    `measured_response` gives. That takes `TransferFunction` or `StateSpace`.

    `test` is the `signals.random_steps` that the log follows. The result then holds its proven `step_band`, and is not
    usable if the model leaves that band.

    A log from `scan` is streamed in bounded memory. Its files are shared among the workers of `client`, a Dask client
    or the address of a scheduler, with the same result as without one.

    The bound assumes that the length of the record was not chosen by watching its errors.
    """
    if (response := _as_response(data)) is not None:
        unused: dict[str, object] = {"period": period, "validation": validation, "test": test, "client": client}
        unused |= {"noise_cov": noise_cov, "sensor_noise": sensor_noise, "input_noise": input_noise}
        if given := [name for name, value in unused.items() if value is not None]:
            raise InputError(f"{given[0]} applies to a log over time, and this is a frequency response. Leave it out.")
        return fit_frequency_data(response, structure, band, as_confidence(confidence))
    assert not isinstance(data, FrequencyData)
    if isinstance(data, Stream):
        require_streamable(structure)
        runs, is_whole = data.sample()
    elif client is not None:
        raise InputError(
            "client applies to logs from scan(...), whose files the workers read. Scan them, or leave it out."
        )
    else:
        runs, is_whole = as_runs(data), True
    step_band = None if test is None else _step_band(test, runs, confidence, is_whole=is_whole)
    logs = runs
    screening = _screened(structure, runs) if is_whole else Screening(list(runs))
    stretches = stretches_to_fit(screening.runs) if structure is None and is_whole and period is None else []
    runs = cut_out(screening.runs, stretches) or screening.runs
    skips_readings = takes_sparse_readings(runs) if structure is None else getattr(structure, "skips_readings", False)
    factor = 1 if skips_readings and is_whole else reading_factor(runs)
    if factor > 1 and isinstance(data, Stream) and not is_whole:
        data = data.decimated(factor)
        runs, is_whole = data.sample()
    if factor > 1:
        runs = at_readings(runs)
    options = Options(as_confidence(confidence), stated_noise(runs[0].channels, noise_cov, sensor_noise, input_noise))
    if screening.blemishes:
        options = replace(options, objection=SCREENED)
    with connected(client) as workers:
        if is_whole or not isinstance(data, Stream):
            result = fit_within(band, _in_memory, structure, runs, options, period)
            if band is None and period is None and takes_actuator(structure):
                result = with_actuator(result, structure, runs, partial(fit_within, None, _in_memory), options)
            result = as_excited(result, structure, runs)
        elif band is not None or period is not None:
            raise InputError(NOT_STREAMED)
        else:
            result = fit_stream(data, runs, structure, options, workers, _in_memory)
    result = with_stretches(replace(result, decimation=result.decimation * factor), screening.runs, stretches)
    if isinstance(result, TransferFunctionResult):
        result = replace(result, discounted=screening.spikes)
    if step_band is not None and isinstance(result.source, Source):
        result = replace(result, source=replace(result.source, step_band=step_band))
    if validation is not None:
        result = _validated(result, validation.sample()[0] if isinstance(validation, Stream) else as_runs(validation))
    notes = [
        *as_notes((note for run in runs for note in run.notes), "log"),
        *screening.notes,
        *readings_note(factor),
        *_missing_values(logs if screening.blemishes else runs, result.system.skips_readings),
        *as_notes(result.notes),
    ]
    checked_names = {one.name for one in result.certificate.checks}
    if noise_cov is not None and checked_names and "stated noise" not in checked_names:
        notes.append(
            Note(
                "stated noise", "The stated noise_cov was neither used nor checked: this model estimates its own noise."
            )
        )
    return replace(result, notes=tuple(dict.fromkeys(notes)))


def _as_response(data: object) -> FrequencyData | None:
    if isinstance(data, MeasuredResponse):
        return data.as_data()
    if hasattr(data, "omega") and hasattr(data, "frdata"):
        return FrequencyData.from_model(data)
    return data if isinstance(data, FrequencyData) else None


def _screened(structure: Structure | None, runs: Sequence[Trajectory]) -> Screening:
    """A named regression keeps every row, since leaving rows out for their values would void its theorem."""
    if structure is None:
        return screen(runs) if runs[0].modes is None else Screening(list(runs))
    if isinstance(structure, StateSpace) or (isinstance(structure, Structure) and structure.skips_readings):
        return screen(runs, keeps_rails=structure.can_saturate)
    return Screening(list(runs))


def _step_band(test: StepTest, runs: Sequence[Trajectory], confidence: float, *, is_whole: bool) -> StepBand:
    if not isinstance(test, StepTest):
        raise InputError(f"Got {type(test).__name__} as the test; give what signals.random_steps returned.")
    if not is_whole:
        raise InputError("The band of a test needs its log in memory. Read the rows of the test, without streaming.")
    return test.step_response(runs, confidence=confidence)


def _validated(result: Result, runs: Sequence[Trajectory]) -> Result:
    """The result with its scores and its verdict taken from these runs."""
    if not isinstance(result.source, Source):
        return result
    screening = screened_for(result, runs)
    source = replace(result.source, validation=tuple(at_model_rate(result, run) for run in screening.runs))
    result = replace(result, source=source, notes=(*result.notes, *_on_validation(screening.notes)))
    try:
        outcome = check(result, runs)
    except InputError:  # the runs are long enough to score, and too short to check
        return result
    if outcome.holds:
        return result
    changes = _on_validation(with_code(outcome.findings, *CHANGES))
    largest = max((change.share for change in outcome.changes), default=1.0)
    return replace(result, source=replace(source, changes=changes, largest_change=largest))


def _on_validation(notes: Iterable[Note]) -> tuple[Note, ...]:
    return tuple(Note(note.code, f"On the validation log: {note}") for note in notes)


def _in_memory(structure: Structure | None, runs: Sequence[Trajectory], options: Options) -> Result:
    if is_transposed(runs) and len(runs[0]) <= MOST_TRANSPOSED_ROWS:
        raise InputError(f"Got {len(runs[0])} row(s) of {len(runs[0].names)} channels. {TRANSPOSED}")
    if structure is None:
        return with_nonlinear_trial(fit_default(runs, options), runs)
    return fit_structure(structure, runs, options)


def _missing_values(runs: Sequence[Trajectory], skips_readings: bool) -> list[Note]:
    if not (count := sum(run.missing_rows for run in runs)):
        return []
    text = f"{count} rows with a missing value were dropped, and no row of the fit spans one."
    if skips_readings:
        text = f"{count} rows have a missing value. The model runs on through them."
        if any(np.isnan(run.drive[:-1]).any() for run in runs):
            text += f" A gap in an input is bridged by a straight line, if it is at most {LONGEST_BRIDGE} rows long."
    return [Note("missing values", text)]
