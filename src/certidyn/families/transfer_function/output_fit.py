"""One output's rival forms in the log's units: the one to show, the weight of each, and their draws."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError, unknown_name
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.band import Band
from certidyn.estimation.feedback import is_controlled
from certidyn.estimation.regress import require_rows
from certidyn.estimation.rivalry import LEAST_TEMPERATURE, PRICE
from certidyn.families.transfer_function.allowances import Allowances
from certidyn.families.transfer_function.choices import Choices
from certidyn.families.transfer_function.draws import draw_rivals
from certidyn.families.transfer_function.form import OutputForm
from certidyn.families.transfer_function.likelihood import Likelihood
from certidyn.families.transfer_function.naming import Units, named_values
from certidyn.families.transfer_function.record import OutputRecord
from certidyn.families.transfer_function.search.bounded import within
from certidyn.families.transfer_function.search.descent import Descent
from certidyn.families.transfer_function.search.identify import identify, reduced
from certidyn.families.transfer_function.search.walk import MOST_STEP_ROWS, FormFit
from certidyn.families.transfer_function.slow_mode import remoteness
from certidyn.families.transfer_function.structure import TransferFunction
from certidyn.families.transfer_function.uncertainty import FormDraws
from certidyn.guarantees.approximate import student_stretch
from certidyn.regression.solvers.descent import Convergence
from certidyn.systems.parameters import Parameter

ROWS_PER_NUMBER = 3
MOST_LEVEL = 0.99  # of confidence that the draws reach themselves; for a higher one they are stretched
REMAINDER = 0.5  # in deviance for each number, that a fit may still gain and count as converged


class OutputFit:
    """The search of one output, by its position among the measured channels."""

    def __init__(
        self,
        structure: TransferFunction,
        runs: Sequence[Trajectory],
        output: int,
        closed_loop: bool,
        band: Band | None,
        levels: Array | None,
    ) -> None:
        self.structure, self.channels, self.output = structure, runs[0].channels, output
        choices = structure.choices(self.channels, output, closed_loop)
        record, self.units = _record(structure, runs, output, levels)
        if band is not None:
            record = replace(record, band=(band.low * self.channels.dt, band.high * self.channels.dt))
        needed = ROWS_PER_NUMBER * (1 + sum((own.poles or 1) + (own.zeros or 0) + 2 for own in choices.paths))
        require_rows(runs, record.count, needed)
        choices = replace(choices, has_lead_in=record.has_lead_in, is_controlled=closed_loop and is_controlled(runs))
        found = identify(record, choices)
        self.early_rows, self.rejection = found.early_rows, found.rejection
        self.rivals = sorted((self._within_limits(fit, self.units) for fit in found.rivals), key=lambda fit: fit.score)
        shown = min(self.rivals, key=_plainness, default=None)
        if shown is not None and math.isfinite(shown.score):
            self.convergence = self._finish(shown)
            shown = self._stated(shown, choices) if self.rejection else shown
        if shown is None or not math.isfinite(shown.score):
            raise InputError(
                f"No transfer function with these settings could be fitted to {self.channels.measured[output]}. Leave "
                "the orders to the data, or widen the bounds."
            )
        self.shown, self.units = shown, self._levelled(shown, self.units)

    @property
    def record(self) -> OutputRecord:
        return self.shown.record

    @property
    def values(self) -> Array:
        """The shape and the weights of the form that is shown, in the log's units."""
        return self.units.in_log_units(self.shown.form, self.shown.point.values)

    @property
    def errors(self) -> Array:
        """The innovations at each row of the record, in the log's units. They are zero where a row is not used."""
        return self.shown.point.errors * self.units.size

    @property
    def limits(self) -> tuple[Parameter, ...]:
        return self.structure.limits(self.shown.form, self.channels, self.output)

    @cached_property
    def allowances(self) -> Allowances:
        return Allowances(self.rivals[0])

    def draws(self, confidence: float) -> tuple[FormDraws, ...]:
        """Those of every rival, likeliest first."""
        level, scores = min(confidence, MOST_LEVEL), np.array([fit.score for fit in self.rivals])
        allowances, freedom = self.allowances, max(self.record.count - self.shown.form.size, 1)
        weights = np.exp(
            (scores.min() - scores) / (2 * max(allowances.temperature, LEAST_TEMPERATURE * self.rivals[0].dispersion))
        )
        weights /= [remoteness(fit, self.shown) for fit in self.rivals]
        stretch, count = student_stretch(freedom, confidence, level), max(round(10 / (1 - level)), 200)
        return draw_rivals(self.rivals, weights / weights.sum(), allowances, stretch, count, self.units)

    def drop_signals(self) -> None:
        """A result keeps this fit for its `refitted`, which needs none of them."""
        for fit in (self.shown, *self.rivals):
            fit.point = fit.point.without_signals()

    def refitted(self, runs: Sequence[Trajectory]) -> tuple[OutputForm, Array]:
        """The form that is shown, refined on the first rows of its runs."""
        record, units = _record(self.structure, runs, self.output, self.units.levels)
        require_rows(runs, record.count, ROWS_PER_NUMBER * self.shown.form.size)
        if np.array_equal(record.origins, self.record.origins[: len(record.origins)]):
            record = replace(record, used=record.used & self.record.used[: len(record)])
        record = replace(record, band=self.record.band)
        descent = Descent(Likelihood(record, self.shown.form), self.shown.descent.choices, self.shown.point.shape)
        point = descent.minimise(descent.evaluate(descent.start), 0 if self.rejection else 10).point
        if not math.isfinite(point.cost):
            raise InputError("The model cannot be refitted to these runs.")
        fit = self._within_limits(FormFit(descent, point), units)
        return fit.form, self._levelled(fit, units).in_log_units(fit.form, fit.point.values)

    def _levelled(self, fit: FormFit, units: Units) -> Units:
        """A drift leaves the offset to its first rows. With these units, it is the mean level over the record."""
        is_free = self.structure.offset and not any("offset" in one.name for one in self.structure.parameters)
        if not (is_free and fit.form.noise.sums) or fit.form.integrators or fit.form.paths[0].unstable:
            return units
        drift = fit.descent.likelihood.disturbance(fit.point)[fit.record.used]
        return units._replace(level=units.level + units.size * float(drift.mean()))

    def _within_limits(self, fit: FormFit, units: Units) -> FormFit:
        """The search itself keeps to the limits on dead times."""
        limits = self.structure.limits(fit.form, self.channels, self.output)
        names = {one.name for one in self.structure.parameters if math.isfinite(one.low) or math.isfinite(one.high)}
        is_bounded = any(one.name in names and not one.name.startswith("dead_time") for one in limits)
        return within(fit, limits, units) if is_bounded and not self.rejection else fit

    def _stated(self, preferred: FormFit, choices: Choices) -> FormFit | None:
        """The stated form nearest to the one that the data prefers, with the gains and the disturbance of that one."""
        fit = reduced(preferred, choices)
        if fit is None:
            return None
        values = self.units.in_log_units(preferred.form, preferred.point.values)
        named = named_values(preferred.form, values, self.units, (fit.form, fit.point.values))
        limits = tuple(
            replace(one, low=(kept := min(max(value, one.low), one.high)), high=kept)
            if one.name.startswith("gain") and math.isfinite(value)
            else one
            for one, value in zip(self.structure.limits(fit.form, self.channels, self.output), named, strict=True)
        )
        point = within(fit, limits, self.units).point
        form = replace(fit.form, noise=preferred.form.noise, start=preferred.form.start)
        shape = np.append(point.shape, preferred.point.shape[preferred.form.spans[-1]])
        descent = Descent(Likelihood(preferred.record, form), choices, shape)
        point = descent.likelihood.at(shape, None, point.weights)
        return FormFit(descent, point)

    def _finish(self, fit: FormFit) -> Convergence:
        """Take a fit the rest of the way, and say whether it then stands at a minimum."""
        limit = min(self.structure.iterations, max(5 * MOST_STEP_ROWS // len(fit.record), 3))
        fit.point = fit.with_signals().point
        points = [fit.point.without_signals()]
        while len(points) <= limit and (step := fit.descent.minimise(fit.point, 1)).iterations:
            fit.point = step.point
            points.append(step.point.without_signals())
            if points[-2].cost - points[-1].cost < REMAINDER / 10:
                break
        gained = points[-2].cost - points[-1].cost if len(points) > self.structure.iterations else 0
        losses = [point.squares * self.units.size**2 / (2 * fit.record.count) for point in points]
        return Convergence(bool(gained < REMAINDER * fit.form.size), np.array(losses))


def _plainness(fit: FormFit) -> float:
    """Schwarz's criterion, which picks the form to show: its price for each number grows with the readings."""
    return fit.score + max(math.log(fit.record.count) - PRICE, 0) * (fit.form.size + fit.form.start)


def require_known_names(structure: TransferFunction, fits: Sequence[OutputFit]) -> None:
    """Refuse a parameter that the fitted forms do not have."""
    names = [one.name for fit in fits for one in fit.limits]
    for one in structure.parameters:
        if one.name not in names:
            raise unknown_name("parameter", one.name, names)


def _record(
    structure: TransferFunction, runs: Sequence[Trajectory], output: int, levels: Array | None
) -> tuple[OutputRecord, Units]:
    before, channels = structure.input_before, runs[0].channels
    if before is not None and len(before) not in (1, len(channels.inputs)):
        raise InputError(
            f"input_before has {len(before)} entries for {len(channels.inputs)} inputs; give one for each."
        )
    record = OutputRecord.of(runs, output, offset=structure.offset, before=before, levels=levels)
    centre, scale = record.centre, record.scale
    return record, Units(channels.dt, centre[:-1], scale[-1] / scale[:-1], scale[-1], centre[-1])
