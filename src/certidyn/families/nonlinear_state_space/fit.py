"""Fit a `NonlinearStateSpace` model: search for it, bound its error, and say what was chosen."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.data.gaps import filled, stretches
from certidyn.data.notes import Note
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.gaussian import Gaussian
from certidyn.estimation.options import Options
from certidyn.estimation.regress import fit_regression
from certidyn.estimation.residual_checks import check_residuals
from certidyn.estimation.results.assessment import Source
from certidyn.estimation.results.result import Result
from certidyn.estimation.saturation import SATURATES, saturation
from certidyn.estimation.symptoms import first_rows, swing_samples
from certidyn.families.arx.fit import fit_arx
from certidyn.families.arx.structure import ARX
from certidyn.families.nonlinear_state_space.free_run_error import Trial
from certidyn.families.nonlinear_state_space.network import MOST_WEIGHTS, weight_count
from certidyn.families.nonlinear_state_space.result import NetworkResult
from certidyn.families.nonlinear_state_space.search.budget import Budget, progress_bar
from certidyn.families.nonlinear_state_space.search.candidate import Candidate
from certidyn.families.nonlinear_state_space.search.choice import Choice, choose
from certidyn.families.nonlinear_state_space.search.race import FIRST_UNITS, SECOND_ROWS, Race
from certidyn.families.nonlinear_state_space.search.sample import Sample, in_pieces
from certidyn.families.nonlinear_state_space.spread import spread_of
from certidyn.families.nonlinear_state_space.structure import NonlinearStateSpace
from certidyn.families.nonlinear_state_space.system import NetworkSystem
from certidyn.families.state_space.signals import Signals
from certidyn.families.state_space.structure import shifts
from certidyn.guarantees.certificate import Certificate
from certidyn.guarantees.noise import Noise
from certidyn.guarantees.uncertainty import Rivals
from certidyn.regression.threads import shared_blas
from certidyn.systems.output_error import LONGEST_WARMUP

FEWEST_ROWS, SHORTEST_RUN = 100, 20
MOST_VALUES = 2_000_000  # rows times outputs
SHORTEST_DEAD_TIME = 3, 6  # samples, on a short record and on a long one; spare states take up a shorter one
MOST_RIVALS = 5
FEWEST_WARMUP = 5  # readings
CHOSEN = Note("chosen", "A few tanh units only approximate the plant, and their number was chosen on this same data.")
BASIS = Note(
    "basis",
    "The weights and the radius depend on the choice of state basis. Use the intervals of gains and responses, which "
    "hold only where the log has been.",
)


def fit_network(structure: NonlinearStateSpace, runs: Sequence[Trajectory], options: Options) -> Result:
    _check(structure, runs)
    rows, limits = sum(map(len, runs)), saturation(runs)
    # On matrices this small, more threads would only spin.
    with progress_bar(structure.progress) as show, shared_blas(sys.maxsize):
        budget = Budget(structure.seconds or min(9 + rows / 4000, 60), show)
        rng, races = np.random.default_rng(structure.rng), []
        for delays in _dead_times(structure, runs):
            sample = _sample(runs, delays, structure.warmup, limits)
            races.append(Race(sample, structure.order, structure.units, budget, rng))
        choice = choose(races)
        result = _result(structure, choice, runs, options)
    if reasons := _undetermined(runs):
        result = replace(result, certificate=result.certificate.without_bound(*reasons), rivals=None)
    notes = [_account(choice), *([] if limits is None else [SATURATES])]
    return replace(result, notes=tuple(notes))


def _check(structure: NonlinearStateSpace, runs: Sequence[Trajectory]) -> None:
    inputs, outputs = len(runs[0].input_names), len(runs[0].names)
    if not inputs:
        raise InputError("NonlinearStateSpace needs inputs to simulate from, and this log has none. Fit NARX.")
    units = FIRST_UNITS if structure.units is None else structure.units
    if (count := weight_count(structure.order or 1, units, inputs, outputs)) > MOST_WEIGHTS:
        raise InputError(
            f"This model has {count} weights; the limit is {MOST_WEIGHTS}. Use a lower order, fewer units or fewer "
            "channels."
        )
    if (values := sum(map(len, runs)) * outputs) > MOST_VALUES:
        raise InputError(f"The log has {values} readings; the limit is {MOST_VALUES}. Decimate or shorten it.")
    measured, driven = np.vstack([run.measured for run in runs]), np.vstack([run.drive for run in runs])
    for name, column in zip(runs[0].names + runs[0].input_names, np.hstack([measured, driven]).T, strict=True):
        if np.fmin.reduce(column) == np.fmax.reduce(column):
            raise InputError(f"The channel {name} is constant, so it shows no dynamics. Vary it, or leave it out.")


def _undetermined(runs: Sequence[Trajectory]) -> tuple[str, ...]:
    """Why the log determines not even the simplest regression, as where inputs move together. A ridge would hide it."""
    parts = [part for run in first_rows(runs, MOST_VALUES // 10) for part in filled(run)]
    certificate = fit_regression(ARX(1, 1, 1), parts, Options(0.95, Noise())).certificate
    return certificate.reasons if certificate.grade == "none" else ()


def _dead_times(structure: NonlinearStateSpace, runs: Sequence[Trajectory]) -> list[tuple[int, ...]]:
    """None at all, and those of a linear fit: a response that starts slowly can look delayed."""
    channels = runs[0].channels
    if (given := structure.delays(channels)) is not None:
        return [given]
    prompt = (0,) * len(channels.inputs)
    _sample(runs, prompt, structure.warmup, None)  # this refuses too few rows in the model's own words
    pilot = fit_arx(
        ARX(), [part for run in first_rows(runs, SECOND_ROWS) for part in filled(run)], Options(0.95, Noise())
    ).structure
    assert isinstance(pilot, ARX)
    shortest = SHORTEST_DEAD_TIME[sum(map(len, runs)) > SECOND_ROWS]
    found = tuple(one if one >= shortest else 0 for one in pilot.per_input("delay", channels) or prompt)
    try:
        _sample(runs, found, structure.warmup, None)
    except InputError:  # the runs, or the warmup that was given, are too short for that dead time
        return [prompt]
    return list(dict.fromkeys([prompt, found]))


def _sample(runs: Sequence[Trajectory], delays: Sequence[int], warmup: int | None, limits: Array | None) -> Sample:
    """The stretches that are long enough to start a free run and to score it."""
    skip = max(shifts(delays))
    if warmup is not None and warmup <= skip:
        raise InputError(f"warmup is {warmup}, and a delay of {skip + 1} needs at least as many rows. Raise it.")
    shortest = skip + max(SHORTEST_RUN, 4 * ((warmup or 0) - skip))
    segments = [part for run in runs for part in stretches(run) if len(part) > shortest]
    if (count := sum(np.isfinite(part.measured[skip:]).any(axis=1).sum() for part in segments)) < FEWEST_ROWS:
        raise InputError(
            f"Too little data for a nonlinear state-space model: {sum(map(len, runs))} rows read, and {count} of them "
            f"have a reading, in stretches of over {shortest} rows with known inputs. It needs at least {FEWEST_ROWS} "
            "such rows. Record more, or fit ARX or NARX."
        )
    signals, swing = (
        Signals.of(segments, delays, True),
        swing_samples([whole for part in segments for whole in filled(part)]),
    )
    usual = min(max(signals.typical_length // 40, FEWEST_WARMUP), LONGEST_WARMUP)
    spanned = min(round(FEWEST_WARMUP * len(signals) / count), signals.typical_length // 8)  # where readings are sparse
    rows = warmup - skip if warmup else max(usual - skip, usual // 2, FEWEST_WARMUP, spanned)
    ends = np.outer([-np.inf, np.inf], np.ones(len(runs[0].names))) if limits is None else limits
    ends = (ends - signals.centre[len(delays) :]) / signals.scale[len(delays) :]
    return Sample(in_pieces(signals, swing), rows, swing, ends)


def _result(structure: NonlinearStateSpace, choice: Choice, runs: Sequence[Trajectory], options: Options) -> Result:
    sample, channels = choice.race.whole, runs[0].channels
    signals, laws, points = sample.signals, [], []
    delay = signals.delays[0] if len(set(signals.delays)) == 1 else signals.delays
    warmup = sample.warmup + max(shifts(signals.delays))
    for one in (choice.chosen, *choice.rivals[:MOST_RIVALS]):
        # Training errors flatter a flexible model, so the spread is that of errors as large as the held-out ones.
        inflation = max(one.held_out / one.noise.mean(), 1.0) if choice.rivals else 1.0
        spread, point = spread_of(one, sample.problem(one.charges, whole=True), inflation, options.confidence)
        sized = replace(structure, order=one.network.order, units=one.network.units, delay=delay, warmup=warmup)
        system = _system(sized, one, point, sample, runs[0])
        laws.append(Gaussian(sized, sized.layout(channels), channels, system, (spread,), options.confidence))
        points.append(point)
    own, errors = laws[0], points[0].errors
    residuals = np.where(signals.is_read, errors * signals.scale[len(channels.inputs) :], np.nan)
    noise = replace(options.noise, covariance=options.noise.fresh_covariance, sensor=None)
    certificate = Certificate.approximate(
        own.spreads[0],
        own.layout,
        np.ones(len(own.layout.terms) + 1),
        method="classical plus block jackknife",
        checks=check_residuals(residuals, signals.outputs - errors, signals.inputs, channels.measured, noise),
        doubts=[options.objection, CHOSEN],
        remarks=[BASIS],
    )
    weights = np.array([len(laws) - 1.0] + [1.0] * (len(laws) - 1))
    rivals = Rivals(tuple(laws), weights, options.confidence) if len(laws) > 1 else None
    assert isinstance(own.template, NetworkSystem)
    source = Source(tuple(runs), partial(_refit, own.template, choice.chosen, signals.delays))
    rows = int(signals.is_read.any(axis=1).sum())
    return NetworkResult(own.structure, own.template, certificate, channels, rows, source, rivals=rivals)


def _system(
    structure: NonlinearStateSpace, candidate: Candidate, point: Trial, sample: Sample, run: Trajectory
) -> NetworkSystem:
    signals, inputs = sample.signals, len(run.input_names)
    errors = point.errors * signals.scale[inputs:] / np.sqrt(signals.readings)
    system = structure.system(structure.layout(run.channels), point.theta, errors.T @ errors, run.channels)
    limits = signals.centre[inputs:] + signals.scale[inputs:] * sample.limits
    return replace(system, centre=signals.centre, scale=signals.scale, limits=limits, anchors=candidate.anchors)


def _refit(
    system: NetworkSystem, candidate: Candidate, delays: tuple[int, ...], runs: Sequence[Trajectory]
) -> NetworkSystem:
    """The system after some steps on other rows, in the same standard units."""
    sample, inputs = _sample(runs, delays, system.warmup, None).thinned(SECOND_ROWS), system.input_size
    own = sample.signals
    table = (np.hstack([own.inputs, own.outputs]) * own.scale + own.centre - system.centre) / system.scale
    sample = replace(
        sample,
        signals=replace(own, inputs=table[:, :inputs].copy(), outputs=table[:, inputs:].copy()),
        limits=(system.limits - system.centre[inputs:]) / system.scale[inputs:],
    )
    moved = sample.started(candidate).descended(sample.problem(candidate.charges, whole=True), 5)[0]
    return replace(system, M=moved.network.M, W=moved.network.W, anchors=moved.anchors)


def _account(choice: Choice) -> Note:
    def share(error: float) -> str:
        return f"{100 * error:.3g}%"

    if not choice.race.tried:
        return Note(
            "search", f"The model is linear. Its held-out error is {share(choice.linear)} of the outputs' spread."
        )
    if not choice.chosen.network.units:
        return Note(
            "linear start",
            f"None of {choice.race.tried} nonlinear models did clearly better on held-out rows than the best linear "
            f"one, whose error is {share(choice.linear)} of the outputs' spread, so that is the model.",
        )
    return Note(
        "search",
        f"{choice.race.tried} models were tried, with a quarter of the rows held out. The error on those is "
        f"{share(choice.held_out)} of the outputs' spread, against {share(choice.linear)} for the best linear one.",
    )
