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
from certidyn.estimation.options import STATE_MODEL_SHARE, Options
from certidyn.estimation.regress import fit_regression
from certidyn.estimation.results.result import Result
from certidyn.estimation.rivalry import Contest, Rival, log_determinant
from certidyn.families.arx.structure import ARX
from certidyn.families.jump.structure import Jump
from certidyn.families.linear.structure import Linear
from certidyn.families.state_space.fit import parameter_count
from certidyn.families.state_space.noisy_states import fit_noisy_states
from certidyn.families.state_space.rivals import StateSpaceRivals
from certidyn.families.state_space.structure import NoisyStates, StateSpace
from certidyn.families.transfer_function.structure import MOST_INPUTS, TransferFunction
from certidyn.guarantees.checks.rules import MISSING_DYNAMICS
from certidyn.selection.agreement import with_agreement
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


def fit_default(runs: Sequence[Trajectory], options: Options) -> Result:
    """The simplest form that the data accepts. If it accepts none, what errs least on held-out rows."""
    if runs[0].modes is not None:
        return fit_regression(Jump(), runs, options)
    pool = _Pool(runs, options)
    if (refused := refusal(pool.prospects, pool.own_options)) is not None:
        return refused
    return pool.of_states() if runs[0].channels.are_states and pool.has_every_reading else pool.of_outputs()


def takes_sparse_readings(runs: Sequence[Trajectory]) -> bool:
    """Whether there are inputs to carry a model from one reading to the next."""
    return runs[0].modes is None and bool(runs[0].input_names)


class _Pool:
    """The families enter from the quickest to the slowest, and each only while it has a prospect of winning."""

    def __init__(self, runs: Sequence[Trajectory], options: Options) -> None:
        self.runs, self.channels, self.contest = runs, runs[0].channels, Contest(runs)
        self.own_options = options.sharing(STATE_MODEL_SHARE) if self.channels.are_states else options
        # A stated noise_cov describes the noise of the state model, not the innovations of a longer one.
        noise = replace(options.noise, covariance=None) if self.channels.are_states else options.noise
        self.options = replace(options, noise=noise)
        self.prospects = Prospects(runs, self.options)
        self.has_every_reading = reading_factor(runs) == 1
        parts = sum(len(stretches(run)) for run in runs)
        self.is_long_enough = self.contest.rows >= max(FEWEST_ROWS, FEWEST_RUN_ROWS * parts)
        self.transfer_function: Rival | None = None
        self.is_strained = False  # whether the transfer functions needed odd forms

    def of_states(self) -> Result:
        state_model, count = self._state_model, len(self.channels.measured)
        if not state_model.certificate.checks:  # it is exact, or there are too few rows to tell
            return state_model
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
        if self.contest.plainest is own and not failed:
            return with_agreement(self.contest, own)
        result = self.of_outputs()
        if isinstance(result.structure, Linear):
            return result
        note = NOISY if isinstance(result.structure, NoisyStates) else AS_OUTPUTS
        return replace(result, notes=(note, *result.notes))

    def of_outputs(self) -> Result:
        if self.transfer_function is None:
            self._add_transfer_functions()
        if self._has_room_for_black_boxes():
            self._add_black_boxes()
        forms = [one for one in (self.transfer_function, self.contest.plainest if self.contest.rivals else None) if one]
        if forms and (not forms[-1].is_rejected or not self.is_long_enough):
            return self.contest.by_likelihood()
        if (chosen := by_held_out_error(forms, StateSpace(), self.prospects)) is not None:
            return chosen
        if self.has_every_reading and not self._has_room_for_black_boxes():
            self._add_black_boxes()
        if not self.contest.rivals:
            raise InputError(f"The log has only {self.contest.rows} readings of each output. Log for longer.")
        return self.contest.by_likelihood()

    @cached_property
    def _state_model(self) -> Result:
        return fit_regression(Linear(), self.runs, self.own_options)

    def _has_room_for_black_boxes(self) -> bool:
        """Whether a state-space model may be true, and explain the log better than the forms so far."""
        if not self.has_every_reading:
            return False
        if not self.contest.rivals or self.contest.plainest.is_rejected:
            is_curved = self.transfer_function is not None and rules_out_linearity(self.transfer_function.checks or ())
            return not self.is_long_enough or (not is_curved and self.prospects.may_be_linear)
        shares_states = len(self.channels.measured) > 1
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

    def _add_black_boxes(self) -> None:
        """The ARX model with chosen lags, and the state-space model of each order."""
        try:
            self.contest.add([self._regression])
        except InputError:  # there are too few rows to choose lags
            if self.contest.rivals:
                return
            raise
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
