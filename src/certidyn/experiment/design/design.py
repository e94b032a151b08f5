"""The input that learns a model fastest."""

import numbers
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from certidyn.data.arrays import Array, as_count
from certidyn.data.errors import InputError
from certidyn.data.notes import Note
from certidyn.estimation.results.result import Result
from certidyn.experiment.design.limits import Limits, lines_within, thrifty_start
from certidyn.experiment.design.nonlinear import safe_share
from certidyn.experiment.design.problem import DesignProblem, Grid
from certidyn.experiment.design.result import Design
from certidyn.experiment.design.shaping import excess, shape, started
from certidyn.experiment.design.spectrum import Spectrum, best_spectrum
from certidyn.experiment.design.subject import designed_channels, pose
from certidyn.experiment.design.targeted.search import Search
from certidyn.experiment.design.waveform import analyse, flattest, separate, synthesise, with_probes
from certidyn.experiment.information.rehearsal import channels_of, rehearsed
from certidyn.experiment.information.rig import Rig, as_controller, static_feedback
from certidyn.experiment.monitor.tolerance import Tolerance, as_criterion
from certidyn.systems.linear_system import LinearSystem
from certidyn.systems.structure import Structure

BROADBAND = {"system": 0.02, "fit": 0.1, "undetermined fit": 0.5, "tolerance": 0.03}


def design_input(
    source: LinearSystem | Result,
    *,
    power: float | None = None,
    limits: ArrayLike | None = None,
    tolerance: float | Tolerance | None = None,
    structure: Structure | None = None,
    criterion: str | None = None,
    operating_point: ArrayLike | None = None,
    output_limits: ArrayLike | None = None,
    duration: float | None = None,
    rate: ArrayLike | None = None,
    hold: float | None = None,
    band: ArrayLike | None = None,
    feedback: ArrayLike | None = None,
    controller: Any = None,
    period: int | None = None,
    broadband: float | None = None,
) -> Design:
    """The periodic input that meets a `tolerance` soonest, for a pilot fit or a linear system.

    With no tolerance, the goal for a fit of outputs is its frequency response. For a system or a linear fit of measured
    states, and with a `criterion`, `structure` or `period`, it is the second moment of the regressors with unknown
    coefficients. The `criterion` is its smallest eigenvalue ("E", the default, as in Jedra and Proutiere's Theorem 4),
    or the harmonic ("A") or geometric ("D") mean of its eigenvalues. Any goal is averaged over systems that a pilot
    allows.

    Give `power`, the mean of |signal - operating point|^2, or `limits`, a (low, high) pair for all actuators or one
    each, or both. The signal moves equally far either way from the `operating_point`, by default the middle of the
    limits. `rate` is an actuator's largest move in one step. `output_limits` bound the model's response from rest, with
    a margin for noise. `duration` and the shortest `hold` are in the model's unit of time, and `band` is (low, high) in
    cycles per that unit. With a `feedback` gain K, the input is signal - K y, and `limits` bound that too. With a
    `controller` that keeps running, which is (kp, ti), (kp, ti, td), the result of `pid` or a `LinearSystem` of the
    errors, the signal is its set point.

    `period`, in samples, sets the grid of frequencies; the signal's own period may be a multiple of it. `broadband`
    is the share of the power that probes the whole band: 0.02 for a system, 0.1 for a fit and 0.03 for a tolerance.
    """
    if isinstance(source, Result):
        source.require_log("design_input")
    channels = designed_channels(source)
    if broadband is not None and not (isinstance(broadband, numbers.Real) and 0 <= broadband < 1):
        raise InputError(f"broadband is a share of the power, from 0 to below 1; got {broadband!r}.")
    allowed = Limits.of(
        len(channels.manipulated),
        len(channels.measured),
        channels.dt,
        power=power,
        limits=limits,
        operating_point=operating_point,
        output_limits=output_limits,
        duration=duration,
        hold=hold,
        band=band,
        rate=rate,
    )
    is_for_regression = (criterion, structure, period) != (None, None, None)
    if is_for_regression and (tolerance is not None or controller is not None):
        raise InputError("criterion, structure and period do not go with a tolerance or a controller. Leave them out.")
    suits_regression = not isinstance(source, Result) or (channels.are_states and source.dynamics is not None)
    if is_for_regression or (suits_regression and not channels.disturbances and tolerance is controller is None):
        return _for_regression(source, pose(source, structure, feedback, allowed, criterion or "E"), period, broadband)
    demand = None if tolerance is None else as_criterion(tolerance)
    if not isinstance(demand, Tolerance | None):
        raise InputError(f"design_input needs a number or a Tolerance, not {demand.describe()}.")
    if controller is not None and feedback is not None:
        raise InputError("Give either a controller, whose set point moves, or a feedback gain.")
    loop = None if feedback is None else static_feedback(feedback, channels)
    if controller is not None:
        loop = as_controller(controller, channels)
        allowed = replace(allowed, operating_point=None) if operating_point is None else allowed
    pilot = source if isinstance(source, Result) else _rehearsed(source, allowed, loop)
    gain = None if feedback is None or loop is None else -loop.D[:, len(channels.manipulated) :]
    return Search(
        pilot, demand, allowed, loop, gain, BROADBAND["tolerance"] if broadband is None else broadband
    ).design()


def _rehearsed(system: LinearSystem, allowed: Limits, controller: LinearSystem | None) -> Result:
    """The fit of a simulated test at the full amplitude."""
    level = np.zeros(system.input_size)
    if allowed.operating_point is not None:
        level[: len(allowed.inputs)] = allowed.operating_point
    signals = len(allowed.inputs) if controller is None else controller.input_size - system.output_size
    return rehearsed(system, Rig(channels_of(system), level, controller), np.resize(allowed.amplitude, signals))


def _for_regression(
    source: LinearSystem | Result, problem: DesignProblem, period: int | None, broadband: float | None
) -> Design:
    allowed = problem.limits
    if problem.feedback is not None and np.isfinite(allowed.rate).any():
        raise InputError("Under feedback, a rate is kept only by a design for a tolerance. Give one, such as the gain.")
    is_fit = isinstance(source, Result)
    is_plain = not (is_fit or allowed.bound_samples or allowed.steps or broadband)
    if broadband is None:
        is_undetermined = isinstance(source, Result) and source.uncertainty is None
        broadband = BROADBAND["undetermined fit" if is_undetermined else "fit" if is_fit else "system"]
    grid = problem.grid(period_count(problem, period))
    spectrum = best_spectrum(problem, grid)
    values = playable(problem, grid, spectrum, broadband)
    if isinstance(source, Result) and problem.feedback is None:
        values *= safe_share(source, allowed, problem.level, np.repeat(values, allowed.hold, axis=0))
    played = _information(problem, values)
    claimed = problem.information(grid, spectrum.lines, spectrum.amplitudes) if is_plain else played
    rate = problem.criterion.value
    waveform = np.repeat(problem.level + values, allowed.hold, axis=0)
    return Design(
        waveform if problem.feedback is not None else np.clip(waveform, *allowed.inputs.T),
        problem.level,
        problem.feedback,
        problem.criterion.name,
        rate(claimed[:1]),
        rate(played[:1]),
        max(spectrum.bound / rate(claimed) - 1, 0.0),
        {name: rate(played[:1]) / rate(other[:1]) for name, other in _baselines(problem, grid).items()},
        designed_channels(source),
        allowed.steps,
        problem.notes + _notes(problem, grid, played),
    )


def period_count(problem: DesignProblem, period: int | None = None) -> int:
    """The held values in a period: as given, or from the poles and so that whole periods fill the duration."""
    hold, steps = problem.limits.hold, problem.limits.steps
    if period is None:
        count = problem.natural_count if steps is None else steps // hold
        while count > problem.natural_count:
            count //= 2
        return count
    period = as_count(period, "period", 2)
    if period % hold or period > (steps or period):
        raise InputError(
            f"period is {period} samples; it must be a multiple of the hold, {hold}, and fit the duration."
        )
    return period // hold


def playable(problem: DesignProblem, grid: Grid, spectrum: Spectrum, broadband: float) -> Array:
    """The held values of one period, about the level, that come close to a spectrum and obey the limits."""
    rng = np.random.default_rng(0)
    grid, lines, amplitudes = separate(problem, grid, spectrum)
    values = flattest(grid.count, *with_probes(problem, grid, lines, amplitudes, broadband, rng), rng)
    if (limits := problem.limits).bound_samples:
        values = shape(limits, limits.amplitude, grid, problem.fixed, problem.criterion.softened, values, broadband)
    return started(problem, values)


def _information(problem: DesignProblem, values: Array) -> Array:
    amplitudes = analyse(values)
    lines = np.arange(int(problem.layout.has_constant), len(amplitudes))
    return problem.information(problem.grid(len(values)), lines, amplitudes[lines])


def _baselines(problem: DesignProblem, grid: Grid) -> dict[str, Array]:
    """The expected information of uniform white noise and of a random binary signal.

    Each has the same hold, is filtered to the band, and is scaled so that a period of it meets the limits.
    """
    limits, grid = problem.limits, problem.grid(max(grid.count, problem.natural_count))
    lines = lines_within(limits.band, grid.count, limits.hold)
    shares = np.where(grid.is_real(lines), 1, 2) / grid.count
    amplitudes = (np.sqrt(shares)[:, None, None] * np.diag(limits.amplitude)).reshape(-1, problem.inputs)
    flat = problem.information(grid, np.repeat(lines, problem.inputs), amplitudes) - problem.fixed
    uniform = np.random.default_rng(0).uniform(-1, 1, (grid.count, problem.inputs))
    baselines = {}
    for name, draws in (("white noise", uniform), ("PRBS", np.sign(uniform))):
        values = synthesise(grid.count, lines, analyse(draws * limits.amplitude)[lines])
        values = limits.slewed(np.roll(values, -thrifty_start(values) * (limits.power < np.inf), axis=0))
        variance = np.mean((values / limits.amplitude) ** 2) / shares.sum()
        baselines[name] = problem.fixed + flat * variance / excess(problem, values) ** 2
    return baselines


def _notes(problem: DesignProblem, grid: Grid, played: Array) -> tuple[str, ...]:
    slowest, period, notes = problem.loops[0].time_constant, grid.count * problem.limits.hold, []
    if period < 6 * slowest:
        notes.append(
            Note(
                "short period",
                f"The period of {period} samples is short beside the slowest time constant, {slowest:.3g} samples. The "
                "slow response is weakly excited, and the figures hold only once the start has died out.",
            )
        )
    weights = problem.criterion.softened(played[:1], 64)[1]
    if problem.criterion.exponent and np.vdot(weights, problem.fixed[:1]) > 0.75:
        notes.append(
            Note(
                "unreachable",
                "The least known direction gets most of its information from the noise, so no input helps it "
                "much. The model may have more lags or states than the input can reach. Criterion D "
                "attends to the other directions.",
            )
        )
    return tuple(notes)
