"""From a committee to its one system, its bound and its result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.notes import Note
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.disturbance_fit import DisturbanceFit, fit_disturbance
from certidyn.estimation.disturbance_fit import Signals as Residuals
from certidyn.estimation.options import Options
from certidyn.estimation.residual_checks import check_residuals
from certidyn.estimation.results.assessment import Source
from certidyn.families.committee.committee import Committee
from certidyn.families.committee.draws import CommitteeDraws, Surroundings
from certidyn.families.committee.members import BLOCKS, EXACT
from certidyn.families.committee.poles import pole_sets
from certidyn.families.state_space.fit import BASIS, FilterResult
from certidyn.families.state_space.innovations import caveats
from certidyn.families.state_space.signals import Signals
from certidyn.families.state_space.structure import StateSpace, shifts
from certidyn.families.state_space.subspace import SubspaceModels
from certidyn.guarantees.approximate import Spread
from certidyn.guarantees.certificate import Certificate
from certidyn.guarantees.checks.rules import Check
from certidyn.guarantees.noise import Noise
from certidyn.systems.disturbance import side_by_side
from certidyn.systems.linear_system import LinearSystem
from certidyn.systems.output_error import usual_warmup

MOST_ROWS = 20_000
READINGS_PER_BLOCK = 6
COMPARED_STEPS = 500
WINDOWS = 4 * BLOCKS  # within which a drift is about straight
NOTE = Note(
    "committee",
    "No single form follows the log as well on held-out rows, so the model is the weighted mean of many linear fits, "
    "reduced to the order that it needs. The intervals allow for their differences.",
)


@dataclass(frozen=True, eq=False)
class CommitteeFit:
    """The committee for what a `structure` with stated delays leaves open. Its `poles` are found unless given."""

    structure: StateSpace
    runs: Sequence[Trajectory]
    options: Options
    poles: Sequence[Array] = ()

    @cached_property
    def signals(self) -> Signals:
        delays = self.structure.delays(self.runs[0].channels) or ()
        return Signals.of(self.runs, delays, self.structure.offset, BLOCKS * READINGS_PER_BLOCK).sample(MOST_ROWS)

    @cached_property
    def committee(self) -> Committee:
        return Committee.of(self.signals, self.poles or pole_sets(SubspaceModels(self.signals, 1)))

    @cached_property
    def system(self) -> LinearSystem:
        return self._system(self._surroundings)

    @cached_property
    def error(self) -> float:
        """A typical member's free-run error on held-out blocks, over the spread, as a geometric mean."""
        return float(np.exp(np.mean([panel.scores for panel in self.committee.panels]) / 2))

    @property
    def least_error(self) -> float:
        """The same for the best member of each output."""
        best = [min(np.log(one.errors).mean(axis=1).min() for one in panel.sets) for panel in self.committee.panels]
        return float(np.exp(np.mean(best) / 2))

    def error_of(self, system: LinearSystem) -> float:
        """The same for a system of a few numbers, which is not fitted again for each block."""
        with np.errstate(all="ignore"):
            pairs = zip(self.committee.panels, self._errors_of(system).T, strict=True)
            error = np.exp(np.mean([np.log(panel.blocks.squared_errors(own)) for panel, own in pairs]) / 2)
        return float(np.nan_to_num(error, nan=np.inf))

    def is_matched_beside_drift(self, system: LinearSystem) -> bool:
        """Whether a system errs no more than the committee's, each about its own local trend.

        Held-out blocks do not guard against a drift: slow modes follow it, and carry it over from the other blocks.
        """
        is_read = self.signals.is_read
        with np.errstate(all="ignore"):
            return _local_error(self._errors_of(system), is_read) <= _local_error(self._residuals, is_read)

    def _errors_of(self, system: LinearSystem) -> Array:
        errors = np.vstack([run.measured - system.free_run(run) for run in self.runs])[self.signals.origins]
        return np.asarray(errors / self.signals.scale[len(self.signals.delays) :])

    @cached_property
    def draws(self) -> CommitteeDraws:
        return CommitteeDraws.of(self.committee, self._surroundings, self.options.confidence)

    def result(self) -> FilterResult:
        channels, draws = self.runs[0].channels, self.draws
        structure = replace(self.structure, order=len(self.committee.plant[0].A), focus="simulation")
        certificate = self._certificate(structure, draws)
        rows, source = int(self.signals.readings.min()), Source(tuple(self.runs), self._refit)
        return FilterResult(structure, self.system, certificate, channels, rows, source, (NOTE,), rivals=draws)

    @cached_property
    def _states(self) -> Array:
        return self.committee.plant[0].states(self.signals)

    @cached_property
    def _residuals(self) -> Array:
        """The errors of the free run, (rows, outputs), with their level still in them and zero where none is read."""
        (plant, direct), signals = self.committee.plant, self.signals
        return np.asarray((signals.outputs - self._states @ plant.C.T - signals.inputs @ direct.T) * signals.is_read)

    @cached_property
    def _levels(self) -> Array:
        return np.asarray(self._residuals.sum(axis=0) / self.signals.readings * self.signals.offset)

    @cached_property
    def _disturbances(self) -> list[DisturbanceFit]:
        """They are stationary, so that a free run returns to the fitted level."""
        tables = np.ascontiguousarray((self._residuals - self._levels).T)
        return [
            fit_disturbance(Residuals(errors[None], self.signals.edges, is_read.copy()), most_sums=0, most_tones=0)[0]
            for errors, is_read in zip(tables, self.signals.is_read.T, strict=True)
        ]

    @cached_property
    def _innovations(self) -> Array:
        return np.column_stack([one.errors for one in self._disturbances])

    @cached_property
    def _surroundings(self) -> Surroundings:
        signals, inputs = self.signals, self.signals.inputs.shape[1]
        sizes = signals.scale[inputs:] / np.sqrt(signals.readings)
        noise_cov = (self._innovations.T @ self._innovations + 1e-18 * np.eye(len(sizes))) * np.outer(sizes, sizes)
        disturbance = side_by_side([one.form.model(one.theta.tolist()) for one in self._disturbances])
        spacing = round(len(signals) / signals.readings.min())
        warmup = spacing * usual_warmup(signals.typical_length // spacing, 2)
        return Surroundings(
            signals.centre[:inputs], tuple(shifts(signals.delays)), disturbance, noise_cov, self.runs[0].dt, warmup
        )

    def _system(self, surroundings: Surroundings) -> LinearSystem:
        (plant, direct), signals = self.committee.plant, self.signals
        per_input, per_output = np.split(signals.scale, [plant.B.shape[1]])
        level = signals.centre[len(per_input) :] + per_output * self._levels
        B, C, D = plant.B / per_input, per_output[:, None] * plant.C, per_output[:, None] * direct / per_input
        system = surroundings.system(LinearSystem(plant.A, B, C), B, D, level)
        first = np.append(plant.starts[0], np.zeros(system.disturbance_size))
        return system.updated(state_mean=first)

    def _refit(self, runs: Sequence[Trajectory]) -> LinearSystem:
        """The same sets of poles, weighed and fitted on other runs."""
        poles = {id(one.poles): one.poles for panel in self.committee.panels for one in panel.sets}
        other = replace(self, runs=runs, poles=list(poles.values()))
        return other._system(replace(self._surroundings, levels=other.signals.centre[: len(self.signals.delays)]))

    def _checks(self) -> tuple[Check, ...]:
        signals = self.signals
        rows = 1 + np.flatnonzero(signals.is_read[1:].all(axis=1))
        inputs = np.where(np.array(signals.delays) == 0, signals.inputs[rows], signals.inputs[rows - 1])
        response = self._states[rows] @ self.committee.plant[0].C.T
        return check_residuals(self._innovations[rows], response, inputs, self.runs[0].names, Noise())

    def _certificate(self, structure: StateSpace, draws: CommitteeDraws) -> Certificate:
        signals, layout = self.signals, structure.layout(self.runs[0].channels)
        core = self.system.working_form(self.runs[0][:1])[0]
        assert isinstance(core, LinearSystem)
        plant, (outputs, order), first = core.plant, core.plant.C.shape, int(structure.offset)
        state_rows = np.column_stack([plant.offset, plant.A, plant.B, np.zeros((order, outputs))])
        output_rows = np.column_stack([plant.output_offset, plant.C, plant.D, np.eye(outputs)])
        estimate = np.vstack([state_rows, output_rows])[:, 1 - first :]
        deviations = np.zeros((len(draws.choices), *estimate.shape))
        deviations[:, order:, first : first + order] = _errors_of_c(plant, draws, min(len(signals), COMPARED_STEPS))
        scales = np.concatenate([np.ones(first + order), signals.scale, np.ones(order), signals.scale[-outputs:]])
        return Certificate.approximate(
            Spread.of_deviations(estimate, deviations, len(deviations), self.options.confidence),
            layout,
            scales,
            method="a committee, with a block jackknife",
            checks=self._checks(),
            doubts=caveats(signals, self.options),
            remarks=[BASIS],
            bounded=np.flatnonzero([term.part in ("A", "B") for term in layout.terms]),
        )


def _local_error(errors: Array, is_read: Array) -> float:
    """The sum, over short windows of each output, of the logarithm of the squared errors about a straight line."""
    total = 0.0
    for own, mask in zip(errors.T, is_read.T, strict=True):
        for rows in np.array_split(np.flatnonzero(mask), min(WINDOWS, mask.sum() // READINGS_PER_BLOCK)):
            times, left = rows - rows.mean(), own[rows] - own[rows].mean()
            total += np.log(np.mean((left - times * (times @ left) / (times @ times)) ** 2) + EXACT)
    return total


def _errors_of_c(plant: LinearSystem, draws: CommitteeDraws, steps: int) -> Array:
    """The members have other orders, so each draw counts by the change of C that comes nearest to its step response."""
    prompt = replace(draws, surroundings=replace(draws.surroundings, shifts=()))
    systems = prompt.sample(len(draws.choices), np.random.default_rng(0))
    errors = np.array([one.step_response(steps) for one in systems]) - plant.step_response(steps)
    states = plant.unchecked(C=np.eye(plant.state_size), D=0 * plant.B).step_response(steps)
    inverse = np.linalg.pinv(states.swapaxes(0, 1).reshape(plant.state_size, -1), 1e-4)
    return np.asarray(
        errors.swapaxes(1, 2).reshape(len(systems), plant.output_size, -1) @ inverse / len(systems) ** 0.5
    )
