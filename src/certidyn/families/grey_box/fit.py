"""Fit a differential equation's parameters and initial states to the simulation error."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.data.notes import Note
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.options import Options
from certidyn.estimation.parameter_grade import bounds_of, certify_parameters, check_curve, weakest_combination
from certidyn.estimation.regress import require_rows
from certidyn.estimation.results.assessment import Source
from certidyn.estimation.results.iterative import IterativeResult, unconverged
from certidyn.estimation.results.result import Result
from certidyn.estimation.symptoms import first_rows
from certidyn.families.grey_box.structure import GreyBox, OdeSystem
from certidyn.guarantees.grading import UNALLOWED_NOISE
from certidyn.regression.solvers.curve import DEPENDENT, Curve, CurveFit, fit_curve
from certidyn.regression.solvers.descent import Convergence
from certidyn.systems.output_error import held_to_end, usual_warmup
from certidyn.systems.parameters import Parameter, free_values, with_values
from certidyn.systems.structure import Structure
from certidyn.systems.system import System

MOST_SUBSTEPS = 256
RESTART_ITERATIONS = 60
FEWEST_PILOTED_ROWS = 20_000
MOST_REFINED = 8  # times the first number of substeps
MOST_STEPS = 2 * 10**6  # of the integrator, in one simulation
ROUGH, FINEST = 0.02, 1e-7  # integration errors, as shares of the signal's spread


def fit_grey_box(structure: GreyBox, runs: Sequence[Trajectory], options: Options) -> Result:
    own = _OdeFit(structure, runs)
    model = own.system.model
    notes: list[str] = [
        Note(
            "integration", f"Integrated with {model.substeps} Runge-Kutta step{'s' * (model.substeps != 1)} per sample."
        )
    ]
    if not own.is_accurate:
        notes.append(
            Note(
                "integration error",
                "The integration error is not negligible next to the noise. Raise substeps, or smooth any switches.",
            )
        )
    # The held-out score starts from the fitted values, which saves most of the time.
    refit = partial(_refit, replace(model, restarts=0))
    return simulation_result(
        model, own.system, own.fit, model.parameters, own.segments, Source(tuple(runs), refit), options, notes
    )


def simulation_result(
    structure: Structure,
    system: System,
    fit: CurveFit,
    fitted: tuple[Parameter, ...],
    segments: list[Trajectory],
    source: Source,
    options: Options,
    notes: list[str],
) -> Result:
    """The result of a fit to the simulation error over some stretches. Sensor noise does not bias it."""
    convergence, rows = Convergence(fit.converged, np.array(fit.losses)), len(fit.residuals)
    failure = "" if fit.converged else unconverged(convergence, vars(structure)["iterations"], False)
    inputs = np.vstack([held_to_end(segment.drive) for segment in segments])
    stated = replace(options.noise, covariance=options.noise.fresh_covariance, sensor=None)
    checks = () if failure else check_curve(fit, segments[0].names, fit.curve.measured - fit.residuals, inputs, stated)
    doubt = UNALLOWED_NOISE if options.noise.input is not None and options.noise.input.any() else ""
    certificate = certify_parameters(fit, fitted, checks, options, failure=failure, doubt=doubt)
    parts = (system, certificate, segments[0].channels, rows, source, tuple(notes))
    return IterativeResult(structure, *parts, convergence=convergence, fitted=fitted)


def usable_segments(runs: Sequence[Trajectory], states: int, parameters: int) -> list[Trajectory]:
    """The stretches that say more than their own initial state."""
    channels = len(runs[0].names)
    spent = math.ceil(states / channels)
    segments = [segment for run in runs for segment in run.segments() if len(segment) > spent]
    require_rows(runs, sum(len(segment) - spent for segment in segments), parameters // channels + 2, spent)
    return segments


def sensor_covariance(fit: CurveFit) -> Array:
    rows, channels = fit.residuals.shape
    return fit.residuals.T @ fit.residuals / (rows - len(fit.theta) / channels)


def _refit(structure: GreyBox, runs: Sequence[Trajectory]) -> System:
    return _OdeFit(structure, runs).system


class _OdeFit:
    """The unknowns are the free parameters, and then the free initial states of each stretch."""

    def __init__(self, structure: GreyBox, runs: Sequence[Trajectory]) -> None:
        self.channels = channels = runs[0].channels
        self.count, outputs = len(structure.layout(channels).terms), len(channels.measured)
        initial = structure.initial or tuple(Parameter(name, 0.0) for name in channels.measured)
        self.segments = usable_segments(runs, len(initial), self.count)
        self.starts = [_seen(initial, part) if structure.output is None else initial for part in self.segments]
        self.model = replace(structure, initial=self.starts[0])
        unknowns = [*structure.parameters, *(one for start in self.starts for one in start)]
        values, (low, high, typical) = free_values(unknowns), bounds_of(unknowns)
        measured = np.vstack([segment.measured for segment in self.segments])
        if structure.output is None:  # a first measurement may be near zero by chance
            sizes = [np.std(measured[:, i]) if i < outputs else 0 for i, one in enumerate(initial) if one.is_free]
            typical[self.count :] = np.maximum(typical[self.count :], np.tile(sizes, len(self.segments)))
        self.curve = Curve(np.asarray, measured, low, high, typical)

        substeps = first = structure.substeps or self._first_substeps(values)
        self.fit = self._best_start(self._curve(substeps), values, self._piloted(structure, substeps, values))
        while (
            not (accurate := self._is_accurate(substeps)) and not structure.substeps and substeps < MOST_REFINED * first
        ):
            substeps, before = 2 * substeps, self.fit
            after = fit_curve(self._curve(substeps), before.theta, structure.iterations + 1 - len(before.losses))
            self.fit = replace(after, losses=before.losses[:-1] + after.losses)
        self.is_accurate, found = accurate, self.fit.theta
        begins = self._initial_states(found)
        system = self._system(substeps)
        states = np.vstack(
            [
                system.integrate(x, part.drive[:-1], found[: self.count])
                for x, part in zip(begins, self.segments, strict=True)
            ]
        )
        model = replace(
            system.model,
            parameters=with_values(structure.parameters, found),
            initial=with_values(initial, found[self.count :]),
            warmup=structure.warmup or usual_warmup(len(measured) // len(self.segments), len(initial)),
        )
        spread = np.sqrt(np.mean(np.square(states - begins[0]), axis=0))
        self.system = replace(system, model=model, spread=spread, noise_cov=sensor_covariance(self.fit))

    def _piloted(self, structure: GreyBox, substeps: int, guesses: Array) -> Array:
        """On a long log, the fit of its first tenth, if that simulates all of it better than the guesses do."""
        if len(self.curve.measured) < FEWEST_PILOTED_ROWS:
            return guesses
        runs, start = first_rows(self.segments, len(self.curve.measured) // 10), guesses.copy()
        with suppress(InputError):  # the first rows are too few, or the equation cannot be integrated on the way
            pilot = _OdeFit(replace(structure, restarts=0, substeps=substeps), runs)
            if pilot.fit.converged and weakest_combination(pilot.fit, self.count)[0].strength > DEPENDENT:
                start[: len(pilot.fit.theta)] = pilot.fit.theta
                curve = self._curve(substeps)
                piloted, guessed = (curve.evaluate(values).noise for values in (start, guesses))
                return start if np.log(piloted / guessed).sum() < 0 else guesses
        return guesses

    def _best_start(self, curve: Curve, guesses: Array, first: Array) -> CurveFit:
        """The fit from the `first` start or, if that leaves a pattern in the residuals, a better one near the guesses.

        Two lags in series, for one, have a second minimum with their speeds exchanged. So each start moves half the
        guesses up and half down, which changes their ratios. The starts are always the same.
        """
        best, rng = fit_curve(curve, first, self.model.iterations), np.random.default_rng(0)
        for attempt in range(self.model.restarts):
            is_white = best.memory < 1 + 5 / math.sqrt(best.residuals.size)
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
        if substeps * len(self.curve.measured) > MOST_STEPS:
            raise InputError(
                f"{len(self.curve.measured)} rows at {substeps} steps each exceed {MOST_STEPS:.0e} steps of the "
                "integrator. Decimate or shorten the log, or replace the fastest state by its steady value."
            )
        channels = self.channels
        return replace(self.model, substeps=substeps).sampled(channels.dt, len(channels.inputs), len(channels.measured))

    def _curve(self, substeps: int) -> Curve:
        system = self._system(substeps)
        return replace(self.curve, predict=partial(self._predict, system), derivative=partial(self._derivative, system))

    def _initial_states(self, values: Array) -> Array:
        states = np.array([[one.value for one in start] for start in self.starts])
        states[:, [one.is_free for one in self.starts[0]]] = values[self.count :].reshape(len(states), -1)
        return states

    def _predict(self, system: OdeSystem, values: Array) -> Array:
        free, responses = values[: self.count], []
        for initial, segment in zip(self._initial_states(values), self.segments, strict=True):
            inputs = held_to_end(segment.drive)
            responses.append(system.measure(system.integrate(initial, inputs, free)[:-1], inputs, free))
        return np.vstack(responses)

    def _derivative(self, system: OdeSystem, values: Array) -> Array:
        """Central differences, with all the nudged copies of a stretch integrated side by side."""
        result, row = np.zeros((*self.curve.measured.shape, len(values))), 0
        (below, above), each = self.curve.nudged(values), (len(values) - self.count) // len(self.segments)
        begins, is_free = self._initial_states(values), [one.is_free for one in self.starts[0]]
        for index, segment in enumerate(self.segments):
            columns = np.append(np.arange(self.count), self.count + index * each + np.arange(each))
            chosen, inputs = columns[:, None] == np.arange(len(values)), held_to_end(segment.drive)
            cases = np.vstack([np.where(chosen, below, values), np.where(chosen, above, values)])
            initial, free = np.tile(begins[index], (len(cases), 1)), cases[:, : self.count]
            initial[:, is_free] = cases[:, columns[self.count :]]
            states = system.integrate(initial.T, inputs, free.T)[:-1]
            outputs = [system.measure(states[..., case], inputs, free[case]) for case in range(len(cases))]
            lower, upper = np.split(np.stack(outputs, axis=2), 2, axis=2)
            result[row : row + len(segment), :, columns] = (upper - lower) / (above - below)[columns]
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
        change = self._predict(self._system(2 * substeps), fit.theta) - (self.curve.measured - fit.residuals)
        allowed = np.maximum(0.5 * fit.noise * math.sqrt(fit.memory / len(change)), FINEST * self.curve.spread)
        return bool(np.all(np.hypot.reduce(change) / math.sqrt(len(change)) <= allowed))


def _seen(initial: tuple[Parameter, ...], segment: Trajectory) -> tuple[Parameter, ...]:
    """The guesses of a stretch's initial state, with the measured states taken from its first row."""
    first = segment.measured[0].tolist()
    seen = [replace(one, value=min(max(value, one.low), one.high)) for one, value in zip(initial, first, strict=False)]
    return (*seen, *initial[len(seen) :])
