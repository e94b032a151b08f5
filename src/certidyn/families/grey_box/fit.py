"""Fit a differential equation's parameters and initial states to the simulation error."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.data.gaps import stretches
from certidyn.data.notes import Note
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.feedback import is_closed_loop
from certidyn.estimation.options import Options
from certidyn.estimation.parameter_grade import bounds_of, certify_parameters, check_curve
from certidyn.estimation.regress import require_rows
from certidyn.estimation.results.assessment import Source
from certidyn.estimation.results.iterative import IterativeResult, unconverged
from certidyn.estimation.results.text import number
from certidyn.families.grey_box.corrections import kalman_gains, outgrows
from certidyn.families.grey_box.innovations import Weighed, bic, with_disturbance
from certidyn.families.grey_box.misfit import Misfit
from certidyn.families.grey_box.structure import GreyBox, OdeSystem
from certidyn.guarantees.checks.rules import Check
from certidyn.guarantees.grading import UNALLOWED_NOISE
from certidyn.guarantees.noise import Noise
from certidyn.regression.solvers.curve import LEAST_WEIGHED, Curve, CurveFit, fit_curve
from certidyn.regression.solvers.descent import Convergence
from certidyn.systems.output_error import first_readings, held_to_end, usual_warmup
from certidyn.systems.parameters import Parameter, free_values, with_values
from certidyn.systems.system import System

MOST_SUBSTEPS = 256
RESTART_ITERATIONS = 60
MOST_REFINED = 8  # times the first number of substeps
FEWEST_SLOW_ROWS = 1000
FEWEST_DISTURBED_ROWS = 20  # in a stretch, on average
DECISIVE = 1e-4  # the p-value of a check that rejects the equation
MOST_LOSS = 1.25  # the free-run error with a disturbance, over that without
MOST_STEPS, MOST_COMPILED_STEPS = 2 * 10**6, 5 * 10**7  # of the integrator, in one simulation
ROUGH, FINEST = 0.02, 1e-7  # integration errors, as shares of the signal's spread


def fit_grey_box(structure: GreyBox, runs: Sequence[Trajectory], options: Options) -> IterativeResult:
    return _result(_OdeFit(structure, runs, options.noise), options)


def fit_best(structures: Sequence[GreyBox], runs: Sequence[Trajectory], options: Options) -> IterativeResult:
    """The fit with the least BIC among those that the log determines. A form that cannot be integrated drops out."""
    fits, refusals = [], []
    for structure in structures:
        try:
            fits.append(_OdeFit(structure, runs, options.noise))
        except InputError as error:
            refusals.append(error)
    if not fits:
        raise refusals[0]
    results = [_result(one, options) for one in sorted(fits, key=lambda one: bic(one.weighed))]
    return next((one for one in results if one.certificate.grade != "none"), results[0])


def _result(own: "_OdeFit", options: Options) -> IterativeResult:
    fit, model, runs = own.weighed, own.system.model, own.runs
    convergence = Convergence(fit.converged, np.array(own.fit.losses if fit is own.fit else fit.losses))
    failure = "" if fit.converged else unconverged(convergence, model.iterations, False)
    checks = () if failure else own.checks(fit)
    doubt = UNALLOWED_NOISE if options.noise.input is not None and options.noise.input.any() else ""
    misfit = None if own.system.is_corrected else own.misfit  # its rivals are about a free run
    further = None if misfit is None else misfit.deviations
    certificate = certify_parameters(
        fit, model.parameters, checks, options, failure=failure, doubt=doubt, misfit=further
    )
    remedies = tuple(_slow_sensors(own)) if misfit and certificate.grade != "none" else ()
    return IterativeResult(
        model,
        own.system,
        certificate,
        own.channels,
        int(fit.curve.is_read.any(axis=1).sum()),
        # The held-out score starts from the fitted values, which saves most of the time.
        Source(tuple(runs), partial(_refit, replace(model, restarts=0)), remedies=remedies),
        _notes(own),
        convergence=convergence,
        fitted=model.parameters,
    )


def _notes(own: "_OdeFit") -> tuple[Note, ...]:
    model, rows = own.system.model, len(own.fit.residuals)
    steps = f"{model.substeps} Runge-Kutta step{'s' * (model.substeps != 1)}"
    notes = [Note("integration", f"Integrated with {steps} per sample.")]
    if not own.is_accurate:
        text = "The integration error is not negligible next to the noise. Raise substeps, or smooth any switches."
        notes.append(Note("integration error", text))
    if rows >= FEWEST_SLOW_ROWS and not own.system.is_compiled(rows):
        text = (
            f"Numba could not compile {model.ode.name}, so it ran in Python, which is far slower. Keep to arithmetic, "
            "math and NumPy, and mark any function that it calls with numba.njit."
        )
        notes.append(Note("not compiled", text))
    if model.noise != "none":
        text = (
            "A disturbance on the outputs was fitted with the parameters, so that drift and feedback do not bias them. "
            "noise='none' minimises the free-run error alone."
        )
        notes.append(Note("disturbance", text))
    if own.system.is_corrected:
        text = "The readings correct the state as the model runs, and the fit minimises the one-step error."
        notes.append(Note("corrected", text))
    return tuple(notes)


def _slow_sensors(own: "_OdeFit") -> Iterator[Note]:
    for sensor in own.misfit.sensors:
        if sensor.chance > 1 - DECISIVE and sensor.samples > 0:
            moved = with_values(own.system.model.parameters, own.misfit.free_run.theta + sensor.shift)
            values = ", ".join(f"{one.name} {number(one.value, 3)}" for one in moved if one.is_free)
            yield Note(
                "slow sensor",
                f"Slow sensor: a {sensor.kind} of about {number(sensor.samples, 2)} samples in "
                f"{own.channels.measured[sensor.output]} explains the log better, with {values}. The intervals allow "
                "for that. To narrow them, give a lag a state of its own, or move a delayed column earlier.",
            )


def usable_segments(runs: Sequence[Trajectory], states: int, parameters: int) -> list[Trajectory]:
    """The stretches that say more than their own initial state."""
    channels = len(runs[0].names)
    spent = math.ceil(states / channels)
    segments = [part for run in runs for part in stretches(run) if np.isfinite(part.measured).sum() > spent * channels]
    readings = np.min(sum(np.isfinite(part.measured).sum(axis=0) - spent for part in segments))
    require_rows(runs, max(int(readings), 0), parameters // channels + 2)
    return segments


def _refit(structure: GreyBox, runs: Sequence[Trajectory]) -> System:
    return _OdeFit(structure, runs, Noise()).system


class _OdeFit:
    """The unknowns are the free parameters, and then the free initial states of each stretch.

    `fit` minimises the free-run error. `weighed` is the same or, with a disturbance, the fit of the one-step error.
    With a `correction`, the readings steer that run, and it is free in name only.
    """

    def __init__(self, structure: GreyBox, runs: Sequence[Trajectory], stated: Noise) -> None:
        self.runs, self.stated = runs, replace(stated, covariance=stated.fresh_covariance, sensor=None)
        self.channels = channels = runs[0].channels
        self.count, outputs = len(structure.layout(channels).terms), len(channels.measured)
        initial = structure.initial or tuple(Parameter(name, 0.0) for name in channels.measured)
        self.segments = usable_segments(runs, len(initial), self.count)
        self.starts = [_seen(initial, part) if structure.output is None else initial for part in self.segments]
        rows = sum(map(len, self.segments))
        self.model = replace(structure, initial=self.starts[0], warmup=usual_warmup(rows, len(initial)))
        unknowns = [*structure.parameters, *(one for start in self.starts for one in start)]
        values, (low, high, typical) = free_values(unknowns), bounds_of(unknowns)
        measured = np.vstack([segment.measured for segment in self.segments])
        if structure.output is None:  # a first measurement may be near zero by chance
            sizes = [np.nanstd(measured[:, i]) if i < outputs else 0 for i, one in enumerate(initial) if one.is_free]
            typical[self.count :] = np.maximum(typical[self.count :], np.tile(sizes, len(self.segments)))
        self.curve = Curve(np.asarray, measured, low, high, typical)
        ends = np.cumsum([0, *map(len, self.segments)])
        self.edges = np.column_stack([ends[:-1], ends[1:]])

        self.correction: Array | None = None
        self.correction = self._best_correction(values)
        substeps = first = structure.substeps or self._first_substeps(values)
        self.fit = self._best_start(self._curve(substeps), values)
        if self.correction is not None:  # poor guesses needed a firmer one than the fitted values do
            self.correction = self._best_correction(self.fit.theta)
            self.fit = fit_curve(self._curve(substeps), self.fit.theta, structure.iterations)
        while (
            not (accurate := self._is_accurate(substeps)) and not structure.substeps and substeps < MOST_REFINED * first
        ):
            substeps, before = 2 * substeps, self.fit
            after = fit_curve(self._curve(substeps), before.theta, structure.iterations + 1 - len(before.losses))
            self.fit = replace(after, losses=before.losses[:-1] + after.losses)
        self.is_accurate = accurate
        self._chosen = self._weighed()
        self.weighed = self._chosen.fit
        found = self.weighed.theta[: len(values)]
        residuals = self._free_run(self.weighed).residuals / np.sqrt(self.curve.counts - len(found) / outputs)
        spanned = round(len(initial) * rows / self.curve.counts.max())  # rows that hold a reading for each state
        begins = self._initial_states(found)
        system = self._system(substeps)
        states = np.vstack(
            [
                system.follow(x, part.drive[:-1], part.measured[:-1], found[: self.count])
                for x, part in zip(begins, self.segments, strict=True)
            ]
        )
        model = replace(
            system.model,
            parameters=with_values(structure.parameters, found),
            initial=with_values(initial, found[self.count :]),
            warmup=structure.warmup or usual_warmup(rows // len(self.segments), spanned),
            noise="none" if self.weighed is self.fit else structure.noise or "arma",
            corrected=self.correction is not None,
        )
        spread = np.sqrt(np.mean(np.square(states - begins[0]), axis=0))
        noise_cov, disturbance = residuals.T @ residuals, self._chosen.disturbance
        shock_cov = None if disturbance is None else np.diag(self.weighed.noise**2)
        self.system = replace(
            system, model=model, spread=spread, noise_cov=noise_cov, disturbance=disturbance, shock_cov=shock_cov
        )

    @cached_property
    def is_closed_loop(self) -> bool:
        return is_closed_loop(self.runs)

    def checks(self, fit: CurveFit) -> tuple[Check, ...]:
        inputs = np.vstack([held_to_end(segment.drive) for segment in self.segments])
        if fit is not self.fit or self.is_closed_loop:  # under feedback, a row's input holds that row's noise
            inputs = np.vstack([inputs[:1], inputs[:-1]])
        simulated = self.fit.curve.predict(fit.theta[: len(self.fit.theta)])
        return check_curve(fit, self.channels.measured, simulated, inputs, self.stated)

    @cached_property
    def misfit(self) -> Misfit:
        return Misfit(self._chosen, self._free_run(self.weighed), self.edges)

    def _best_correction(self, values: Array) -> Array | None:
        """The gain with the least one-step error at these values; None if the run is to be free."""
        if self.model.corrected is False:
            return None
        measured, inputs = self.curve.measured, np.vstack([segment.drive for segment in self.segments])
        state, model = self._initial_states(values)[0], self.model
        if model.output is None:
            state[: measured.shape[1]] = np.nanmean(measured, axis=0)
        model = replace(model, parameters=with_values(model.parameters, values))
        system = model.sampled(self.channels.dt, inputs.shape[1], measured.shape[1])
        try:
            local = system.tangent(state, np.nanmean(inputs, axis=0))
        except InputError:  # it has no slope there, or is too stiff for so few steps
            return None
        if not (model.corrected or (outgrows(local, max(map(len, self.segments))) and self.is_closed_loop)):
            return None

        def cost(gain: Array) -> float:
            predict = partial(self._predict, replace(system, correction=gain))
            return float(np.nan_to_num(replace(self.curve, predict=predict).evaluate(values).cost, nan=np.inf))

        return min(kalman_gains(local, inputs, measured), key=cost, default=None)

    def _free_run(self, fit: CurveFit) -> CurveFit:
        return fit if fit is self.fit else self.fit.curve.evaluate(fit.theta[: len(self.fit.theta)])

    def _weighed(self) -> Weighed:
        """The fit with a disturbance, if one was asked for or the residuals show one.

        An equation of the wrong form leaves coloured residuals too. Taking those for a disturbance trades the free
        run for the one-step error, which the highest frequencies decide. So if the checks reject the model even then,
        and the loop is open, a disturbance that spoils the free run is left out.
        """
        plain, noise = self.fit, self.model.noise
        if noise == "none" or self.curve.counts.max() < FEWEST_DISTURBED_ROWS * len(self.segments):
            return Weighed(plain)
        if noise is None and (plain.noise < LEAST_WEIGHED * self.curve.spread).all():
            return Weighed(plain)
        weighed = with_disturbance(plain, self.edges, noise, self.model.iterations)
        if noise is not None or (fit := weighed.fit) is plain:
            return weighed
        if plain.converged and not fit.converged:
            return Weighed(plain)
        if np.mean(self._free_run(fit).noise / plain.noise) <= MOST_LOSS or self.is_closed_loop:
            return weighed
        is_rejected = any(check.biases and check.p_value < DECISIVE for check in self.checks(fit))
        return Weighed(plain) if is_rejected else weighed

    def _best_start(self, curve: Curve, guesses: Array) -> CurveFit:
        """The fit from the guesses or, if that leaves a pattern in the residuals, a better one from near them.

        Two lags in series, for one, have a second minimum with their speeds exchanged. So each start moves half the
        guesses up and half down, which changes their ratios. The starts are always the same.
        """
        best, rng = fit_curve(curve, guesses, self.model.iterations), np.random.default_rng(0)
        for attempt in range(self.model.restarts):
            is_white = best.memory < 1 + 5 / math.sqrt(curve.counts.sum())
            if best.converged and (is_white or (best.noise < 1e-5 * curve.spread).all()):
                break
            if not attempt % 2:
                draws = rng.uniform(0.4, 1.2, self.count) * rng.permutation(np.resize([1, -1], self.count))
            start = guesses.copy()
            start[: self.count] *= np.exp(-draws if attempt % 2 else draws)
            with suppress(InputError):  # the equation cannot be integrated from there
                other = fit_curve(
                    curve, start.clip(curve.low, curve.high), min(self.model.iterations, RESTART_ITERATIONS)
                )
                if np.mean(np.log(other.noise / best.noise)) < -0.001 and other.converged:
                    best = other
        return best

    def _system(self, substeps: int) -> OdeSystem:
        channels, rows = self.channels, len(self.curve.measured)
        model = replace(self.model, substeps=substeps)
        system = model.sampled(channels.dt, len(channels.inputs), len(channels.measured))
        system = replace(system, correction=self.correction)
        if substeps * rows > (most := MOST_COMPILED_STEPS if system.is_compiled(rows) else MOST_STEPS):
            raise InputError(
                f"{rows} rows at {substeps} steps each exceed {most:.0e} steps of the integrator. Decimate or shorten "
                "the log, or replace the fastest state by its steady value."
            )
        return system

    def _curve(self, substeps: int) -> Curve:
        system = self._system(substeps)
        derivative = partial(self._derivative, system) if self.correction is None else None
        return replace(self.curve, predict=partial(self._predict, system), derivative=derivative)

    def _initial_states(self, values: Array) -> Array:
        states = np.array([[one.value for one in start] for start in self.starts])
        states[:, [one.is_free for one in self.starts[0]]] = values[self.count :].reshape(len(states), -1)
        return states

    def _predict(self, system: OdeSystem, values: Array) -> Array:
        free, responses = values[: self.count], []
        for initial, segment in zip(self._initial_states(values), self.segments, strict=True):
            inputs = held_to_end(segment.drive)
            responses.append(system.measure(system.follow(initial, inputs, segment.measured, free)[:-1], inputs, free))
        return np.vstack(responses)

    def _derivative(self, system: OdeSystem, values: Array) -> Array:
        """Central differences."""
        result, row = np.moveaxis(np.zeros((len(values), *self.curve.measured.shape)), 0, -1), 0
        (below, above), each = self.curve.nudged(values), (len(values) - self.count) // len(self.segments)
        begins, is_free = self._initial_states(values), [one.is_free for one in self.starts[0]]
        for index, segment in enumerate(self.segments):
            columns = np.append(np.arange(self.count), self.count + index * each + np.arange(each))
            chosen, inputs = columns[:, None] == np.arange(len(values)), held_to_end(segment.drive)
            cases = np.vstack([np.where(chosen, below, values), np.where(chosen, above, values)])
            initial, free = np.tile(begins[index], (len(cases), 1)), cases[:, : self.count]
            initial[:, is_free] = cases[:, columns[self.count :]]
            states = system.follow_each(initial, inputs, free)
            for place, column in enumerate(columns):
                lower, upper = (
                    system.measure(states(case)[:-1], inputs, free[case]) for case in (place, place + len(columns))
                )
                result[row : row + len(segment), :, column] = (upper - lower) / (above - below)[column]
            row += len(segment)
        return result

    def _first_substeps(self, values: Array) -> int:
        """The fewest steps with which the first guesses are integrated roughly right."""
        substeps, coarse = 1, self._predict(self._system(1), values)
        while substeps < MOST_SUBSTEPS:
            fine = self._predict(self._system(2 * substeps), values)
            with np.errstate(all="ignore"):
                allowed = ROUGH * np.maximum(self.curve.spread, fine.std(axis=0))
                if np.isfinite(allowed).all() and np.all(np.abs(fine - coarse).mean(axis=0) <= allowed):
                    return substeps
            substeps, coarse = 2 * substeps, fine
        raise InputError(
            f"With the first guesses, the equation cannot be integrated in {MOST_SUBSTEPS} steps per sample: it "
            "diverges, gives NaN or is too stiff. Change the guesses, guard square roots and divisions, or replace the "
            "fastest state by its steady value."
        )

    def _is_accurate(self, substeps: int) -> bool:
        """Whether halving the step would move the parameters by a small part of their standard errors at most."""
        fit = self.fit
        change, counts = self._curve(2 * substeps).evaluate(fit.theta).residuals - fit.residuals, self.curve.counts
        allowed = np.maximum(0.5 * fit.noise * np.sqrt(fit.memory / counts), FINEST * self.curve.spread)
        return bool(np.all(np.hypot.reduce(change) / np.sqrt(counts) <= allowed))


def _seen(initial: tuple[Parameter, ...], segment: Trajectory) -> tuple[Parameter, ...]:
    """The guesses of a stretch's initial state, with the measured states taken from their first readings."""
    guesses = np.array([one.value for one in initial[: len(segment.names)]])
    first = first_readings(segment.measured, guesses).tolist()
    seen = [replace(one, value=min(max(value, one.low), one.high)) for one, value in zip(initial, first, strict=False)]
    return (*seen, *initial[len(seen) :])
