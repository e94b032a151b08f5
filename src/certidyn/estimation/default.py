"""Choose the model, and the rate to fit it at, when the user gives no structure."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from certidyn.data.errors import InputError
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.options import Options
from certidyn.estimation.regress import fit_regression
from certidyn.estimation.result import Result
from certidyn.estimation.scores import relative
from certidyn.estimation.selection import fit_arx
from certidyn.estimation.symptoms import OVERSAMPLED, first_rows, swing_samples
from certidyn.families.arx import ARX
from certidyn.families.linear import Linear
from certidyn.guarantees.checks import MISSING_DYNAMICS
from certidyn.guarantees.noise import Noise

STATE_MODEL_SHARE = 0.9  # of delta; the ARX model that may replace it gets the rest
FEWEST_DECIMATED_ROWS = 100
MOST_COMPARED_ROWS = 1_000_000
AVERAGED = "Rows were averaged, which colours the noise, at a rate chosen on this same data. No theorem covers that."


def fit_default(runs: Sequence[Trajectory], options: Options) -> Result:
    """The state model if the data accepts it, and otherwise an ARX model, at a slower rate if that simulates better."""
    result = _at_log_rate(runs, options)
    if isinstance(result.structure, Linear) or result.certificate.grade == "none":
        return result
    swing = swing_samples(runs)
    if swing < OVERSAMPLED:
        return result
    factors = [factor for factor in (swing // 4, swing // 8, swing // 16, swing // 32) if factor > 1]
    rivals = [rival for factor in factors if (rival := _decimated(runs, factor, options))]
    warmup = max(candidate.warmup for candidate in [result, *rivals])
    # The more a log is oversampled, the less a model at its rate says of the slow dynamics.
    advantage = 1.1 if swing >= 4 * OVERSAMPLED and result.certificate.grade != "proven" else 0.85
    least = advantage * _error(result, runs, warmup)
    for rival in rivals:
        if (error := _error(rival, runs, warmup)) < least:
            result, least = rival, 0.95 * error
    return result


def _at_log_rate(runs: Sequence[Trajectory], options: Options) -> Result:
    if runs[0].states is None:
        return fit_arx(ARX(), runs, options)
    first_order = fit_regression(Linear(), runs, options.sharing(STATE_MODEL_SHARE))
    if first_order.certificate.grade == "none":
        return first_order
    failed = [check for check in first_order.certificate.checks if check.name in MISSING_DYNAMICS and not check.passed]
    needs_lags = any(check.name != "past inputs" for check in failed)
    # A stated noise_cov describes the noise of the state model, not the innovations of a longer one.
    longer = replace(options.sharing(1 - STATE_MODEL_SHARE), noise=replace(options.noise, covariance=None))
    try:
        result = fit_arx(ARX(), runs, longer, fewest_output_lags=2 if needs_lags else 1)
    except InputError:  # too few rows to search
        return first_order
    if result.system.warmup == 1 or result.certificate.grade == "none":
        return first_order
    if not failed and not _predicts_better(result, first_order):
        return first_order
    note = "The data rejects a first-order model of the channels given as states, so they were fitted as outputs."
    return replace(result, notes=(note, *result.notes))


def _predicts_better(longer: Result, first_order: Result) -> bool:
    """Whether a longer model, such as one with a long delay, lowers the one-step error by far more than chance can."""
    noise = [np.linalg.slogdet(result.system.noise_cov) for result in (first_order, longer)]
    if not first_order.certificate.checks or min(sign for sign, _ in noise) <= 0:
        return False
    return bool(longer.rows * (noise[0][1] - noise[1][1]) > 25 + np.sqrt(longer.rows))


def _decimated(runs: Sequence[Trajectory], factor: int, options: Options) -> Result | None:
    slow = [run.decimate(factor) for run in runs if len(run) >= 2 * factor]
    if sum(map(len, slow)) < FEWEST_DECIMATED_ROWS:
        return None
    # Within a block, the input does act on the mean of the measurements.
    slow = [replace(run, states=None, outputs=run.measured) for run in slow]
    try:
        result = fit_arx(ARX(), slow, Options(options.confidence, Noise(), objection=AVERAGED))
    except InputError:  # missing values leave too few whole blocks
        return None
    return None if result.certificate.grade == "none" else replace(result, decimation=factor)


def _error(result: Result, runs: Sequence[Trajectory], warmup: int) -> float:
    """The free-run error at the log's own rate, with every candidate starting at the same row."""
    parts = [part for run in first_rows(runs, MOST_COMPARED_ROWS) for part in run.segments() if len(part) > 2 * warmup]
    if not parts:
        return np.inf
    responses = [result.respond(part[warmup - result.warmup :])[result.warmup :] for part in parts]
    measured = np.vstack([part.measured[warmup:] for part in parts])
    with np.errstate(over="ignore", invalid="ignore"):
        squares = np.square(np.vstack(responses) - measured)
        return relative(np.sqrt(np.nansum(squares, axis=0) / len(squares)), measured.std(axis=0))
