"""Fit a `TransferFunction` to a measured frequency response, one path at a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import scipy

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError, unknown_name
from certidyn.data.frequency_data import FrequencyData
from certidyn.estimation.gaussian import Gaussian
from certidyn.estimation.line_noise import ENDLESS, RIDGES, misfit_check
from certidyn.estimation.lines import Lines
from certidyn.estimation.results.assessment import Assessment
from certidyn.families.transfer_function import remarks
from certidyn.families.transfer_function.form import OutputForm, PathForm
from certidyn.families.transfer_function.naming import Units
from certidyn.families.transfer_function.response_path import PathFit, path_fits
from certidyn.families.transfer_function.result import TransferFunctionResult
from certidyn.families.transfer_function.structure import TransferFunction
from certidyn.guarantees.approximate import Spread, student_stretch
from certidyn.guarantees.certificate import Certificate
from certidyn.guarantees.checks.rules import Check
from certidyn.guarantees.ellipsoid import Ellipsoid, Piece
from certidyn.guarantees.uncertainty import Rivals
from certidyn.regression.solvers.descent import Convergence
from certidyn.systems.disturbance import WHITE
from certidyn.systems.parameters import Parameter, with_values

LEAST_WEIGHT = 0.01  # of a rival form, beside the best


@dataclass(frozen=True, eq=False)
class Bounded:
    """One form of one path. The error of its parameters is a Gaussian sum of the `moves`."""

    fit: PathFit
    moves: Array
    check: Check

    @classmethod
    def of(cls, fit: PathFit, confidence: float) -> "Bounded":
        fit = fit.unbiased()
        problem, point = fit.problem, fit.point
        local = problem.linearise(point)
        root = problem.restrained(point, local, np.outer(RIDGES, local.information.diagonal())).inverse_root
        check, excess = misfit_check(point.errors, problem.noise.weights, problem.lines.inputs)
        stretch = student_stretch(max(2 * len(point.errors) - len(root) - 2, 1), confidence, confidence)
        return cls(fit, stretch * math.sqrt(excess) * root, check)


@dataclass(frozen=True, eq=False)
class ResponseFit:
    """The searches of all paths of a `structure`, from which `result` makes the result."""

    structure: TransferFunction
    data: FrequencyData
    confidence: float

    @cached_property
    def paths(self) -> list[list[PathFit]]:
        """For each output and then each input, the forms that were tried."""
        with np.errstate(all="ignore"):  # a wild start has no finite cost, and loses
            paths = [self._searched(*pair) for pair in np.ndindex(self.data.response.shape[1:])]
        if not all(paths):
            raise InputError(f"{len(self.data)} frequencies are too few for this form. Use fewer poles and zeros.")
        return paths

    @property
    def score(self) -> float:
        """BIC, in the response's own units."""
        return sum(fits[0].score + 4 * len(self.data) * math.log(fits[0].problem.units.size) for fits in self.paths)

    def result(self) -> TransferFunctionResult:
        best, channels = [Bounded.of(fits[0], self.confidence) for fits in self.paths], self.data.channels
        own, members, weights = self._gaussian(best), [], []
        for index, fits in enumerate(self.paths):
            for fit in (one for one in fits[1:] if one.problem.form.integrators == fits[0].problem.form.integrators):
                if (weight := math.exp((fits[0].score - fit.score) / 2)) > LEAST_WEIGHT:
                    members.append(
                        self._gaussian([*best[:index], Bounded.of(fit, self.confidence), *best[index + 1 :]])
                    )
                    weights.append(weight)
        fitted = tuple(one for path in best for one in with_values(path.fit.problem.limits, path.fit.point.theta))
        for one in self.structure.parameters:
            if one.name not in (names := [known.name for known in fitted]):
                raise unknown_name("parameter", one.name, names)
        spread, worst = own.spreads[0], min((path.check for path in best), key=lambda check: check.p_value)
        certificate = Certificate.approximate(
            spread,
            own.layout,
            np.append(1 / np.where(spread.estimate[0] != 0, np.abs(spread.estimate[0]), 1), 1),
            method="maximum likelihood on Fourier lines, over the rival forms",
            checks=(worst,),
            reasons=remarks.at_bounds(self.structure, fitted),
        )
        reach = np.zeros(len(fitted))
        reach[[one.is_free for one in fitted]] = (
            scipy.special.ndtri((1 + self.confidence) / 2) * spread.standard_errors[0]
        )
        errors = np.hstack([path.fit.point.errors * path.fit.problem.units.size for path in best])
        return TransferFunctionResult(
            own.structure,
            own.template,
            certificate,
            channels,
            len(self.data),
            Assessment.of_response(self.data, errors.reshape(self.data.response.shape)),
            rivals=Rivals((own, *members), np.array([1, *weights]), self.confidence),
            convergence=Convergence(True, np.array([sum(path.fit.point.cost for path in best)])),
            fitted=fitted,
            ranges=np.array([one.value for one in fitted]) + np.array([-reach, reach]),
        )

    def _searched(self, output: int, source: int) -> list[PathFit]:
        data, pair = self.data, np.s_[:, output, source]
        size = float(np.sqrt(np.mean(np.abs(data.response[pair]) ** 2)))
        if not size:
            raise InputError(
                f"The response of {data.names[output]} to {data.input_names[source]} is 0. Fit StateSpace."
            )
        variance = None if data.variance is None else data.variance[pair]
        lines = Lines.of_response(
            FrequencyData(data.frequencies, data.response[pair], variance, dt=data.dt), np.array([[size]])
        )
        choices = self.structure.choices(data.channels, output, False).paths[source]
        units = Units(data.channels.dt, np.zeros(1), np.ones(1), size)
        return path_fits(lines, units, choices, partial(self._limits, output, source))

    def _limits(self, output: int, source: int, form: PathForm) -> tuple[Parameter, ...]:
        """One path's named parameters. A path without poles and zeros has two: its gain and its dead time."""
        paths = tuple(form if index == source else PathForm(0) for index in range(len(self.data.input_names)))
        limits = self.structure.limits(OutputForm(paths, WHITE), self.data.channels, output)
        return limits[2 * source : 2 * source + form.poles + form.zeros + 2]

    def _gaussian(self, paths: Sequence[Bounded]) -> Gaussian:
        channels, shape = self.data.channels, self.data.response.shape[1:]
        poles, zeros, sums = np.array([path.fit.problem.form[:3] for path in paths]).T.reshape(3, *shape)
        filled = replace(self.structure, poles=poles, zeros=zeros, integrator=sums, noise="none", offset=False)
        layout, estimate = filled.layout(channels), np.concatenate([path.fit.point.theta for path in paths])[None]
        root = scipy.linalg.block_diag(*(path.moves for path in paths)).T
        law = Piece(np.zeros(1, int), (Ellipsoid(estimate, np.ones((1, 1)), root, 1.0),))
        spread = Spread(estimate, (law,), np.empty((0, *estimate.shape)), ENDLESS, self.confidence)
        system = filled.system(layout, estimate, np.zeros((shape[0], shape[0])), channels)
        return Gaussian(filled, layout, channels, system, (spread,), self.confidence)
