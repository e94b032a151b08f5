"""The errors that a fit takes to be white, and their derivatives along its uncertainty, for every family."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.results.draws import Draws
from certidyn.guarantees.uncertainty import Form, Uncertainty
from certidyn.systems.kalman import KalmanFilter
from certidyn.systems.linear_system import LinearSystem
from certidyn.systems.switching import SwitchingSystem
from certidyn.systems.system import System

COLLINEAR = 1e-10  # a combination of errors with a smaller share of their variance is left out


@dataclass(frozen=True, eq=False, repr=False)
class FitPredictor:
    """The whitened `errors` of one `form` of a fit on some `runs` at the model's rate, and their `jacobian`.

    The coordinates are those of the form: independent, and in standard errors of the fit. So the fitted log has about
    the identity as its `information`. `noise_cov` is the covariance of the errors before they are whitened, and
    `others` are the fit's less likely forms. Everything is computed when it is first asked for.
    """

    form: Form[Any]
    draws: Draws
    noise_cov: Array
    runs: Sequence[Trajectory] = ()
    others: Sequence[Form[Any]] = ()

    @classmethod
    def of(cls, system: System, uncertainty: Uncertainty | None, runs: Sequence[Trajectory]) -> "FitPredictor":
        """That of the likeliest form. A fit without a bound has errors, and no coordinates."""
        form, *others = uncertainty.forms() if uncertainty else [Form(1.0, 0, lambda _: system, 0)]
        noise_cov = error_covariance(system)
        if isinstance(system, SwitchingSystem) and system.has_hidden_modes:  # not knowing the mode adds to the errors
            errors = np.concatenate([residuals_of(system, run) for run in runs])
            errors = errors[~np.isnan(errors).any(axis=1)]
            noise_cov = errors.T @ errors / len(errors) if len(errors) > errors.shape[1] else noise_cov
        return cls(form, Draws.along_axes(form), noise_cov, runs, others)

    def __repr__(self) -> str:
        return f"FitPredictor({sum(map(len, self.runs))} rows, {self.form.size} coordinates, weight {self.weight:.3g})"

    @property
    def system(self) -> Any:
        return self.draws.centre

    @property
    def weight(self) -> float:
        """The probability of this form among its rivals."""
        return self.form.weight

    @cached_property
    def rivals(self) -> list["FitPredictor"]:
        """The predictor of each other form that the data allows, likeliest first."""
        return [FitPredictor(form, Draws.along_axes(form), self.noise_cov, self.runs) for form in self.others]

    def on(self, *runs: Trajectory) -> "FitPredictor":
        """The same on other runs at the model's rate. No system is built again."""
        return replace(self, runs=runs)

    @cached_property
    def errors(self) -> Array:
        """(rows, outputs), with the runs end to end. NaN marks a missing reading, or one that only sets the state."""
        return self._whitened(self._residuals(self.system)[..., None])[..., 0]

    @cached_property
    def jacobian(self) -> Array:
        """The derivatives of the errors, (rows, outputs, coordinates). They are zero where there is no error."""
        residuals, slopes = self.draws.linearise(self._residuals)
        slopes = np.where(np.isnan(residuals)[..., None], np.nan, np.nan_to_num(slopes))
        return np.nan_to_num(self._whitened(slopes), copy=False)

    @cached_property
    def information(self) -> Array:
        """J'J: what these runs tell of the coordinates."""
        return np.tensordot(self.jacobian, self.jacobian, ((0, 1), (0, 1)))

    def _residuals(self, system: System) -> Array:
        return np.concatenate([residuals_of(system, run) for run in self.runs])

    def _whitened(self, table: Array) -> Array:
        """A table of (rows, outputs, any) in deviations of each error, less their correlation within a row."""
        sizes = np.sqrt(self.noise_cov.diagonal()) + 1e-150
        growth = np.concatenate([error_growth(self.system, run) for run in self.runs])
        table = table / (sizes * growth)[..., None]
        correlation = self.noise_cov / sizes / sizes[:, None]
        is_read = ~np.isnan(table).any(axis=2)
        for pattern in np.unique(is_read[is_read.any(axis=1) & ~is_read.all(axis=1)], axis=0):
            own = np.ix_((is_read == pattern).all(axis=1), pattern)
            table[own] = _inverse_root(correlation[np.ix_(pattern, pattern)]) @ table[own]
        is_whole = is_read.all(axis=1)
        table[is_whole] = _inverse_root(correlation) @ table[is_whole]
        return table


def residuals_of(system: System, run: Trajectory) -> Array:
    """The errors that a system takes to be white, with NaN in the rows that only set the state."""
    errors = run.measured - (system.free_run(run) if system.is_output_error else system.predict(run, 1))
    return np.where(is_predicted(system, run) & np.isfinite(errors), errors, np.nan)


def is_predicted(system: System, run: Trajectory) -> Array:
    """Which readings of a run are there, and come after those that set the state."""
    rows = np.zeros(len(run), bool)
    for stretch in system.stretches(run):
        first = run.row_of(stretch)
        rows[first + system.warmup : first + len(stretch)] = True
    return rows[:, None] & ~np.isnan(run.measured)


def error_covariance(system: System) -> Array:
    """The covariance of those errors where no reading has been missed."""
    if isinstance(system, LinearSystem) and not system.are_states:
        return system.innovation_form().noise_cov
    return system.disturbance_cov if system.modes else system.noise_cov


def error_growth(system: System, run: Trajectory) -> Array:
    """How many times larger each error is expected to be, since the readings before it were missing."""
    growth = np.ones(run.measured.shape)
    if isinstance(system, LinearSystem) and system.skips_readings and run.missing_rows:
        for stretch in system.stretches(run):
            core, driven = system.innovation_form().working_form(stretch)
            found = KalmanFilter(core, np.zeros(core.state_size)).run(driven.measured, np.nan_to_num(driven.drive))
            first = run.row_of(stretch)
            growth[first : first + len(stretch)] = np.sqrt(found.variances / found.variances[0])
    return growth


def _inverse_root(correlation: Array) -> Array:
    """The symmetric one, which keeps each whitened error closest to its own output."""
    values, vectors = np.linalg.eigh(correlation)
    is_kept = values > COLLINEAR
    return np.asarray(vectors[:, is_kept] / np.sqrt(values[is_kept]) @ vectors[:, is_kept].T)
