"""Fit a `Nonlinear` structure: an activation, or a state equation that the user wrote."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.options import Options
from certidyn.estimation.parameter_grade import bounds_of, certify_parameters, check_curve
from certidyn.estimation.regress import require_rows
from certidyn.estimation.results.assessment import Source
from certidyn.estimation.results.iterative import IterativeResult, unconverged
from certidyn.estimation.results.result import Result
from certidyn.estimation.rows import tables
from certidyn.families.linear.structure import Linear
from certidyn.families.nonlinear.activation_fit import ActivationFit, after_burn_in
from certidyn.families.nonlinear.activation_grade import certify_activation
from certidyn.families.nonlinear.structure import Nonlinear
from certidyn.families.nonlinear_system import FunctionSystem
from certidyn.guarantees.grading import UNALLOWED_NOISE
from certidyn.regression.solvers.curve import Curve, CurveFit, fit_curve
from certidyn.regression.solvers.descent import Convergence, descend
from certidyn.systems.parameters import Caller, Values, free_values, with_values
from certidyn.systems.system import System


def fit_nonlinear(structure: Nonlinear, runs: Sequence[Trajectory], options: Options) -> Result:
    source, channels = Source(tuple(runs), partial(_refit, structure)), runs[0].channels
    if structure.function is None:
        fit = ActivationFit(structure, runs)
        certificate = certify_activation(fit, options)
        parts = (fit.system, certificate, channels, len(fit.terms), source)
        return IterativeResult(structure, *parts, convergence=fit.convergence)
    own = _FunctionFit(structure, runs)
    convergence, fitted = own.convergence, own.system.parameters
    failure = (
        "" if convergence.converged else unconverged(convergence, structure.iterations, structure.method != "auto")
    )
    checks = () if failure else check_curve(own.fit, channels.measured, own.states, own.inputs, options.noise)
    doubt = UNALLOWED_NOISE if options.noise.has_measurement_noise else ""
    certificate = certify_parameters(own.fit, fitted, checks, options, failure=failure, doubt=doubt)
    return IterativeResult(
        structure, own.system, certificate, channels, len(own.states), source, convergence=convergence, fitted=fitted
    )


def _refit(structure: Nonlinear, runs: Sequence[Trajectory]) -> System:
    return (ActivationFit if structure.function is None else _FunctionFit)(structure, runs).system


class _FunctionFit:
    """The parameters of a user's function that minimise the one-step error."""

    def __init__(self, structure: Nonlinear, runs: Sequence[Trajectory]) -> None:
        assert structure.function is not None
        self.structure, channels = structure, runs[0].channels
        count, size, rows = len(structure.layout(channels).terms), len(channels.measured), Linear(offset=False)
        parts = list(tables(rows, rows.layout(channels), after_burn_in(runs, structure.burn_in)))
        require_rows(runs, sum(map(len, parts)), count // size + 2)
        self.states, self.inputs, following = np.hsplit(np.concatenate(parts), [size, size + len(channels.inputs)])
        sample = self.states[0], self.inputs[0], Values.of(structure.parameters)
        caller, start = Caller(structure.function, (size,), *sample), free_values(structure.parameters)
        curve = Curve(lambda values: self._call(caller, values).T, following, *bounds_of(structure.parameters))
        if structure.jacobian is not None:
            curve = self._with_jacobian(curve, Caller(structure.jacobian, (size, len(structure.parameters)), *sample))
        if structure.method == "gradient":
            self.fit, self.convergence = self._descend(curve, start)
        else:
            self.fit = fit_curve(curve, start, structure.iterations)
            self.convergence = Convergence(self.fit.converged, np.array(self.fit.losses))
        residuals = self.fit.residuals
        noise_cov = residuals.T @ residuals / (len(residuals) - count / size)
        fitted = with_values(structure.parameters, self.fit.theta)
        self.system = FunctionSystem(
            structure.function, fitted, self.states[0].copy(), len(channels.inputs), noise_cov, channels.dt
        )

    def _call(self, caller: Caller, values: Array) -> Array:
        return caller.many(self.states.T, self.inputs.T, Values.of(self.structure.parameters, values))

    def _with_jacobian(self, curve: Curve, caller: Caller) -> Curve:
        """The curve with the user's derivative, which is first compared with differences."""
        parameters = self.structure.parameters
        free, start = [one.is_free for one in parameters], free_values(parameters)
        exact = replace(curve, derivative=lambda values: self._call(caller, values).transpose(2, 0, 1)[..., free])
        given, numeric = exact.sensitivities(start), curve.sensitivities(start)
        margin = 0.01 * np.abs(numeric).max(axis=0) + 1e-6 * curve.spread[:, None] / curve.typical
        if (wrong := (np.abs(given - numeric) > margin).mean(axis=0).max(axis=0) > 0.05).any():
            name = [one.name for one in parameters if one.is_free][int(np.argmax(wrong))]
            raise InputError(
                f"The jacobian's column for {name} does not match the function. Correct it, or leave it out."
            )
        return exact

    def _descend(self, curve: Curve, start: Array) -> tuple[CurveFit, Convergence]:
        curve, rows = replace(curve, is_pooled=True), len(curve.measured)

        def evaluate(values: Array) -> tuple[float, Array]:
            here = curve.evaluate(values)
            return here.losses[-1], here.errors @ here.jacobian * here.deviations[0] ** 2 / -rows

        first = fit_curve(curve, start, 0)
        steepest = np.linalg.norm(first.jacobian, 2) * first.deviations[0]
        rate = self.structure.learning_rate or 0.5 * rows / (steepest**2 or 1)
        iterations = self.structure.iterations
        iterates, losses = descend(evaluate, start, rate, iterations, lambda values: values.clip(curve.low, curve.high))
        fit = curve.evaluate(iterates[-1])
        return fit, Convergence.of(len(losses) > iterations and fit.converged, losses, iterates)
