"""The predictor of one plausible system, and what the information in a run does for a tolerance."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import scipy

from certidyn.data.arrays import Array
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.feedback import fed_back_inputs
from certidyn.estimation.gaussian import Gaussian
from certidyn.estimation.linearised import Linearised
from certidyn.estimation.results.assessment import Source
from certidyn.estimation.results.draws import Draws
from certidyn.estimation.results.predictor import FitPredictor, error_covariance
from certidyn.estimation.results.result import Result
from certidyn.estimation.symptoms import first_rows
from certidyn.experiment.information.rehearsal import time_scale
from certidyn.experiment.information.rig import Rig
from certidyn.experiment.monitor.tolerance import Tolerance
from certidyn.guarantees.approximate import even_weights, student_stretch
from certidyn.guarantees.uncertainty import Form, apportion
from certidyn.regression.statistics import qr_root
from certidyn.systems.linear_system import LinearSystem

PRIOR = 1e-6  # of the pilot's information, which stands in for directions that a test leaves unseen
UNSEEN = 1e4  # a variance so many times the pilot's rests on that prior alone
MOST_FORMS = 8
SPARE = 0.5  # of its weight, that a form is taken to keep in a longer log for each further coordinate
MOST_SERIES = 240  # sensitivities of all probes, where each of a large or nonlinear model counts for more
USUAL_STATES, NONLINEAR_COST = 24, 6
PILOT_SCALES = 8  # time scales that a pilot is taken to hold at least
CHECKPOINTS = 32
MOST_PILOT_ROWS = 50_000


@dataclass(frozen=True, eq=False)
class Probe:
    """The `predictor` of one system that the pilot allows, in the coordinates of the pilot's uncertainty.

    `slopes` says how the quantities of a tolerance change along the coordinates, in units of their limits. The error of
    a quantity is the norm over the rows of its group, and `groups` is the matrix that sums them. A bound on each group
    is `widths` times as wide as that of its own error.
    """

    predictor: FitPredictor
    slopes: Array
    groups: Array
    widths: Array

    @property
    def system(self) -> Any:
        return self.predictor.system

    def sensitivities(self, run: Trajectory) -> Array:
        """The derivatives of the whitened errors on a run, (rows after the warmup, outputs, coordinates)."""
        return self.predictor.on(run).jacobian[self.system.warmup :]

    def variances(self, information: Array) -> Array:
        """The variance of each group, for a stack of information matrices."""
        return np.einsum("kp,...pk->...k", self.slopes, self.weighted(information)) @ self.groups

    def weighted(self, information: Array) -> Array:
        """The inverse of the information times the slopes, (..., coordinates, rows of slopes)."""
        unit = np.eye(self.predictor.form.size)
        return np.linalg.solve(information * (1 + 1e-12 * unit) + PRIOR * unit, self.slopes.T)

    @cached_property
    def pilot_variances(self) -> Array:
        return np.asarray(np.square(self.slopes).sum(axis=1) @ self.groups)

    def as_in_pilot(self, rows: int) -> "Progress":
        """How the variances fall if the data goes on like a pilot of so many rows."""
        return Progress(np.array([rows]), self.pilot_variances[None], self.widths)

    def progress(self, sensitivities: Array, each_row: Array | float = 0.0, block: int = 1) -> "Progress":
        """How the variances fall along a run. Each sensitivity stands for a `block` of rows, which add `each_row`."""
        ends = np.unique(np.geomspace(min(8, len(sensitivities)), len(sensitivities), CHECKPOINTS).round().astype(int))
        parts, rows = (part.reshape(-1, part.shape[-1]) for part in np.split(sensitivities, ends[:-1])), block * ends
        information = block * np.cumsum([part.T @ part for part in parts], axis=0) + rows[:, None, None] * each_row
        variances = np.abs(self.variances(information))
        return Progress(rows, np.where(variances > UNSEEN * self.pilot_variances, np.inf, variances), self.widths)


@dataclass(frozen=True, eq=False)
class Progress:
    """The `variances` of some groups after so many `rows`. Beyond the last, they fall as one over the rows."""

    rows: Array
    variances: Array
    widths: Array

    def error(self, rows: float, *, bounded: bool = False) -> float:
        """The largest standard error, as a multiple of its limit. `bounded` widens each as its bound is."""
        logs = self._logs(bounded)
        if rows >= self.rows[-1] or len(logs) == 1:
            return math.exp(logs[-1]) * math.sqrt(self.rows[-1] / rows)
        return float(np.exp(np.interp(math.log(rows), np.log(self.rows), logs.clip(max=300), left=300)))

    def rows_until(self, reach: float) -> float:
        """The rows after which bounds of `reach` standard errors meet the tolerance."""
        logs = self._logs(True) + math.log(reach)
        if logs[-1] > 0 or len(logs) == 1:
            return float(self.rows[-1] * np.exp(2 * logs[-1]))
        return float(np.exp(np.interp(0, -logs.clip(max=300), np.log(self.rows))))

    def _logs(self, bounded: bool) -> Array:
        return np.log((self.variances * self.widths ** (2 * bounded)).max(axis=1) + 1e-300) / 2


class Prober:
    """Makes the probes of a pilot fit for a tolerance. With `linear`, they are linearised at the mean of its inputs."""

    def __init__(self, pilot: Result, tolerance: Tolerance, *, linear: bool = False) -> None:
        # Coefficients belong to one form, so its rivals have no say in them.
        self.pilot = replace(pilot, rivals=None) if tolerance.is_about_coefficients and pilot.rivals else pilot
        self.tolerance, self.targets = tolerance, tolerance.targets(self.pilot)
        for target in self.targets:
            target.require_estimate()
        self.fit = self.pilot.linearise() if linear else self.pilot
        assert self.fit.uncertainty is not None
        self.forms = self.fit.uncertainty.forms()
        self._inflations: dict[Form[Any], Array] = {}
        self.noise_cov = error_covariance(pilot.system)

    def time_scale(self, rig: Rig) -> float:
        """The time that the plant, or its loop, takes to respond, in samples. A fit may have a spurious slow pole."""
        system = self.fit.linearise().system
        assert isinstance(system, LinearSystem)
        return min(time_scale(system, rig.poles(system)), self.pilot.rows / PILOT_SCALES)

    @cached_property
    def affordable(self) -> int:
        """How many probes to use: fewer of a larger model."""
        form = self.forms[0]
        series, states = form.size * len(self.pilot.channels.measured), form.at(np.zeros(form.size)).state_size
        cost = max(states / USUAL_STATES, 1) if self.pilot.dynamics else NONLINEAR_COST
        return max(int(MOST_SERIES / series / cost), 1)

    @cached_property
    def estimates(self) -> list[Probe]:
        """The estimate of each of the likeliest forms that has the tolerance's quantities."""
        forms = sorted(self.forms, key=lambda form: -math.log(form.weight + 1e-300) - form.size * math.log(SPARE))
        probes = filter(None, (self._probe(form, np.zeros(form.size)) for form in forms))
        return [self._calibrated(probe) for probe in islice(probes, min(MOST_FORMS, self.affordable))]

    def draws(self, count: int) -> list[Probe]:
        """Those of so many draws, from a fixed seed, that have the tolerance's quantities."""
        probes, rng = [], np.random.default_rng(0)
        for form, share in zip(self.forms, apportion(self.forms, count, 0.5), strict=True):
            points = even_weights(rng, -(-share // 2), form.size)
            for point in np.vstack([points, -points])[:share]:
                if probe := self._probe(form, point):
                    probes.append(self._calibrated(probe))
        return probes

    @cached_property
    def runs(self) -> list[Trajectory]:
        """The pilot's own runs, as far as they are at hand."""
        source = self.pilot.source
        return first_rows(source.runs, MOST_PILOT_ROWS) if isinstance(source, Source) and source.runs else []

    @cached_property
    def inputs(self) -> Array | None:
        """The pilot's inputs, if they are known and playing them again would give more of the same."""
        if not self._is_open_loop:
            return None
        if self.runs:
            signal = np.vstack([run.drive for run in self.runs])
            return np.asarray(signal[np.isfinite(signal).all(axis=1)])
        steps = self.pilot.assessment.steps
        return None if steps is None else np.repeat(steps[:, 1:], steps[:, 0].astype(int), axis=0)[:MOST_PILOT_ROWS]

    @property
    def _is_open_loop(self) -> bool:
        pilot, runs = self.pilot, self.runs
        is_fed_back = runs[0].setpoints is not None or fed_back_inputs(runs) if runs else pilot.assessment.fed_back
        return bool(pilot.channels.inputs) and not is_fed_back and Rig(pilot.channels, np.zeros(0)).holds(pilot.system)

    @cached_property
    def lookalike(self) -> Array | None:
        """Those inputs, or for a saved fit that does not hold them, moves of the same spectrum."""
        spectrum, rows = self.pilot.assessment.spectrum, min(self.pilot.rows, MOST_PILOT_ROWS)
        if self.inputs is not None or spectrum is None or not self._is_open_loop:
            return self.inputs
        turns = np.outer(np.arange(rows), spectrum[:, 0] * self.pilot.channels.dt)
        phases = np.exp(2j * np.pi * np.random.default_rng(0).random(spectrum[:, 1:].shape))
        return np.asarray(np.exp(1j * turns) @ (2 * np.sqrt(spectrum[:, 1:] / rows) * phases)).real

    def _calibrated(self, probe: Probe) -> Probe:
        """Rivals that pass the checks are wide only for the shortness of the pilot, which new data will not share."""
        rivals, form = self.pilot.rivals, probe.predictor.form
        if rivals is not None and not self.pilot.certificate.failed and not rivals.is_resampled:
            return probe
        if form not in self._inflations:
            self._inflations[form] = self._inflation(self._probe(form, np.zeros(form.size)) or probe)
        return replace(probe, slopes=probe.slopes * (probe.groups @ self._inflations[form])[:, None])

    def _inflation(self, probe: Probe) -> Array:
        """How many times wider the pilot's bounds are than white noise would make them. New data will be no tidier."""
        runs = [run for run in self.runs if len(run) > probe.system.warmup]
        if not runs and (inputs := self.lookalike) is not None:
            rig = Rig(self.pilot.channels, inputs[0], near=operating_state(self.pilot))
            if rig.holds(probe.system):
                runs = [rig.run(probe.system, inputs - inputs[0], np.random.default_rng(0))]
        if not runs:
            return np.ones(len(probe.widths))
        share = min(sum(map(len, runs)) / self.pilot.rows, 1)
        white = probe.variances(probe.predictor.on(*runs).information / share)
        return np.sqrt(np.fmax((probe.pilot_variances + self._disagreement) / (white + 1e-300), 1))

    @cached_property
    def _disagreement(self) -> Array | float:
        """The variance of each quantity among the forms' estimates, which is most of a committee's uncertainty."""
        if len(self.forms) == 1 or self.fit.dynamics is None:
            return 0.0
        errors, weights = [], [form.weight for form in self.forms]
        for form in self.forms:
            with np.errstate(invalid="ignore"):
                system = form.at(np.zeros(form.size))
                misses = [(one.measure(system) - one.value) / one.sizes(one.value) for one in self.targets]
            errors.append(np.nan_to_num(np.abs(np.concatenate(misses, axis=None)), posinf=0))
        return np.asarray(np.average(np.square(errors), axis=0, weights=weights))

    def _probe(self, form: Form[Any], point: Array) -> Probe | None:
        draws = Draws.along_axes(form, point)
        blocks = list(self._coefficient_blocks) if self.tolerance.is_about_coefficients else []
        seen = self._linear(draws)
        for target in self.targets:
            with np.errstate(invalid="ignore"):
                value, slopes = seen.linearise(target.measure)
            if not np.isfinite(slopes).all():
                return None
            slopes = (slopes / np.asarray(target.sizes(value))[..., None]).reshape(-1, form.size)
            # The error counts against the nearer end of its interval.
            blocks += [(np.array([one.real, one.imag]), 1 + target.limit) for one in slopes]
        groups = scipy.linalg.block_diag(*(np.ones((len(rows), 1)) for rows, _ in blocks))
        slopes, widths = np.vstack([rows for rows, _ in blocks]), np.array([width for _, width in blocks])
        kept = slopes.any(axis=1)
        return Probe(FitPredictor(form, draws, self.noise_cov), slopes[kept], groups[kept], widths)

    def _linear(self, draws: Draws) -> Draws:
        point = self.targets[0].fit.structure if self.targets and self.fit.dynamics is None else None
        if not isinstance(point, Linearised):
            return draws
        return replace(draws, centre=point.of(draws.centre), near=list(map(point.of, draws.near)))

    @cached_property
    def _coefficient_blocks(self) -> list[tuple[Array, float]]:
        """The slopes and the width of each chosen coefficient, and of the radius, sized to match the pilot's bounds."""
        certificate, uncertainty = self.pilot.approximate.certificate, self.pilot.approximate.uncertainty
        assert isinstance(uncertainty, Gaussian)
        law, reach = uncertainty.spreads[0].wider_law, scipy.special.ndtri((1 + certificate.confidence) / 2)
        errors, limits = law.errors(np.eye(law.size)), self.tolerance.entry_limits(certificate)
        chosen = np.isfinite(limits) & errors.any(axis=0)
        bounds = (certificate.intervals.high - certificate.estimate)[chosen]
        blocks = [
            (own[None] / limit, float(bound / reach / np.linalg.norm(own)))
            for own, limit, bound in zip(errors[:, chosen].T, limits[chosen], bounds, strict=True)
        ]
        if self.tolerance.radius:
            bounded = errors[..., certificate.layout.varying].reshape(law.size, -1).T
            width = student_stretch(law.freedom, certificate.confidence, certificate.confidence)
            scale = certificate.radius / self.tolerance.radius / (reach * width * np.linalg.norm(bounded))
            blocks.append((qr_root(bounded) * scale, width))
        return blocks or [(np.zeros((1, law.size)), 1.0)]


def operating_state(fit: Result) -> Array | None:
    """The state about which a nonlinear fit is linearised."""
    point = fit.linearise().structure
    return point.state if isinstance(point, Linearised) else None
