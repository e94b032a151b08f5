"""Fit A and B by maximum likelihood where the states are measured with noise, which biases least squares."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.data.trajectory import Channels, Trajectory
from certidyn.estimation.options import Options
from certidyn.estimation.regress import estimate_system, fit_regression
from certidyn.estimation.results.assessment import Source
from certidyn.estimation.results.result import Result
from certidyn.families.linear.structure import Linear
from certidyn.families.state_space.fit import FilterResult, parameter_count, with_prior
from certidyn.families.state_space.innovations import Units, caveats, check_innovations
from certidyn.families.state_space.order_search import MOST_PARAMETERS, SEARCH_ROWS, best_of, warmup_rows
from certidyn.families.state_space.prediction_error import FilterModel, FilterProblem
from certidyn.families.state_space.signals import Signals
from certidyn.families.state_space.structure import NoisyStates
from certidyn.families.state_space.subspace import SubspaceModels
from certidyn.guarantees.approximate import Spread
from certidyn.guarantees.certificate import Certificate
from certidyn.guarantees.checks.evidence import batch_count
from certidyn.guarantees.ellipsoid import Ellipsoid, Piece, spectral_norm
from certidyn.guarantees.noise import covariance_root
from certidyn.systems.linear_system import LinearSystem

UNSEPARATED = "The data cannot tell sensor noise from the dynamics. Excite every state, or record for longer."


def fit_noisy_states(structure: NoisyStates, runs: Sequence[Trajectory], options: Options) -> Result:
    """Minimise the one-step error of a Kalman predictor with C = I, over A, B, the offset and the gain."""
    channels, plain = runs[0].channels, fit_regression(Linear(offset=structure.offset), runs, options).certificate
    problem, model = _estimate(structure, runs)
    signals, size, terms = problem.signals, model.order, len(plain.layout.terms)
    units, checks = Units(signals, size, own_states=True), check_innovations(model, signals, channels.measured)
    robust = not all(check.passed for check in checks)
    local = problem.linearise(model, batch_count(len(signals)) if robust else 1)
    estimate = units.coefficients(model.theta)[:size, :terms]
    standard = local.deviations(robust=robust)
    shape = _kronecker(standard[:, :size, units.first : units.first + terms], units, estimate)
    freedom = max(len(signals) - terms - size, 1)
    certificate = Certificate.approximate(
        Spread.of_deviations(
            estimate, units.changes(standard)[:, :size, :terms], freedom, options.confidence, (shape,)
        ),
        plain.layout,
        plain.scales,
        checks=checks,
        method="classical plus block jackknife" if robust else "maximum likelihood",
        doubts=caveats(signals, options),
        remarks=["Assumed: the sensor noise is new at each step, and the inputs are logged exactly."],
    )
    if plain.grade == "none" or not local.is_determined:
        certificate = certificate.without_bound(*(plain.reasons if plain.grade == "none" else [UNSEPARATED]))
    system = _system(structure, problem, model, channels)
    source = Source(tuple(runs), partial(_refit, structure))
    return FilterResult(replace(structure, K=system.K), system, certificate, channels, len(signals), source)


def _estimate(structure: NoisyStates, runs: Sequence[Trajectory]) -> tuple[FilterProblem, FilterModel]:
    channels = runs[0].channels
    size, inputs = len(channels.measured), len(channels.inputs)
    if (count := parameter_count(size, channels) - size * inputs) > MOST_PARAMETERS:
        raise InputError(
            f"A model of {size} noisy states has {count} parameters; the limit is {MOST_PARAMETERS}. Fit fewer "
            "states, or fit Linear with a declared sensor_noise."
        )
    signals = Signals.of(runs, (1,) * inputs, structure.offset, 2 * count // size + 4)
    exact = estimate_system(Linear(offset=structure.offset), runs)
    assert isinstance(exact, LinearSystem)
    seen = np.hstack([np.zeros((size, 1)), np.eye(size), np.zeros((size, inputs)), np.eye(size)])
    least_squares = np.vstack([np.column_stack([exact.offset, exact.A, exact.B, exact.A]), seen])
    starts = [Units(signals, size, own_states=True).standardised(least_squares[:, 1 - structure.offset :])]
    starts[0][size:] = seen
    hidden = SubspaceModels(signals, size).models(size)[0]
    level, C = hidden[size:, 0], hidden[size:, 1 : 1 + size]
    if np.linalg.cond(C) < 1e6:
        rows = C @ hidden[:size]
        rows[:, 1 : 1 + size] = rows[:, 1 : 1 + size] @ np.linalg.inv(C)
        rows[:, 0] += level - rows[:, 1 : 1 + size] @ level
        starts.append(np.vstack([rows, seen]))
    problem = FilterProblem(signals, "states")
    model = best_of(problem.on(signals.sample(SEARCH_ROWS)), starts, 60)
    return problem, problem.refine(problem.adopt(model), 10)


def _system(structure: NoisyStates, problem: FilterProblem, model: FilterModel, channels: Channels) -> LinearSystem:
    size, units = model.order, Units(problem.signals, model.order, own_states=True)
    coefficients, gain = np.hsplit(units.coefficients(model.theta)[:size], [-size])
    layout, noise = structure.layout(channels), model.covariance * units.noise
    system = replace(structure, K=gain).system(layout, coefficients, noise, channels)
    mean = units.levels[:size] + units.targets[:size] * model.states.mean(axis=0)
    return with_prior(system, mean, np.cov(model.states.T) * units.noise, warmup_rows(size, problem.signals))


def _refit(structure: NoisyStates, runs: Sequence[Trajectory]) -> LinearSystem:
    return _system(structure, *_estimate(structure, runs), runs[0].channels)


def _kronecker(deviations: Array, units: Units, estimate: Array) -> Piece:
    """The law left G right' that is nearest to that of standardised `deviations`: the shape for robust control."""
    size, terms = estimate.shape
    rows = np.eye(size)
    for _ in range(4):
        columns = np.einsum("bij,ik,bkl->jl", deviations, np.linalg.pinv(rows), deviations, optimize=True) / size
        rows = np.einsum("bij,jl,bkl->ik", deviations, np.linalg.pinv(columns), deviations, optimize=True) / terms
    kept = slice(units.first, units.first + terms)
    left = units.targets[:size, None] * covariance_root(rows)
    right = units.to_standard[kept, kept].T @ covariance_root(columns)
    return Piece(np.arange(size), (Ellipsoid(estimate, left, right, float(spectral_norm(left))),))
