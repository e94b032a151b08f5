"""Design a controller from a system or a fit."""

import bisect
import math
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from certidyn.control.filtering import with_observer
from certidyn.control.lqr.assurance import assure
from certidyn.control.lqr.controller import Controller
from certidyn.control.lqr.problem import Weights
from certidyn.control.lqr.synthesis import Synthesis
from certidyn.control.recovery import limit_notes
from certidyn.control.running import Setpoint, as_limits, as_setpoint
from certidyn.control.subject import KEPT_DRAWS, Subject, fit_notes
from certidyn.data.arrays import Array, as_covariance, as_matrix
from certidyn.data.errors import InputError
from certidyn.data.notes import Note
from certidyn.estimation.results.result import Result
from certidyn.estimation.structure import Regression
from certidyn.families.jump.system import JumpSystem
from certidyn.systems.linear_system import LinearSystem

MOST_STATES = 2500  # with the inputs that a dead time holds
MOST_KEPT_STATES = 12  # of a model, for drawn plants to be kept with its controller
MOST_OVERSHOOT = 0.01  # of a set-point step on the model, for the automatic integral weight
FEWEST_PHASE_MARGIN = 40  # degrees, likewise


def lqr(
    source: LinearSystem | JumpSystem | Result,
    Q: ArrayLike = 1.0,
    R: ArrayLike = 1.0,
    *,
    setpoint: Setpoint | None = None,
    integral: bool | ArrayLike | None = None,
    limits: ArrayLike | None = None,
    gain: ArrayLike | None = None,
    robust: bool = True,
    dt: float | None = None,
) -> Controller:
    """The controller u = -K x that minimises the mean of y' Q y + u' R u, where y is what is measured.

    From a fit, K minimises a bound on that cost over every model in the confidence set. If no gain holds over the set,
    or `robust` is off, K is the certainty-equivalent gain. With `gain`, that K is checked and not designed. `Q` and `R`
    are matrices, diagonals or numbers. Where the fit's form is in doubt, `robust` also raises R until the loop holds on
    the plants drawn from the fit, and on a light resonance that the log could not have shown.

    `setpoint` has a value for each measured channel (NaN leaves one free), or maps names to values. It brings integral
    action unless `integral` is False; `integral` may also be the weight of the summed errors, which is otherwise the
    largest that keeps the model's step response from overshooting. `limits` is (low, high), for all inputs or for each.

    `dt` is the time between steps, by default that of the log. Measured disturbances get feedforward.
    """
    synthesis = pose(source, Q, R, dt)
    subject, system = synthesis.subject, synthesis.system
    goal = None if setpoint is None else as_setpoint(setpoint, subject.channels)
    bounds, notes = as_limits(limits, subject.moved), list(subject.notes)
    if goal is not None and system.modes:
        raise InputError("A jump system has a different equilibrium in each mode, so it takes no set point here.")
    if integral is not False and (goal is not None or integral is not None):
        synthesis = _with_integrators(synthesis, goal, integral, has_gain=gain is not None)
    K = _optimal_gain(synthesis) if gain is None else _as_gain(gain, synthesis)
    assurance = assure(synthesis, K, keep=gain is not None or not robust)
    K, cost = assurance.K, synthesis.cost(assurance.K)
    if math.isinf(cost):
        notes.append(Note("unstable", "This gain does not stabilise the model itself."))
    if isinstance(system, LinearSystem) and goal is not None:
        notes += subject.setpoint_notes(subject.system, subject.channels, goal, bounds)
    if goal is None and _has_offset(subject.fit or subject.system):
        text = "The plant has an offset, which u = -K x does not cancel and the costs leave out."
        notes.append(Note("offset", f"{text} To hold an operating point, give a set point."))
    notes += fit_notes(source, subject.channels)
    is_small = isinstance(system, LinearSystem) and system.core.state_size <= MOST_KEPT_STATES
    controller = Controller(
        system,
        subject.channels,
        K=K[..., : system.state_size].copy(),
        K_integral=K[..., system.state_size :].copy(),
        setpoint=goal,
        limits=bounds,
        grade=assurance.grade,
        cost=cost,
        cost_bound=assurance.cost_bound,
        reasons=(),
        margins=synthesis.margins(K) if isinstance(system, LinearSystem) else None,
        samples_needed=assurance.samples_needed,
        levels=subject.levels,
        plants=tuple(subject.draws[:KEPT_DRAWS]) if is_small else (),
    )
    return replace(controller, reasons=(*limit_notes(controller), *assurance.reasons, *notes))


def pose(source: LinearSystem | JumpSystem | Result, Q: ArrayLike, R: ArrayLike, dt: float | None = None) -> Synthesis:
    """The problem without integrators."""
    subject = Subject.of(source, dt, "lqr")
    system = subject.system
    if system.state_size > MOST_STATES:
        raise InputError(
            f"With the inputs in its dead times, this model has {system.state_size} states; lqr is limited to "
            f"{MOST_STATES}. Give a longer dt, such as {system.dt * math.ceil(10 * system.state_size / MOST_STATES):g}."
        )
    if isinstance(system, LinearSystem):
        system = with_observer(system, subject.moved)
    return Synthesis(system, Weights.of(Q, R, len(subject.channels.measured), subject.moved), subject)


def _as_gain(gain: ArrayLike, synthesis: Synthesis) -> Array:
    system, weights = synthesis.system, synthesis.weights
    if isinstance(system, LinearSystem):
        return as_matrix(gain, "gain", weights.moved, system.state_size + len(weights.tracked))
    return replace(system, B=system.B[..., : weights.moved]).as_feedback(gain)


def _has_offset(source: LinearSystem | JumpSystem | Result) -> bool:
    """Whether the system has a constant term, beyond what a fit's error explains."""
    if not isinstance(source, Result):
        return any(part.offset.any() or part.output_offset.any() for part in source.linear_parts)
    if not (isinstance(source.structure, Regression) and source.certificate.layout.has_constant):
        return _has_offset(source.system)  # type: ignore[arg-type]
    bounds = source.certificate.intervals
    return bool(np.any((bounds.low[..., 0] > 0) | (bounds.high[..., 0] < 0)))


def _optimal_gain(synthesis: Synthesis) -> Array:
    if (K := synthesis.optimal_gain) is None:
        cause = "the inputs cannot reach an unstable part of it, or Q does not see a part that never decays"
        if synthesis.weights.tracked.size:
            cause += ", or the inputs cannot hold these set points apart"
        reasons = (
            synthesis.fit.certificate.reasons if synthesis.fit and synthesis.fit.certificate.grade == "none" else ()
        )
        raise InputError(" ".join([f"No optimal gain stabilises this model: {cause}.", *reasons]))
    return K


def _with_integrators(
    synthesis: Synthesis, goal: Array | None, weight: bool | ArrayLike | None, *, has_gain: bool
) -> Synthesis:
    system, weights = synthesis.system, synthesis.weights
    if goal is None or not isinstance(system, LinearSystem):
        raise InputError("Integral action needs a setpoint.")
    tracked = np.flatnonzero(~np.isnan(goal))
    if len(tracked) > weights.moved:
        raise InputError(
            f"{weights.moved} inputs cannot hold {len(tracked)} set points. Leave some channels free with NaN, or "
            "turn the integral action off."
        )

    def weighted(integral: Array) -> Synthesis:
        return replace(synthesis, weights=replace(weights, tracked=tracked, integral=integral))

    if weight is not None and weight is not True:
        return weighted(as_covariance(weight, "integral", len(tracked)))
    base = np.diag(weights.Q.diagonal()[tracked])
    if not base.diagonal().all():
        raise InputError("A channel with a set point needs a weight above 0 in Q.")
    candidates = [weighted(base * 0.5**power) for power in range(2, 28)]
    if has_gain:
        return candidates[-1]
    least_phase = min(FEWEST_PHASE_MARGIN, 0.8 * synthesis.margins(_optimal_gain(synthesis)).phase)

    def is_calm(candidate: Synthesis) -> bool:
        K = _optimal_gain(candidate)
        return candidate.shortened.overshoot() <= MOST_OVERSHOOT and candidate.margins(K).phase >= least_phase

    calm = candidates[bisect.bisect_left(candidates, True, hi=len(candidates) - 1, key=is_calm)]
    # Half that weight leaves room for the model's error.
    return weighted(calm.weights.integral / 2)
