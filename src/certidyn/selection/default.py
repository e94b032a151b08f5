"""Choose the model when the user gives no structure. docs/default-model.md has the rule in full."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from certidyn.data.errors import InputError
from certidyn.data.gaps import stretches
from certidyn.data.notes import Note
from certidyn.data.readings import reading_factor
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.options import Options, chosen_form
from certidyn.estimation.regress import fit_regression
from certidyn.estimation.results.assessment import Source
from certidyn.estimation.results.result import Result
from certidyn.estimation.rivalry import Contest, Rival, log_determinant
from certidyn.estimation.screening.informative import Stretch, stretches_note
from certidyn.estimation.structure import Regression
from certidyn.families.arx.structure import ARX
from certidyn.families.jump.structure import Jump
from certidyn.families.linear.slow_mode import slow_mode_rival
from certidyn.families.linear.structure import Linear
from certidyn.families.state_space.fit import parameter_count
from certidyn.families.state_space.noisy_states import fit_noisy_states
from certidyn.families.state_space.rivals import StateSpaceRivals
from certidyn.families.state_space.structure import NoisyStates, StateSpace
from certidyn.families.transfer_function.structure import MOST_INPUTS, TransferFunction
from certidyn.guarantees.checks.rules import MISSING_DYNAMICS
from certidyn.guarantees.uncertainty import Rivals
from certidyn.selection.held_out import by_held_out_error
from certidyn.selection.prospects import Prospects, rules_out_linearity
from certidyn.selection.refusal import refusal
from certidyn.systems.linear_system import LinearSystem

# Limits of size, beyond which a family takes too long to be tried unasked.
MOST_PAIRS = 40
MOST_PARAMETERS = 600
MOST_NOISY_WORK = 400_000  # rows times states squared, where nothing speaks against the state model
MOST_DELAYED_ROWS = 100_000
FEWEST_ROWS = 60
FEWEST_RUN_ROWS = 25  # on average: each run costs a model of outputs an initial state
DELAYS = (2, 4)  # of the state model's rivals, in samples
AS_OUTPUTS = Note(
    "as outputs",
    "The data rejects a first-order model of the channels given as states, so they were fitted as outputs.",
)
NOISY = Note(
    "noisy states",
    "The states show sensor noise, which biases least squares. A and B were fitted by maximum likelihood instead, "
    "in the same coordinates.",
)
WITHOUT_FORM = Note(
    "chosen form",
    "A proof needs a stated form, or a test that needs none: signals.random_steps (design --random-steps).",
)


def fit_default(runs: Sequence[Trajectory], options: Options) -> Result:
    """The simplest form that the data accepts. If it accepts none, what errs least on held-out rows."""
    if runs[0].modes is not None:
        return _unstated(Jump(), runs, options)
    pool = _Pool(runs, options)
    if (refused := refusal(runs, options)) is not None:
        return refused
    if runs[0].channels.are_states and pool.has_every_reading:
        result = pool.of_states(_unstated(Linear(), runs, options))
    else:
        result = _with_way_to_proof(pool.of_outputs())
    if pool.transfer_function is None or not isinstance(result.source, Source):
        return result
    return replace(result, source=replace(result.source, transfer_function=pool.transfer_function.system))


def _unstated(structure: Regression, runs: Sequence[Trajectory], options: Options) -> Result:
    """A regression that nobody asked for has no proof, and says which call gives one."""
    return fit_regression(structure, runs, replace(options, objection=options.objection or chosen_form(structure.call)))


def _with_way_to_proof(result: Result) -> Result:
    structure, certificate = result.structure, result.certificate
    if certificate.grade == "none" or not (isinstance(structure, Regression) or result.channels.inputs):
        return result
    way = chosen_form(structure.call) if isinstance(structure, Regression) else WITHOUT_FORM
    return replace(result, certificate=replace(certificate, reasons=(*certificate.reasons, way)))


def with_stretches(result: Result, log: Sequence[Trajectory], stretches: Sequence[Stretch]) -> Result:
    """A result that says which stretches of the log it was fitted to, if not all of it."""
    if not stretches or not isinstance(result.source, Source):
        return result
    source = replace(result.source, log=tuple(log), stretches=np.array([one.times(log) for one in stretches]))
    return replace(result, source=source, notes=(stretches_note(log, stretches), *result.notes))


def takes_sparse_readings(runs: Sequence[Trajectory]) -> bool:
    """Whether there are inputs to carry a model from one reading to the next."""
    return runs[0].modes is None and bool(runs[0].input_names)


class _Pool:
    """The families enter from the quickest to the slowest, and each only while it has a prospect of winning."""

    def __init__(self, runs: Sequence[Trajectory], options: Options) -> None:
        self.runs, self.channels, self.contest = runs, runs[0].channels, Contest(runs)
        # A stated noise_cov describes the noise of the state model, not the innovations of a longer one.
        noise = replace(options.noise, covariance=None) if self.channels.are_states else options.noise
        self.options = replace(options, noise=noise)
        self.prospects = Prospects(runs, self.options)
        self.has_every_reading = reading_factor(runs) == 1
        parts = sum(len(stretches(run)) for run in runs)
        self.is_long_enough = self.contest.rows >= max(FEWEST_ROWS, FEWEST_RUN_ROWS * parts)
        self.transfer_function: Rival | None = None
        self.is_strained = False  # whether the transfer functions needed odd forms

    def of_states(self, state_model: Result) -> Result:
        if not state_model.certificate.checks:  # it is exact, or there are too few rows to tell
            return state_model
        count = len(self.channels.measured)
        failed = any(name in MISSING_DYNAMICS for name in state_model.certificate.failed)
        own = Rival.of(state_model, state_model.certificate.estimate.size, keeps_coordinates=not failed)
        self.contest.add([own])
        if count == 1:
            self._add_transfer_functions()
        else:
            self._add_delayed()
        is_cheap = count > 1 and self.contest.rows * count**2 <= MOST_NOISY_WORK
        if failed or is_cheap or self.contest.plainest is not own:
            self._add_noisy_states()
        serves = self.contest.plainest is own and not failed
        result = self._with_slow_mode(self.contest.by_likelihood() if serves else self.of_outputs(), state_model)
        if isinstance(result.structure, Linear):
            return result
        note = NOISY if isinstance(result.structure, NoisyStates) else AS_OUTPUTS
        return _with_way_to_proof(replace(result, notes=(note, *result.notes)))

    def _with_slow_mode(self, result: Result, state_model: Result) -> Result:
        """The result with room for a slow mode that the state model could hide. That rival is never shown."""
        if result.uncertainty is None or self.contest.rows > MOST_DELAYED_ROWS:
            return result
        rival = slow_mode_rival(state_model, self.runs, self.options)
        if rival is None or rival.uncertainty is None or rival.is_rejected:
            return result
        self.contest.add([rival])
        if not (weight := self.contest.weights().get(rival, 0.0)):
            return result
        members, confidence = (result.uncertainty, rival.uncertainty), result.certificate.confidence
        return replace(result, rivals=Rivals(members, np.array([1 - weight, weight]), confidence))

    def of_outputs(self) -> Result:
        if self.transfer_function is None:
            self._add_transfer_functions()
        if self._has_room_for_black_boxes():
            self._add_black_boxes()
        forms = [one for one in (self.transfer_function, self.contest.plainest if self.contest.rivals else None) if one]
        # Paths with odd forms mend each other on the fitted rows, so neither their checks nor their error there count.
        # An exact fit has no checks, and leaves nothing to mend.
        sound = [one for one in forms if not (self.is_strained and one is self.transfer_function and one.checks)]
        if forms and ((forms[-1] in sound and not forms[-1].is_rejected) or not self.is_long_enough):
            return self.contest.by_likelihood()
        if (chosen := by_held_out_error(sound, StateSpace(), self.prospects)) is not None:
            return chosen
        if self.has_every_reading:
            self._add_regression()
        if not self.contest.rivals:
            counts = sum(np.isfinite(run.measured).sum(axis=0) for run in self.runs)
            name, count = self.channels.measured[np.argmin(counts)], np.min(counts)
            raise InputError(f"The log has only {count} readings of {name}, too few for a model. Log for longer.")
        black_boxes = Contest(self.runs, [one for one in self.contest.rivals if one is not self.transfer_function])
        is_accepted = bool(black_boxes.rivals) and not black_boxes.plainest.is_rejected
        return (black_boxes if is_accepted else self.contest).by_likelihood()

    def _has_room_for_black_boxes(self) -> bool:
        """Whether a state-space model may be true, and explain the log better than the forms so far."""
        if not self.has_every_reading:
            return False
        if not self.contest.rivals or self.contest.plainest.is_rejected:
            is_curved = self.transfer_function is not None and rules_out_linearity(self.transfer_function.checks or ())
            return not (self.is_long_enough and self.channels.inputs) or (
                not is_curved and self.prospects.may_be_linear
            )
        # Outputs may share states. Under feedback, a disturbance that shares the plant's poles biases any other form.
        shares_states = len(self.channels.measured) > 1 or self.prospects.closed_loop
        return shares_states and (self.is_strained or self.prospects.may_beat(self.contest.plainest.misfit))

    def _add_transfer_functions(self) -> None:
        from certidyn.families.transfer_function.fit import TransferFunctionFit  # it loads the compiler

        inputs, outputs = len(self.channels.inputs), len(self.channels.measured)
        is_allowed = 1 <= inputs <= MOST_INPUTS and inputs * outputs <= MOST_PAIRS
        if is_allowed and (
            not self.has_every_reading or (self.is_long_enough and not self.prospects.are_outputs_coupled)
        ):
            with suppress(InputError):  # there are too few rows for so many paths
                found = TransferFunctionFit(TransferFunction(), self.runs, self.options, self.prospects.closed_loop)
                self.transfer_function, self.is_strained = replace(found.rival, checks=found.checks), found.is_strained
                self.contest.add([self.transfer_function])

    def _add_regression(self) -> None:
        try:
            self.contest.add([self._regression])
        except InputError:  # there are too few rows to choose lags
            if not self.contest.rivals:
                raise

    def _add_black_boxes(self) -> None:
        """The ARX model with chosen lags, and the state-space model of each order."""
        self._add_regression()
        lowest = len(self.channels.measured) if self.channels.are_states else 1
        if self.is_long_enough and parameter_count(lowest, self.channels) <= MOST_PARAMETERS:
            with suppress(InputError):  # the delays leave too few rows
                search = StateSpaceRivals(StateSpace(), self.runs, self.options, self.prospects.pilot, lowest)
                self.contest.add(search.predictors())

    @cached_property
    def _regression(self) -> Rival:
        whole = self.prospects.whole_pilot
        return Rival.of(whole.approximate, int(np.count_nonzero(whole.certificate.estimate)), shares_poles=True)

    def _add_delayed(self) -> None:
        """The state model behind a short delay, and the best longer regression."""
        with suppress(InputError):  # there are too few rows
            pilot = self.prospects.pilot
            if pilot.system.warmup > 1 and pilot.certificate.grade != "none":
                self.contest.add([self._regression])
            for delay in DELAYS if self.channels.inputs and self.contest.rows <= MOST_DELAYED_ROWS else ():
                delayed = fit_regression(ARX(1, 1, delay), self.runs, self.options)
                self.contest.add([Rival.of(delayed.approximate, delayed.certificate.estimate.size + 1)])

    def _add_noisy_states(self) -> None:
        count = len(self.channels.measured)
        if self.is_long_enough and parameter_count(count, self.channels) <= MOST_PARAMETERS:
            with suppress(InputError):
                result = fit_noisy_states(NoisyStates(), self.runs, self.options)
                if result.certificate.grade != "none":
                    assert isinstance(result.system, LinearSystem)
                    misfit, size = log_determinant(result.system.noise_cov), result.certificate.estimate.size + count**2
                    self.contest.add([Rival(result.system, misfit, size, lambda: result, keeps_coordinates=True)])
