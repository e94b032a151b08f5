"""Design a controller from a system or a fit."""

import math
from dataclasses import replace
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from certidyn.control.controller import Controller, Setpoint, as_setpoint
from certidyn.control.loop import ClosedLoop
from certidyn.control.lqr.assurance import assure
from certidyn.control.lqr.problem import Weights
from certidyn.control.lqr.synthesis import Synthesis
from certidyn.control.observer import operating_point, with_observer
from certidyn.data.arrays import Array, as_covariance, as_floats, as_matrix
from certidyn.data.errors import InputError
from certidyn.data.notes import Note, with_code
from certidyn.data.trajectory import Channels, Trajectory
from certidyn.estimation.results.result import Result
from certidyn.estimation.structure import Regression
from certidyn.families.jump.system import JumpSystem
from certidyn.systems.linear_system import LinearSystem
from certidyn.systems.system import System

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
) -> Controller:
    """The controller u = -K x that minimises the mean of y' Q y + u' R u, where y is what is measured.

    From a fit, K minimises a bound on that cost over every model in the confidence set. If no gain holds over the set,
    or `robust` is off, K is the certainty-equivalent gain. With `gain`, that K is checked and not designed. `Q` and `R`
    are matrices, diagonals or numbers.

    `setpoint` has a value for each measured channel (NaN leaves one free), or maps names to values. It brings integral
    action unless `integral` is False; `integral` may also be the weight of the summed errors, which is otherwise the
    largest that keeps the model's step response from overshooting. `limits` is (low, high), for all inputs or for each.
    """
    if isinstance(source, Result) and not source.system.linear_parts:
        source = source.linearise()
    synthesis, channels, notes = pose(source, Q, R)
    goal = None if setpoint is None else as_setpoint(setpoint, channels)
    if goal is not None and synthesis.system.modes:
        raise InputError("A jump system has a different equilibrium in each mode, so it takes no set point here.")
    if integral is not False and (goal is not None or integral is not None):
        synthesis = _with_integrators(synthesis, goal, integral, has_gain=gain is not None)
    system, stage = synthesis.system, synthesis.stages[0]
    if gain is not None:
        K = system.as_feedback(gain) if system.modes else as_matrix(gain, "gain", system.input_size, stage.size)
    else:
        K = _optimal_gain(synthesis)
    assurance = assure(synthesis, K, keep=gain is not None or not robust)
    K, solution, bounds = assurance.K, synthesis.nominal(assurance.K), _as_limits(limits, system.input_size)
    if solution is None:
        notes.append(Note("unstable", "This gain does not stabilise the model itself."))
    if isinstance(system, LinearSystem) and goal is not None:
        notes += _reachability(system, goal, bounds, channels)
    if goal is None and _has_offset(source):
        notes.append(
            Note(
                "offset",
                "The plant has an offset, which u = -K x does not cancel and the costs leave out. To hold an operating "
                "point, give a set point.",
            )
        )
    if isinstance(source, Result) and not source.verdict.usable:
        notes.append(Note("verdict", f"The model's verdict is {source.verdict.level}: {source.verdict.summary}"))
    return Controller(
        system,
        channels,
        K=K[..., : system.state_size].copy(),
        K_integral=K[..., system.state_size :].copy(),
        setpoint=goal,
        limits=bounds,
        grade=assurance.grade,
        cost=solution.cost if solution else math.inf,
        cost_bound=assurance.cost_bound,
        reasons=(*assurance.reasons, *notes),
        margins=ClosedLoop(system, K, synthesis.weights).margins() if isinstance(system, LinearSystem) else None,
        samples_needed=assurance.samples_needed,
    )


def pose(
    source: LinearSystem | JumpSystem | Result, Q: ArrayLike, R: ArrayLike
) -> tuple[Synthesis, Channels, list[Note]]:
    """The problem without integrators, the channels, and notes on how the source was taken."""
    fit = source if isinstance(source, Result) else None
    notes = [*with_code(fit.notes, "linearised")] if fit else []
    system = cast("LinearSystem | JumpSystem", source.system if isinstance(source, Result) else source)
    if not (isinstance(system, System) and system.linear_parts):
        raise InputError(
            f"Got {type(system).__name__}; lqr needs a linear or jump system, or a fit. Any other system has "
            "linearise(state, inputs)."
        )
    if isinstance(system, LinearSystem):
        system = with_observer(system)
    if (
        fit
        and isinstance(fit.structure, Regression)
        and fit.structure.layout(fit.channels).terms != fit.certificate.layout.terms
    ):
        notes.append(
            Note(
                "chosen",
                "The lags were chosen from the data, so the large-sample bound is used. To certify, fit them to "
                "new data.",
            )
        )
        fit = fit.approximate
    measured = np.zeros((1, system.linear_parts[0].output_size))
    role: dict[str, Any] = {"states" if system.are_states else "outputs": measured}
    channels = (
        fit.channels if fit else Trajectory(**role, inputs=np.zeros((1, system.input_size)), dt=system.dt).channels
    )
    return Synthesis(system, Weights.of(Q, R, measured.size, system.input_size), fit), channels, notes


def _has_offset(source: LinearSystem | JumpSystem | Result) -> bool:
    """Whether the system has a constant term, beyond what a fit's error explains."""
    if not isinstance(source, Result):
        return any(part.offset.any() or part.output_offset.any() for part in source.linear_parts)
    if not (isinstance(source.structure, Regression) and source.certificate.layout.has_constant):
        return _has_offset(source.system)  # type: ignore[arg-type]
    bounds = source.certificate.intervals
    return bool(np.any((bounds.low[..., 0] > 0) | (bounds.high[..., 0] < 0)))


def _optimal_gain(synthesis: Synthesis) -> Array:
    solution = synthesis.nominal()
    if solution is None:
        cause = "the inputs cannot reach an unstable part of it, or Q does not see a part that never decays"
        if synthesis.weights.tracked.size:
            cause += ", or the inputs cannot hold these set points apart"
        reasons = (
            synthesis.fit.certificate.reasons if synthesis.fit and synthesis.fit.certificate.grade == "none" else ()
        )
        raise InputError(" ".join([f"No optimal gain stabilises this model: {cause}.", *reasons]))
    return solution.K


def _with_integrators(
    synthesis: Synthesis, goal: Array | None, weight: bool | ArrayLike | None, *, has_gain: bool
) -> Synthesis:
    system, weights = synthesis.system, synthesis.weights
    if goal is None or not isinstance(system, LinearSystem):
        raise InputError("Integral action needs a setpoint.")
    tracked = np.flatnonzero(~np.isnan(goal))
    if len(tracked) > system.input_size:
        raise InputError(
            f"{system.input_size} inputs cannot hold {len(tracked)} set points. Leave some channels free with NaN, or "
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
    plain = ClosedLoop(system, _optimal_gain(synthesis), weights).margins().phase
    for candidate in candidates:
        loop = ClosedLoop(system, _optimal_gain(candidate), candidate.weights)
        if loop.overshoot() <= MOST_OVERSHOOT and loop.margins().phase >= min(FEWEST_PHASE_MARGIN, 0.8 * plain):
            break
    # Half that weight leaves room for the model's error.
    return weighted(candidate.weights.integral / 2)


def _as_limits(limits: ArrayLike | None, inputs: int) -> Array | None:
    if limits is None:
        return None
    bounds = as_floats(limits, "limits")
    if bounds.shape not in ((2,), (inputs, 2)) or not (bounds[..., 0] < bounds[..., 1]).all():
        raise InputError(
            f"limits is {bounds.tolist()}; it needs (low, high) with low below high, once or for each input."
        )
    return np.broadcast_to(bounds, (inputs, 2)).T.copy()


def _reachability(system: LinearSystem, goal: Array, limits: Array | None, channels: Channels) -> list[Note]:
    needed = operating_point(system, goal)[1]
    if limits is None or np.count_nonzero(~np.isnan(goal)) < system.input_size:
        return []
    return [
        Note("limits", f"The model needs {name} at {value:.4g} to hold the set point, which is outside its limits.")
        for name, value, low, high in zip(channels.inputs, needed, *limits, strict=True)
        if not low <= value <= high
    ]
