"""Does a fitted model still hold on another log?"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from certidyn.data.arrays import as_positive
from certidyn.data.errors import InputError
from certidyn.data.gaps import stretches
from certidyn.data.notes import Note
from certidyn.data.trajectory import SAMPLE_TIME_TOLERANCE, Trajectory, as_runs
from certidyn.estimation.results.assessment import HORIZONS, TRAINING
from certidyn.estimation.results.diagnostics import at_model_rate
from certidyn.estimation.results.draws import draws_of, longest_warmup
from certidyn.estimation.results.iterative import IterativeResult
from certidyn.estimation.results.result import Result
from certidyn.estimation.results.scores import score
from certidyn.estimation.screening.screen import Screening, screen
from certidyn.selection.check.changes import KINDS, TIMING, Comparison, Explanation
from certidyn.selection.check.errors import Errors, Path, can_rest
from certidyn.selection.check.findings import change_note, parameter_note, range_notes, unseen_note
from certidyn.selection.check.parameters import changed_parameters
from certidyn.selection.check.result import Change, CheckResult
from certidyn.systems.actuator import behind
from certidyn.systems.linear_system import LinearSystem
from certidyn.systems.switching import SwitchingSystem

THIS_LOG = "this log"
MOST_VALUES, MOST_STRETCHES = 50_000, 100
FEWEST_ROWS, FEWEST_READINGS = 12, 8  # in all, and of each output once the rows that set the state are left out
TOLERANCE = 0.05
NOISE_FACTOR = 1.5  # a smaller change in the noise is not worth a finding
TELLING = 0.25  # a log that would hide this change of a gain says so


def check(result: Result, runs: Trajectory | Iterable[Trajectory], *, tolerance: float = TOLERANCE) -> CheckResult:
    """Whether a fitted model still holds on other runs, and if not, whether the gain, a lag or the dead time changed.

    A change counts if neither the noise nor the model's own uncertainty explains it, and it exceeds `tolerance`: as a
    share of a gain, or twice that share of a lag or of the whole response. Another level, drift, unlogged loads and
    feedback are allowed for. More noise and a wider operating range are reported, and leave the model standing.
    For a grey box, one or two parameters are named instead, if their change explains all the others.
    """
    if not isinstance(result, Result):
        raise InputError(f"Got {type(result).__name__} to check. The call is check(result, runs), on a result of fit.")
    tolerance = as_positive(tolerance, "tolerance")
    screening = screened_for(result, as_runs(runs))
    logs = [at_model_rate(result, run) for run in screening.runs]
    system, channels = result.system, result.channels
    draws = draws_of(result.uncertainty)
    parts, remarks = _latest(
        behind(result.actuator, logs), 2 if can_rest(system) else longest_warmup(system, draws) + 1
    )
    rows = sum(map(len, parts))
    scores = tuple(filter(None, (score(system, parts, THIS_LOG, horizon) for horizon in HORIZONS)))
    remarks += [*screening.notes, *range_notes(result.operating_range, logs)]
    if result.verdict.level == "undetermined":
        summary = "there is no model to check, since its own log did not determine it. Fit it again on richer data."
        return CheckResult(False, summary, tuple(remarks), (), scores, rows)
    paths = paths_of(result, max(map(len, parts)))
    errors = Errors.of(system, draws, parts, paths)
    for output, count in zip(channels.measured, errors.used.sum(axis=0), strict=True):
        if count < FEWEST_READINGS:
            raise InputError(
                f"This model can predict only {count} readings of {output} in this log, since the others are missing "
                "or follow missing ones. Record more rows in succession."
            )
    if not (np.abs(errors.values) < 1e100).all() or not np.isfinite(errors.responses).all():
        finding = Note("divergence", "The model diverges on this log. Fit it again on data from this range.")
        return CheckResult(False, "the model does not hold on this log.", (finding, *remarks), (), scores, rows)

    changes, findings = [], []
    unseen: dict[str, float] = {}
    for index, output in enumerate(channels.measured):
        comparison = Comparison(errors.output(index), paths[index], 1 / len(paths))
        found = _changes(result, comparison, output, tolerance) + _noise(result, comparison, index)
        changes += [change for change, _ in found]
        findings += [change_note(change, channels, rivals) for change, rivals in found]
        for column, name in enumerate(channels.inputs):
            unseen[name] = min(unseen.get(name, np.inf), comparison.smallest_seen(column))
    if named := _parameters(result, changes, parts, errors, tolerance):
        changes, findings = named
    # The noise is all that drives a model without inputs.
    holds = all(change.kind == "noise" and channels.inputs for change in changes)
    blind = {name: size for name, size in unseen.items() if size > TELLING}
    if not holds:
        summary = "the model does not hold on this log. Fit it again on recent data."
    elif blind:
        summary = "nothing in this log contradicts the model, but it is too short or too quiet to confirm it."
        findings += [unseen_note(name, size) for name, size in blind.items()]
    else:
        summary = "the model holds on this log."
        if unseen:
            summary += f" A change of {max(*unseen.values(), tolerance):.0%} in a gain would have shown."
    if not draws:
        remarks.append(Note("no bound", "The model has no bound, so its own errors count as changes."))
    return CheckResult(holds, summary, (*findings, *remarks), tuple(changes), scores, rows)


def screened_for(result: Result, runs: Sequence[Trajectory]) -> Screening:
    """Other logs of a fitted plant, without their blemishes. A system that switches makes jumps of its own."""
    logs = [result.compatible(_as_read(result, run)) for run in runs]
    if isinstance(result.system, SwitchingSystem):
        return Screening(logs)
    return screen(logs, keeps_rails=result.structure.can_saturate)


def _as_read(result: Result, run: Trajectory) -> Trajectory:
    """A run at the rig's own rate, decimated as the fitted log was when it was read."""
    options, dt = result.channels.read_options, result.channels.dt / result.decimation
    if options is None or abs(run.dt * options.decimate / dt - 1) > SAMPLE_TIME_TOLERANCE:
        return run
    return run.decimate(options.decimate, antialias=options.antialias)


def _latest(logs: Sequence[Trajectory], lost: int) -> tuple[list[Trajectory], list[Note]]:
    """The last stretches of the log, within the limits on size. Each loses some rows to its start."""
    usable = [part for run in logs for part in stretches(run) if _readings(part) > lost + 1]
    if sum(_readings(part) - lost for part in usable) < FEWEST_ROWS:
        raise InputError(
            f"A check of this model needs at least {FEWEST_ROWS + lost} readings at the model's rate, and this "
            f"log has {sum(map(_readings, usable))} in stretches that are long enough. Record more."
        )
    parts, room = [], max(MOST_VALUES // len(logs[0].names), 10 * lost, 2000)
    shortest = sorted(map(len, usable))[-MOST_STRETCHES:][0]
    for part in [part for part in usable if len(part) >= shortest][: -MOST_STRETCHES - 1 : -1]:
        if room > lost + 1:
            parts.append(part[-room:])
            room -= len(part)
    kept, total = sum(map(len, parts)), sum(map(len, usable))
    sentence = f"The check used {kept:,} of the {total:,} rows: the latest of the longer stretches."
    return parts, [Note("latest rows", sentence)] if kept < total else []


def _readings(part: Trajectory) -> int:
    """Those of the output that has the most."""
    return int(np.isfinite(part.measured).sum(axis=0).max())


def paths_of(result: Result, rows: int) -> list[list[Path]]:
    """The dominant lag and the dead time from each input to each output, read off the model's step response."""
    system, channels = result.system, result.channels
    if not isinstance(system, LinearSystem):
        return [[Path(2.0 * result.assessment.swing_samples, 0)] * len(channels.inputs)] * len(channels.measured)
    moduli = np.abs(system.poles)
    lags = -1 / np.log(moduli[(moduli > 0.1) & (moduli < 1 - 1 / (10 * rows))])
    lags = lags if lags.size else np.ones(1)
    with np.errstate(all="ignore"):
        responses = np.abs(system.step_response(int(min(5 * lags.max() + system.warmup + 2, 2 * rows))))
        shares = responses / responses.max(axis=0)
    begun, risen = np.argmax(shares > 0.02, axis=0), np.argmax(shares > 0.63, axis=0)
    nearest = np.abs(np.log(np.maximum(risen - begun, 1)[..., None] / lags)).argmin(axis=-1)
    return [
        [Path(float(lag), float(max(first - 1, 0))) for lag, first in zip(*row, strict=True)]
        for row in zip(lags[nearest], begun, strict=True)
    ]


def _changes(
    result: Result, comparison: Comparison, output: str, tolerance: float
) -> list[tuple[Change, tuple[str, ...]]]:
    """The changes that exceed the tolerance, each with the other kinds that would explain it."""
    found, channels = [], result.channels
    explanations = comparison.explanations()
    for index, explanation in explanations.items():
        for kind, share in _beyond(explanation, comparison.paths[index], tolerance).items():
            path = comparison.paths[index]
            unit = path.lag * channels.dt if KINDS[kind] == "dead time" else 1
            ends = unit * (explanation.values[kind] + np.array([0, -1.96, 1.96]) * explanation.deviations[kind])
            value, low, high = map(float, ends)
            change = Change(KINDS[kind], output, channels.inputs[index], value, low, high, share)
            found.append((change, tuple(KINDS[rival] for rival in explanation.rivals)))
    if not found:
        share = comparison.misfit(by_draws=result.dynamics is None or not channels.inputs)
        if share > 2 * tolerance:
            found.append((Change("response", output, "", share, 0.0, np.inf, share / 2), ()))
    return found


def _parameters(
    result: Result, changes: list[Change], parts: list[Trajectory], errors: Errors, tolerance: float
) -> tuple[list[Change], list[Note]] | None:
    """The changes and findings in terms of a grey box's parameters, if no other change is left beside those."""
    share = max((change.share for change in changes), default=0.0)
    if not (share and isinstance(result, IterativeResult) and result.fitted) or isinstance(result.system, LinearSystem):
        return None
    paths = paths_of(result, max(map(len, parts)))
    found = changed_parameters(result, parts, paths)
    if found is None or found.errors.values.shape != errors.values.shape:
        return None
    left, noises = replace(found.errors, draws=errors.draws), []
    for index, output in enumerate(result.channels.measured):
        comparison = Comparison(left.output(index), paths[index], 1 / len(paths))
        if _changes(result, comparison, output, tolerance):
            return None
        noises += [change for change, _ in _noise(result, comparison, index)]
    free, named, notes = [one for one in result.fitted if one.is_free], [], []
    for index in found.changed:
        value, low, high = (found.moves[index] + np.array([0, -1.96, 1.96]) * found.deviations[index]).tolist()
        named.append(Change("parameter", "", "", value, low, high, share, free[index].name))
        notes.append(parameter_note(named[-1], free[index].value, [free[rival].name for rival in found.rivals]))
    return named + noises, notes + [change_note(change, result.channels, ()) for change in noises]


def _beyond(explanation: Explanation, path: Path, tolerance: float) -> dict[int, float]:
    """The kinds that move the response by more than the tolerance, with that share."""
    gain, lag, delay = np.abs(explanation.values) * (1, 1, path.lag)
    shares = gain, lag / 2, (delay - TIMING) / (path.lag + path.dead_time)
    return {kind: float(shares[kind]) for kind in explanation.kinds if shares[kind] > tolerance}


def _noise(result: Result, comparison: Comparison, index: int) -> list[tuple[Change, tuple[str, ...]]]:
    """A change in the size of what no model explains. It must show both with the largest errors and without."""
    before, residuals = result.assessment.find(TRAINING, 1), np.abs(comparison.fit.residuals())
    if before is None or not before.rmse[index] > 0:
        return []
    sizes = np.array([np.sqrt(np.mean(residuals**2)), np.quantile(residuals, 0.8) / 1.28])
    ratios = np.maximum(sizes, np.sqrt(comparison.fit.floor)) / max(before.rmse[index], np.sqrt(comparison.fit.floor))
    spread = np.exp(1.96 * np.sqrt(0.5 / len(residuals) + 0.5 / result.rows))
    if ratios.min() < NOISE_FACTOR * spread and ratios.max() > 1 / (NOISE_FACTOR * spread):
        return []
    value, low, high = ratios[0] * np.array([1, 1 / spread, spread]) - 1
    return [(Change("noise", result.channels.measured[index], "", float(value), float(low), float(high), 0.0), ())]
