"""Fit a `TransferFunction`: search each output, check what is left, and bound the error over the rival forms."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.notes import Note
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.feedback import is_closed_loop
from certidyn.estimation.options import Options
from certidyn.estimation.residual_checks import FORM_RULES, check_residuals
from certidyn.estimation.results.assessment import Source
from certidyn.estimation.results.iterative import unconverged
from certidyn.estimation.rivalry import PRICE, Rival, log_determinant
from certidyn.families.transfer_function import remarks
from certidyn.families.transfer_function.likelihood import NEARLY_EXACT
from certidyn.families.transfer_function.naming import named_values
from certidyn.families.transfer_function.output_fit import OutputFit, require_known_names
from certidyn.families.transfer_function.result import TransferFunctionResult
from certidyn.families.transfer_function.search.prior import search_penalty
from certidyn.families.transfer_function.structure import TransferFunction
from certidyn.families.transfer_function.systems import system_of
from certidyn.families.transfer_function.uncertainty import FormDraws, RivalTransferFunctions
from certidyn.guarantees.approximate import Spread
from certidyn.guarantees.certificate import Certificate
from certidyn.guarantees.checks.rules import Check
from certidyn.regression.solvers.descent import Convergence
from certidyn.regression.statistics import qr_root
from certidyn.systems.output_error import usual_warmup
from certidyn.systems.parameters import Parameter, parameter_layout
from certidyn.systems.sampled import SampledSystem

MOST_CHECKED_ROWS = 200_000


class TransferFunctionFit:
    """The searches of all outputs, from which `result` makes the result."""

    def __init__(
        self,
        structure: TransferFunction,
        runs: Sequence[Trajectory],
        options: Options,
        closed_loop: bool | None = None,
    ) -> None:
        self.structure, self.runs, self.options, self.channels = structure, runs, options, runs[0].channels
        structure.choices(self.channels, 0, False)  # bad settings are refused before any work
        self.closed_loop = is_closed_loop(runs) if closed_loop is None else closed_loop
        band = options.band if options.band and options.band.is_stated else None
        first = OutputFit(structure, runs, 0, self.closed_loop, band, None)
        others = range(1, len(self.channels.measured))
        self.fits = [
            first,
            *(OutputFit(structure, runs, index, self.closed_loop, band, first.units.levels) for index in others),
        ]
        require_known_names(structure, self.fits)

    @cached_property
    def innovations(self) -> list[Array]:
        """For each run, the errors of one-step prediction in (rows, outputs), with NaN where a row is not used."""
        tables = [np.full(run.measured.shape, np.nan) for run in self.runs]
        for output, fit in enumerate(self.fits):
            errors = np.where(fit.record.used, fit.errors, np.nan)
            for (number, row), (first, last) in zip(fit.record.origins, fit.record.edges, strict=True):
                tables[number][row : row + last - first, output] = errors[first:last]
        return tables

    @cached_property
    def noise_cov(self) -> Array:
        errors = np.nan_to_num(np.vstack(self.innovations))
        spare = np.sqrt([max(fit.record.count - fit.shown.form.size, 1) for fit in self.fits])
        return errors.T @ errors / np.outer(spare, spare)

    @cached_property
    def system(self) -> SampledSystem:
        record, states = self.fits[0].record, max(path.states for fit in self.fits for path in fit.shown.form.paths)
        spacing = round(max(len(fit.record) / fit.record.used.sum() for fit in self.fits))  # rows for each reading
        warmup = spacing * usual_warmup(len(record) // len(record.edges) // spacing, states + 1)
        outputs = [(fit.shown.form, fit.values) for fit in self.fits]
        return system_of(outputs, self.fits[0].units.levels, self.noise_cov, self.channels.dt, warmup)

    @cached_property
    def checks(self) -> tuple[Check, ...]:
        """For each check, its worst outcome over the outputs, and whether the data rejects a stated order."""
        worst: dict[str, Check] = {}
        noise = replace(self.options.noise, covariance=None, sensor=None)
        rules = {name: rule._replace(share=rule.share / len(self.fits)) for name, rule in FORM_RULES.items()}
        for fit, name in zip(self.fits, self.channels.measured, strict=True):
            record, point = fit.record, fit.shown.point
            rows = np.flatnonzero(record.used)[:MOST_CHECKED_ROWS]
            if record.band or point.squares < record.count * NEARLY_EXACT**2:
                continue
            # Under feedback, a row's input and its own reading hold that row's noise.
            before = np.maximum(rows - 1, 0)
            inputs = record.inputs[:, before if self.closed_loop else rows].T
            response = (record.output - fit.shown.descent.likelihood.disturbance(point))[before, None]
            for check in check_residuals(point.errors[rows, None], response, inputs, [name], noise, rules):
                if check.name not in worst or (check.passed, check.p_value) < (
                    worst[check.name].passed,
                    worst[check.name].p_value,
                ):
                    worst[check.name] = check
        return (*worst.values(), *remarks.order_checks(self.structure, self.fits))

    @cached_property
    def rival(self) -> Rival:
        """The fit as it enters a contest with other families."""
        best = [fit.rivals[0] for fit in self.fits]
        errors = np.nan_to_num(np.vstack(self.innovations))
        sizes = np.linalg.norm(errors, axis=0) + 1e-150
        misfit = log_determinant(errors.T @ errors / np.outer(sizes, sizes) + 1e-12 * np.eye(len(sizes)))
        for fit, own in zip(self.fits, best, strict=True):
            misfit += own.point.cost / own.descent.likelihood.freedom + 2 * math.log(fit.units.size)
        rows, size = min(fit.record.count for fit in self.fits), sum(own.form.size for own in best)
        has_drift = any(fit.shown.form.noise.sums for fit in self.fits)
        return Rival(self.system, misfit + self._further_penalty / rows, size, self.result, has_drift=has_drift)

    @property
    def is_strained(self) -> bool:
        """Whether several paths needed forms whose prior is twice as much against them as against plain ones."""
        return self._further_penalty > sum(search_penalty(fit.record) for fit in self.fits) * len(self.channels.inputs)

    @cached_property
    def _further_penalty(self) -> float:
        """What the prior holds against the forms of several paths, beyond their numbers and one path for each output.

        Paths that each have their own lags and dead time can follow much that is no response to the inputs.
        """
        best = [fit.rivals[0] for fit in self.fits]
        paid = sum(own.penalty.total() - PRICE * own.form.size - search_penalty(own.record) for own in best)
        return max(paid, 0) if len(best) * len(self.channels.inputs) > 1 else 0.0

    def result(self) -> TransferFunctionResult:
        confidence, system, checks = self.options.confidence, self.system, self.checks
        for fit in self.fits:
            fit.drop_signals()
        every = tuple(fit.draws(confidence) for fit in self.fits)
        named = np.hstack([_named_draws(fit, forms) for fit, forms in zip(self.fits, every, strict=True)])
        rows = min(fit.record.count for fit in self.fits)
        freedom = max(rows - max(fit.shown.form.size for fit in self.fits), 1)
        levels = self.fits[0].units.levels
        rivals = RivalTransferFunctions(every, levels, self.noise_cov, system.dt, system.warmup, freedom, confidence)
        fitted = tuple(one for fit in self.fits for one in _fitted(fit))
        convergence = min((fit.convergence for fit in self.fits), key=lambda one: one.converged)
        return TransferFunctionResult(
            self._filled(),
            system,
            self._certificate(fitted, named, freedom, convergence, checks),
            self.channels,
            rows,
            Source(tuple(self.runs), self._refit),
            tuple(note for fit in self.fits for note in remarks.notes_on(fit)),
            rivals=rivals,
            convergence=convergence,
            fitted=fitted,
            ranges=_ranges(named, confidence),
        )

    def _filled(self) -> TransferFunction:
        forms = [fit.shown.form for fit in self.fits]
        poles, zeros, integrators = np.array([[path[:3] for path in form.paths] for form in forms]).transpose(2, 0, 1)
        noise = tuple("drift" if form.noise.sums else "arma" if form.noise.size else "none" for form in forms)
        starts = {not form.start for form in forms}
        at_rest = starts.pop() if len(starts) == 1 and self.structure.input_before is None else self.structure.at_rest
        return replace(self.structure, poles=poles, zeros=zeros, integrator=integrators, noise=noise, at_rest=at_rest)

    def _certificate(
        self,
        fitted: tuple[Parameter, ...],
        named: Array,
        freedom: int,
        convergence: Convergence,
        checks: tuple[Check, ...],
    ) -> Certificate:
        """That of the named parameters, whose spread is that of their draws."""
        layout, confidence = parameter_layout(fitted), self.options.confidence
        is_free = np.array([one.is_free for one in fitted])
        estimate = np.array([[one.value for one in fitted]])[:, is_free]
        scales = np.append(1 / np.where(estimate[0] != 0, np.abs(estimate[0]), 1), 1)
        reasons: list[str] = list(remarks.undetermined(self.fits))
        if not convergence.converged:
            reasons.append(Note("not converged", unconverged(convergence, self.structure.iterations, False)))
        if reasons:
            return Certificate.unbounded(estimate, layout, scales, confidence, reasons=reasons)
        errors = np.nan_to_num(named[:, is_free] - estimate, posinf=0, neginf=0) / math.sqrt(len(named))
        spread = Spread.of_deviations(estimate, qr_root(errors)[:, None], freedom, confidence)
        return Certificate.approximate(
            spread,
            layout,
            scales,
            method="maximum likelihood, over the rival forms",
            checks=checks,
            doubts=remarks.doubts(self.options),
            reasons=remarks.at_bounds(self.structure, fitted),
        )

    def _refit(self, runs: Sequence[Trajectory]) -> SampledSystem:
        outputs, system = [fit.refitted(runs) for fit in self.fits], self.system
        return system_of(outputs, self.fits[0].units.levels, system.noise_cov, system.dt, system.warmup)


def _fitted(fit: OutputFit) -> list[Parameter]:
    values = named_values(fit.shown.form, fit.values, fit.units).tolist()
    pairs = zip(fit.limits, values, strict=True)
    return [replace(one, value=min(max(value, one.low), one.high)) for one, value in pairs]


def _named_draws(fit: OutputFit, forms: Sequence[FormDraws]) -> Array:
    """Each draw as the named parameters of the form that is shown, in random order."""
    like = fit.shown.form, fit.values
    named = np.array([named_values(one.form, row, fit.units, like) for one in forms for row in one.draws])
    return np.random.default_rng(fit.output).permutation(named)


def _ranges(named: Array, confidence: float) -> Array:
    """The ends of the interval of each named parameter."""
    outside = max(int(len(named) * (1 - confidence) / 2 - 0.5), 4)
    low, high = (np.sort(np.where(np.isnan(named), side, named), axis=0) for side in (-np.inf, np.inf))
    return np.array([low[outside], high[-1 - outside]])
