"""Follow a regression through its running statistics, with a bound that holds at all times at once."""

import copy
from dataclasses import replace

from certidyn.data.notes import Note
from certidyn.data.trajectory import Channels, Trajectory
from certidyn.estimation.options import chosen_form, stated_noise
from certidyn.estimation.regress import require_rows
from certidyn.estimation.results.result import Result
from certidyn.estimation.rows import complete
from certidyn.estimation.structure import Regression
from certidyn.experiment.monitor.change import PlantChange, find_change
from certidyn.experiment.monitor.demand import Demand, Standing
from certidyn.experiment.monitor.goal import Goal
from certidyn.experiment.monitor.recent import Recent
from certidyn.experiment.monitor.sequential import Sequential
from certidyn.experiment.monitor.tolerance import Tolerance
from certidyn.families.arx.structure import ARX
from certidyn.families.jump.structure import Jump
from certidyn.families.linear.structure import Linear
from certidyn.guarantees.checks.rules import Check
from certidyn.regression.layout import Rows
from certidyn.regression.spans import chunk_rows

KEPT = 16_384  # samples; at least this many are held, and at most twice as many
FEWEST_EXAMINED = 200
LONGEST_STEP, SHORTEST_STEP = 0.2, 0.005  # between decisions, as shares of the samples so far
HELD_UP_STEP = 0.4
DEFAULT_LAGS = 12


def is_streamed(demand: Demand, channels: Channels, has_modes: bool) -> bool:
    """Whether a monitor follows a regression. A form that is left open does so only if its terms must stay fixed."""
    structure, tolerance = demand.structure, demand.tolerance
    is_on_terms = isinstance(tolerance, Tolerance) and bool(tolerance.radius or tolerance.entries)
    if structure is None:
        return has_modes or demand.rule is not None or (is_on_terms and not channels.are_states)
    if not isinstance(structure, Regression) or (structure.linear_in and not structure.is_streamable):
        return False
    return (structure.with_lags(DEFAULT_LAGS) if is_on_terms else structure).is_complete(channels)


class Streaming:
    """Of the samples so far, `recorded` are in the statistics of `state` and `examined` in its checks."""

    def __init__(self, demand: Demand) -> None:
        self.demand = demand
        self.goal: Goal | None = None
        self.state: Sequential | None = None
        self.recorded, self.examined = 0, 0

    @property
    def standing(self) -> Standing:
        if (state := self.state) is None:
            return Standing()
        figures = state.rows, state.shortfall, state.projected
        return Standing(self.recorded, *figures, state.failed, state.obstacle, state.grade)

    def decide(self, recent: Recent) -> int:
        """Bring the state up to date, and return the samples until the next decision."""
        count = recent.count - recent.since
        fewest = max(FEWEST_EXAMINED, 10 * len(recent.channels.measured) ** 2)  # before that, false alarms are common
        state = self._caught_up(recent, examine=count >= max(2 * (self.examined - recent.since), fewest))
        assert self.goal is not None
        self.state = state = state.measured(self.goal, self.demand.rule)
        if state.shortfall <= 1:
            state = self._caught_up(recent, examine=True, final=True).judged(self.goal, recent.run())
            if state.obstacle:  # more of the same rows seldom lifts it
                self.state = state
                return int(HELD_UP_STEP * count)
        # Go part of the way to the projected stop, so that decisions are few when it is far and dense when it is near.
        step = min(
            max(0.4 * (min(state.shortfall, 9) ** 2 - 1), SHORTEST_STEP * (1 + 5 * bool(state.failed))), LONGEST_STEP
        )
        self.state = state
        return max(int(step * count), 8 if step == LONGEST_STEP else 1)

    def change(self, recent: Recent) -> PlantChange | None:
        """It is sought only once the check of drift has failed, so it never touches a proven stop."""
        checks = [check for block in self.state.blocks for check in block.checks] if self.state else []
        if not any(check.name == "drift" and check.biases and not check.passed for check in checks):
            return None
        return find_change(self.demand, self.result(recent), recent, has_older_rows=recent.first > recent.since)

    def restarted(self, change: PlantChange) -> "Streaming":
        """The data chose where to start again, so there can be no proof."""
        assert self.goal is not None
        fresh, failure = Streaming(self.demand), Check("drift", False, 0.0, False, "The plant changed on the way.")
        fresh.goal, fresh.state = self.goal, Sequential.start(self.goal).failing(failure)
        fresh.recorded = fresh.examined = change.since
        return fresh

    def make_room(self, recent: Recent) -> None:
        self._caught_up(recent, examine=True)
        recent.forget(KEPT)

    def result(self, recent: Recent) -> Result:
        run, scratch = recent.run(), copy.copy(self)  # looking must not change when the monitor stops
        state = self.state if self.state and self.state.grade else scratch._caught_up(recent, examine=True, final=True)
        goal = scratch.goal
        assert goal is not None
        require_rows([run], state.rows, len(goal.layout.terms))
        notes = (Note("latest rows", f"The scores and the operating range are of the latest {len(run)} samples."),)
        return replace(state.result(goal, run), notes=notes if recent.first > recent.since else ())

    def goal_for(self, run: Trajectory, bound: Regression | None = None) -> Goal:
        demand, channels = self.demand, run.channels
        structure = demand.structure
        if structure is None and run.modes is not None:
            structure = Jump()
        elif structure is None:
            structure = Linear() if channels.are_states else ARX()
        assert isinstance(structure, Regression)
        is_stated = demand.structure is not None and structure.is_complete(channels)
        structure = structure.with_lags(DEFAULT_LAGS)
        objection = "" if is_stated else chosen_form(structure.call)
        given_structure, structure = structure, bound or structure.bind([run])
        layout, share = structure.layout(channels), 1.0
        if layout.blocks and given_structure.bind([run]) is not given_structure:
            # Each number of modes found so far makes a fresh start, and these shares sum to 1.
            count = len(layout.blocks)
            share = 0.1 if count == 1 else 1.8 / (count * (count + 1))
        noise = stated_noise(channels, demand.noise_cov, demand.sensor_noise, demand.input_noise)
        goal = Goal(structure, layout, channels, demand.tolerance, demand.confidence, noise, share, objection)
        goal.tuning()
        if demand.rule is not None:
            demand.rule.check(goal)
        return goal

    def _rows(self, goal: Goal, recent: Recent, first: int) -> list[Rows]:
        """The complete rows whose targets are the samples from `first` on."""
        layout, size = goal.layout, chunk_rows(goal.layout.width)
        spans = [
            (start - layout.history, min(start + size, recent.count)) for start in range(first, recent.count, size)
        ]
        return [complete(goal.structure.rows(layout, *recent.between(*span))) for span in spans]

    def _caught_up(self, recent: Recent, *, examine: bool, final: bool = False) -> Sequential:
        """The state with every sample recorded and, if asked, examined."""
        if self.goal is None:
            self.goal = self.goal_for(recent.run())
        elif recent.modes is not None and not recent.first:
            # While every sample is still held, a mode that appears for the first time starts the count again.
            goal = self.goal_for(recent.run())
            if goal.layout.blocks != self.goal.layout.blocks:
                self.goal, self.state, self.recorded, self.examined = goal, None, 0, 0
        state = self.state or Sequential.start(self.goal)
        for rows in self._rows(self.goal, recent, self.recorded):
            state = state.extended(self.goal, rows)
        self.recorded = recent.count
        if examine:
            state = state.examined(self.goal, self._rows(self.goal, recent, self.examined), final=final)
            self.examined = recent.count
        self.state = state
        return state
