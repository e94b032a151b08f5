"""From data to a model, a bound on its error and a verdict."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from numpy.typing import ArrayLike

from certidyn.data.arrays import as_confidence
from certidyn.data.errors import InputError
from certidyn.data.notes import Note, as_notes
from certidyn.data.trajectory import Trajectory, as_runs
from certidyn.estimation.options import Options, stated_noise
from certidyn.estimation.results.assessment import Source
from certidyn.estimation.results.result import Result
from certidyn.estimation.streaming.cluster import Cluster, connected
from certidyn.estimation.streaming.fit import fit_stream, require_streamable
from certidyn.estimation.streaming.stream import Stream
from certidyn.selection.default import fit_default
from certidyn.systems.structure import Structure


def fit(
    data: Trajectory | Iterable[Trajectory] | Stream,
    structure: Structure | None = None,
    *,
    confidence: float = 0.95,
    noise_cov: ArrayLike | None = None,
    sensor_noise: ArrayLike | None = None,
    input_noise: ArrayLike | None = None,
    validation: Trajectory | Iterable[Trajectory] | Stream | None = None,
    client: Cluster | None = None,
) -> Result:
    """Fit a model to one run or several, and bound its error with probability `confidence`.

    Without a `structure`, the model is chosen from the data. `noise_cov` states the covariance of the process noise, as
    a matrix or a variance; otherwise it is bounded from the residuals. `sensor_noise` and `input_noise` declare upper
    bounds on the standard deviation of white noise in the logged channels, and widen the bound by the bias that they
    allow. `validation` runs are scored in place of a held-out part of the data.

    A log from `scan` is streamed in bounded memory. Its files are shared among the workers of `client`, a Dask client
    or the address of a scheduler, with the same result as without one.

    The bound assumes that the length of the record was not chosen by watching its errors.
    """
    if isinstance(data, Stream):
        require_streamable(structure)
        runs, is_whole = data.sample()
    elif client is not None:
        raise InputError(
            "client applies to logs from scan(...), whose files the workers read. Scan them, or leave it out."
        )
    else:
        runs, is_whole = as_runs(data), True
    options = Options(as_confidence(confidence), stated_noise(runs[0].channels, noise_cov, sensor_noise, input_noise))
    with connected(client) as workers:
        if is_whole or not isinstance(data, Stream):
            result = _in_memory(structure, runs, options)
        else:
            result = fit_stream(data, runs, structure, options, workers, _in_memory)
    source = result.source
    if validation is not None and isinstance(source, Source):
        given = validation.sample()[0] if isinstance(validation, Stream) else as_runs(validation)
        checked = [result.compatible(run) for run in given]
        slow = [run if result.is_at_model_rate(run) else run.decimate(result.decimation) for run in checked]
        source = replace(source, validation=tuple(slow))
    notes = [
        *as_notes((note for run in runs for note in run.notes), "log"),
        *_missing_values(runs),
        *as_notes(result.notes),
    ]
    checked_names = {check.name for check in result.certificate.checks}
    if noise_cov is not None and checked_names and "stated noise" not in checked_names:
        notes.append(
            Note(
                "stated noise", "The stated noise_cov was neither used nor checked: this model estimates its own noise."
            )
        )
    return replace(result, source=source, notes=tuple(dict.fromkeys(notes)))


def _in_memory(structure: Structure | None, runs: Sequence[Trajectory], options: Options) -> Result:
    if structure is None:
        return fit_default(runs, options)
    if not isinstance(structure, Structure):
        raise InputError(f"Got {structure!r} as the structure; give one such as Linear() or ARX(), or leave it out.")
    return structure.fit(runs, options)


def _missing_values(runs: Sequence[Trajectory]) -> list[Note]:
    count = sum(run.missing_rows for run in runs)
    return (
        [Note("missing values", f"{count} rows with a missing value were dropped, and no row of the fit spans one.")]
        if count
        else []
    )
