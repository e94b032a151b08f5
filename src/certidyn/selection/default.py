"""Choose the model, and the rate to fit it at, when the user gives no structure."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from certidyn.data.errors import InputError
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.options import STATE_MODEL_SHARE, Options
from certidyn.estimation.regress import fit_regression
from certidyn.estimation.results.assessment import Source
from certidyn.estimation.results.result import Result
from certidyn.estimation.results.scores import FREE_RUN, relative, score_responses
from certidyn.estimation.symptoms import OVERSAMPLED, first_rows, swing_samples
from certidyn.families.arx.fit import fit_arx, is_noise_free
from certidyn.families.arx.structure import ARX
from certidyn.families.jump.structure import Jump
from certidyn.families.linear.structure import Linear
from certidyn.families.state_space.fit import Search, parameter_count
from certidyn.families.state_space.noisy_states import fit_noisy_states
from certidyn.families.state_space.order_search import WORTHWHILE
from certidyn.families.state_space.structure import NoisyStates, StateSpace
from certidyn.guarantees.checks.rules import MISSING_DYNAMICS
from certidyn.guarantees.noise import Noise

FEWEST_DECIMATED_ROWS = 100
MOST_COMPARED_ROWS = 1_000_000
MOST_DEFAULT_PARAMETERS = 600
MANY_STATES = 6
FEWEST_ROWS = 60
FEWEST_RUN_ROWS = 25  # on average: each run costs a state-space model an initial state
CLEARLY_BETTER = 0.1  # in BIC per row: about a tenth of the one-step variance
REJECTED = "The data rejects a first-order model of the channels given as states, so they were fitted as outputs."
NOISY = (
    "The states show sensor noise, which biases least squares. A and B were fitted by maximum likelihood instead, "
    "in the same coordinates."
)
PROVABLE = "An ARX model passes every check too. Fit ARX() for a proven bound, which is wider."
AVERAGED = "Rows were averaged, which colours the noise, at a rate chosen on this same data. No theorem covers that."


def fit_default(runs: Sequence[Trajectory], options: Options) -> Result:
    """The state model if the data accepts it, and otherwise a state-space one, at a slower rate if that is better.

    ARX fits are quick, so they find the delays and the rate first, and stand in where no state-space model does well.
    """
    if runs[0].modes is not None:
        return fit_regression(Jump(), runs, options)
    pilot = _at_log_rate(runs, options)
    if isinstance(pilot.structure, Linear):
        return pilot
    swing = swing_samples(runs)
    if swing < OVERSAMPLED or pilot.certificate.grade == "none":
        return _improved(pilot, runs, options)
    factors = [factor for factor in (swing // 4, swing // 8, swing // 16, swing // 32) if factor > 1]
    # The more a log is oversampled, the less a model at its rate says of the slow dynamics.
    advantage = 1.1 if swing >= 4 * OVERSAMPLED and pilot.certificate.grade != "proven" else 0.85
    slow = _best(
        [pilot, *(rival for factor in factors if (rival := _decimated(runs, factor, options)))], runs, advantage
    )
    if slow is pilot or not isinstance(slow.source, Source):
        return _improved(pilot, runs, options)
    averaged = _improved(slow, slow.source.runs, Options(options.confidence, Noise(), objection=AVERAGED))
    averaged = replace(averaged, decimation=slow.decimation)
    if advantage > 1:
        return averaged
    # A state-space model has no lags to run out of, so mild oversampling seldom harms it.
    own = _improved(pilot, runs, options)
    return _best([own, averaged], runs, advantage if isinstance(own.structure, ARX) else 0.5)


def _best(candidates: list[Result], runs: Sequence[Trajectory], advantage: float) -> Result:
    """The first candidate, unless a later one cuts its free-run error to the share `advantage`."""
    best, *rivals = candidates
    warmup = max(candidate.warmup for candidate in candidates)
    least = advantage * _error(best, runs, warmup) if rivals else 0
    for rival in rivals:
        if (error := _error(rival, runs, warmup)) < least:
            best, least = rival, 0.95 * error
    return best


def _improved(pilot: Result, runs: Sequence[Trajectory], options: Options) -> Result:
    """The state-space model that takes the place of an ARX fit, or that fit with the reason why it stays."""
    channels = runs[0].channels
    lowest = len(channels.measured) if channels.are_states else 1
    prefix = (REJECTED,) if channels.are_states else ()

    def kept(reason: str) -> Result:
        return replace(pilot, notes=(*prefix, *pilot.notes, f"ARX was kept, since {reason}."))

    rows = sum(map(len, runs))
    if parameter_count(lowest, channels) > MOST_DEFAULT_PARAMETERS:
        return kept("a state-space model of so many channels is slow to fit")
    if pilot.rows < max(FEWEST_ROWS, 4 * parameter_count(lowest, channels) // len(channels.measured)) or (
        rows < FEWEST_RUN_ROWS * sum(len(run.segments()) for run in runs)
    ):
        return kept("the runs are too short for a state-space model")
    search = Search(StateSpace(), runs, pilot, lowest)
    try:
        if search.is_undetermined:
            return replace(pilot, notes=(*prefix, *pilot.notes))
        if channels.are_states and (noisy := _noisy_states(search, options)):
            return noisy
        result = search.result(options)
    except InputError:  # the delays leave too few rows, or no predictor is stable
        return kept("no state-space model could be fitted")
    if pilot.certificate.grade != "none":
        if search.choice[0].problem.goal == "simulation":
            if _best([result, pilot], runs, 0.7) is pilot:
                return kept("it simulates far better than any state-space model found")
        elif _bic(pilot) < search.predictor.score - CLEARLY_BETTER and not is_noise_free(pilot):
            return kept("it predicts far better than any state-space model found")
    proof = (PROVABLE,) if pilot.certificate.grade == "proven" else ()
    return replace(result, notes=(*prefix, *result.notes, *proof))


def _noisy_states(search: Search, options: Options) -> Result | None:
    """A and B in the log's own coordinates, unless the data asks for more states or for a delay."""
    result = fit_noisy_states(NoisyStates(), search.runs, options)
    size, is_rejected = search.lowest_order, any(name in MISSING_DYNAMICS for name in result.certificate.failed)
    if result.certificate.grade == "none":
        return None
    # With many states a search of larger orders is slow, so a model that beats ARX and passes the checks stands.
    if size < MANY_STATES or is_rejected or _bic(result, size**2) > _bic(search.pilot):
        problem, model = search.predictor[:2]
        if model.order > size or set(problem.signals.delays) - {1}:
            return None
        if (
            is_rejected
            and (best := search.choice[0]).model.order > size
            and search.free_run_error(best) < WORTHWHILE * search.free_run_error(search.predictor)
        ):
            return None
    return replace(result, notes=(NOISY,))


def _bic(result: Result, uncertified: int = 0) -> float:
    """The criterion per row, for a model with some parameters besides those of its certificate."""
    size = (np.count_nonzero(result.certificate.estimate) + uncertified) * np.log(result.rows) / result.rows
    return float(np.linalg.slogdet(result.system.noise_cov)[1] + size)


def _at_log_rate(runs: Sequence[Trajectory], options: Options) -> Result:
    if runs[0].states is None:
        return fit_arx(ARX(), runs, options)
    first_order = fit_regression(Linear(), runs, options.sharing(STATE_MODEL_SHARE))
    if first_order.certificate.grade == "none":
        return first_order
    failed = [check for check in first_order.certificate.checks if check.name in MISSING_DYNAMICS and not check.passed]
    needs_lags = any(check.name not in ("past inputs", "slow inputs") for check in failed)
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
    return result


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
    free_run = score_responses(result.respond, parts, "", FREE_RUN, warmup=result.warmup, start=warmup)
    return np.inf if free_run is None else relative(free_run.rmse, free_run.spread)
