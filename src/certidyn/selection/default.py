"""Choose the model when the user gives no structure: every family that could win enters one contest."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from certidyn.data.errors import InputError
from certidyn.data.gaps import filled, stretches
from certidyn.data.notes import Note
from certidyn.data.readings import reading_factor
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.options import STATE_MODEL_SHARE, Options
from certidyn.estimation.regress import fit_regression
from certidyn.estimation.results.result import Result
from certidyn.estimation.rivalry import EXACT, PRICE, Contest, Rival, log_determinant
from certidyn.estimation.symptoms import first_rows
from certidyn.families.arx.fit import fit_arx
from certidyn.families.arx.structure import ARX
from certidyn.families.jump.structure import Jump
from certidyn.families.linear.structure import Linear
from certidyn.families.state_space.fit import parameter_count
from certidyn.families.state_space.noisy_states import fit_noisy_states
from certidyn.families.state_space.rivals import StateSpaceRivals
from certidyn.families.state_space.structure import NoisyStates, StateSpace
from certidyn.families.transfer_function.structure import FROM_REST, MOST_INPUTS, TransferFunction
from certidyn.guarantees.checks.rules import MISSING_DYNAMICS
from certidyn.selection.agreement import with_agreement
from certidyn.selection.fitters import fit_structure
from certidyn.selection.prospects import Prospects
from certidyn.systems.linear_system import LinearSystem

# Limits of size, beyond which a family takes too long to be tried unasked.
MOST_PAIRS = 40
MOST_PARAMETERS = 600
MOST_NOISY_WORK = 400_000  # rows times states squared, where nothing speaks against the state model
MOST_DELAYED_ROWS = MOST_PILOT_ROWS = 100_000
FEWEST_ROWS = 60
FEWEST_RUN_ROWS = 25  # on average: each run costs a model of outputs an initial state
WORTHWHILE = 0.9  # the share of a transfer function's free-run error that a black box must come under
SPARE = 4  # numbers, by which a black box of the same order may exceed a transfer function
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
    """The simplest model that serves, with intervals that allow for every rival that the data leaves."""
    if runs[0].modes is not None:
        return fit_regression(Jump(), runs, options)
    if reading_factor(runs) > 1:
        return fit_structure(TransferFunction(), runs, options)
    field = _Field(runs, options)
    if (refusal := field.refusal()) is not None:
        # A regression drops the rows around each gap, and those may hold all the moves.
        whole = [part for run in runs for part in filled(run)]
        if not (any(run.missing_rows for run in runs) and whole) or _Field(whole, options).refusal() is not None:
            return refusal
    return field.of_states() if runs[0].channels.are_states else field.of_outputs()


def takes_sparse_readings(runs: Sequence[Trajectory]) -> bool:
    """Whether transfer functions can be tried, which need no reading in most rows."""
    inputs, outputs = len(runs[0].input_names), len(runs[0].names)
    return runs[0].modes is None and 1 <= inputs <= MOST_INPUTS and inputs * outputs <= MOST_PAIRS


class _Field:
    """The families enter from the quickest to the slowest, and each only while it has a prospect of winning."""

    def __init__(self, runs: Sequence[Trajectory], options: Options) -> None:
        self.runs, self.options, self.channels = runs, options, runs[0].channels
        self.contest, self.prospects = Contest(runs), Prospects(runs)
        # A stated noise_cov describes the noise of the state model, not the innovations of a longer one.
        self.others = (
            replace(options, noise=replace(options.noise, covariance=None)) if self.channels.are_states else options
        )
        self.transfer_function: Rival | None = None
        self.is_strained = False  # whether they needed odd forms
        self.is_long_enough = self.contest.rows >= max(
            FEWEST_ROWS, FEWEST_RUN_ROWS * sum(len(stretches(run)) for run in runs)
        )

    def refusal(self) -> Result | None:
        """A result with no bound, if the inputs determine no model of any form."""
        result = self.simplest
        if result.certificate.grade != "none":
            is_suspect = not self.channels.are_states and (
                self.prospects.has_plain_inputs or self.prospects.closed_loop
            )
            if not (is_suspect and self.is_long_enough and self.state_spaces.is_undetermined):
                return None
            result = self.whole_pilot
        if self.prospects.has_still_input:
            result = replace(
                result, certificate=result.certificate.without_bound(*result.certificate.reasons, FROM_REST)
            )
        return result

    def of_states(self) -> Result:
        state_model, count = self.simplest, len(self.channels.measured)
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
        if count > 1:
            self._add_transfer_functions()
        result = self.of_outputs()
        if isinstance(result.structure, Linear):
            return result
        note = NOISY if isinstance(result.structure, NoisyStates) else AS_OUTPUTS
        return replace(result, notes=(note, *result.notes))

    def of_outputs(self) -> Result:
        contest = self.contest
        if not self.channels.are_states:
            self._add_transfer_functions()
        is_exact = any(
            (np.sqrt(one.system.noise_cov.diagonal()) < EXACT * contest.spreads).all() for one in contest.rivals
        )
        if is_exact or (contest.rivals and not (self.is_strained or self._leaves_room() or contest.is_doubtful)):
            return contest.by_likelihood()
        try:
            self._add_black_boxes([self._rival_of(self.whole_pilot)])
        except InputError:  # there are too few rows to choose lags
            if not contest.rivals:
                raise
            return contest.by_likelihood()
        is_unbeaten = math.isinf(contest.rivals[-1].misfit) and not contest.is_doubtful
        if not self.is_long_enough or self._is_too_large or is_unbeaten:
            return contest.by_likelihood()
        with suppress(InputError):  # the delays leave too few rows
            self._add_black_boxes(self.state_spaces.predictors())
            if self._calls_for_simulators():
                self._add_black_boxes(self.state_spaces.simulators())
                return contest.by_simulation(averages=True)
        return contest.by_likelihood()

    def _calls_for_simulators(self) -> bool:
        """Under feedback a free run says little, so there only a black box that is rejected gives way to one."""
        if not self.channels.inputs:
            return False
        if self.contest.plainest.shares_poles:
            return self.contest.is_doubtful or self.state_spaces.is_changing
        return not self.prospects.closed_loop

    def _add_black_boxes(self, rivals: Iterable[Rival]) -> None:
        """One that simulates a single output no better than the transfer function has only fitted its noise better.

        In open loop that says nothing of the plant, so it may take part as a simulator and no more. One that is no
        larger than a rejected transfer function is a true rival: not every plant is sampled from continuous time.
        """
        contest, known = self.contest, self.transfer_function
        is_guarded = known is not None and len(self.channels.measured) == 1 and not self.prospects.closed_loop
        for rival in rivals:
            if is_guarded and known is not None and contest.error(rival) > WORTHWHILE * contest.error(known):
                is_rival = rival.size <= known.size + SPARE and known.is_rejected
                rival.misfit = rival.misfit if is_rival else math.inf
            contest.add([rival])

    @cached_property
    def simplest(self) -> Result:
        if self.channels.are_states:
            return fit_regression(Linear(), self.runs, self.options.sharing(STATE_MODEL_SHARE))
        return fit_regression(ARX(1, 1, 1), self.runs, self.options)

    @cached_property
    def pilot(self) -> Result:
        """The ARX model with chosen lags, which is quick, finds long delays, and starts the state-space search."""
        is_sampled = self.contest.rows > MOST_PILOT_ROWS and not self._is_too_large
        return fit_arx(ARX(), first_rows(self.runs, MOST_PILOT_ROWS) if is_sampled else self.runs, self.others)

    @cached_property
    def whole_pilot(self) -> Result:
        """That model on all the rows."""
        if self.contest.rows <= MOST_PILOT_ROWS or self._is_too_large:
            return self.pilot
        return replace(fit_regression(self.pilot.structure, self.runs, self.others).approximate, notes=self.pilot.notes)  # type: ignore[arg-type]

    @cached_property
    def state_spaces(self) -> StateSpaceRivals:
        return StateSpaceRivals(StateSpace(), self.runs, self.others, self.pilot, self._lowest_order)

    @property
    def _is_too_large(self) -> bool:
        """For a state-space model."""
        return parameter_count(self._lowest_order, self.channels) > MOST_PARAMETERS

    @property
    def _lowest_order(self) -> int:
        return len(self.channels.measured) if self.channels.are_states else 1

    def _leaves_room(self) -> bool:
        """Whether a long ARX model, which any state-space model can about match, beats the best rival so far."""
        best = min(self.contest.rivals, key=self.contest.score)
        return self.prospects.may_beat(best.misfit, PRICE)

    def _rival_of(self, regression: Result) -> Rival:
        size = int(np.count_nonzero(regression.certificate.estimate))
        return Rival.of(regression.approximate, size, shares_poles=True)

    def _add_transfer_functions(self) -> None:
        from certidyn.families.transfer_function.fit import TransferFunctionFit  # it loads the compiler

        if takes_sparse_readings(self.runs) and self.is_long_enough and not self.prospects.are_outputs_coupled:
            tests_a_proof = self.channels.are_states and self.simplest.certificate.grade == "proven"
            with suppress(InputError):  # there are too few rows for so many paths
                found = TransferFunctionFit(
                    TransferFunction(), self.runs, self.others, self.prospects.closed_loop, is_wary=tests_a_proof
                )
                self.transfer_function = found.rival
                self.is_strained = found.is_strained
                self.contest.rivals = [*self.contest.rivals, self.transfer_function]

    def _add_delayed(self) -> None:
        """The state model behind a short delay, and the best longer regression."""
        with suppress(InputError):  # there are too few rows
            if self.pilot.system.warmup > 1 and self.pilot.certificate.grade != "none":
                self.contest.add([self._rival_of(self.whole_pilot)])
            for delay in DELAYS if self.channels.inputs and self.contest.rows <= MOST_DELAYED_ROWS else ():
                delayed = fit_regression(ARX(1, 1, delay), self.runs, self.others)
                self.contest.add([Rival.of(delayed.approximate, delayed.certificate.estimate.size + 1)])

    def _add_noisy_states(self) -> None:
        count = len(self.channels.measured)
        if self.is_long_enough and parameter_count(count, self.channels) <= MOST_PARAMETERS:
            with suppress(InputError):
                result = fit_noisy_states(NoisyStates(), self.runs, self.others)
                if result.certificate.grade != "none":
                    assert isinstance(result.system, LinearSystem)
                    misfit, size = log_determinant(result.system.noise_cov), result.certificate.estimate.size + count**2
                    self.contest.add([Rival(result.system, misfit, size, lambda: result, keeps_coordinates=True)])
