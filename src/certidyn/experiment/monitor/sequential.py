"""The state of a monitored experiment, and the decisions that are taken on it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.gaps import gap_checks
from certidyn.estimation.regress import estimate_system, regression_result
from certidyn.estimation.results.assessment import Source
from certidyn.estimation.results.result import Result
from certidyn.experiment.monitor.chernoff import ChernoffRule
from certidyn.experiment.monitor.goal import Goal, rows_for_width, width_shortfall
from certidyn.experiment.monitor.tolerance import Criterion
from certidyn.guarantees.certificate import BEST_PREDICTOR
from certidyn.guarantees.checks.evidence import Evidence
from certidyn.guarantees.checks.excitation import weakest_direction
from certidyn.guarantees.checks.gathering import gather
from certidyn.guarantees.checks.rules import FALSE_ALARM_RATE, FEWEST_SPARE_ROWS, MISSING_DYNAMICS, Check, run_checks
from certidyn.guarantees.grading import Record, certify
from certidyn.guarantees.proofs.priors import head_size
from certidyn.regression.layout import Rows

INTERIM_SHARE = 0.25  # of the false alarms, for the checks on the way; the check at the stop gets the rest
APPROXIMATE_SHARE = 0.4  # of delta: a large-sample bound is not made for repeated looks, so it must hold with room
MONITOR_HEAD = 0.6  # of a fit's head, since the rows in a monitor's head delay its stop
FEWEST_APPROXIMATE_ROWS = 100
WRONG_FORM = (
    "The model's own bound is met, but the checks show dynamics that it lacks. If this lasts, use a richer model, or "
    "leave the choice to the data."
)


@dataclass(frozen=True, eq=False)
class BlockState:
    """What is known of one block of rows. A check that has failed stays among `checks`."""

    record: Record
    evidence: Evidence | None = None
    checks: tuple[Check, ...] = ()

    def examined(self, goal: Goal, rows: Sequence[Rows], block: int, rate: float) -> "BlockState":
        """With the evidence of rows that are already in the record, and the checks run at a false-alarm `rate`."""
        record, evidence = self.record, self.evidence
        tables = [table for part in rows if len(table := part.of_block(block))]
        if tables:
            later = gather(tables, sum(map(len, tables)), record.layout, record.whole)
            evidence = later if evidence is None else evidence + later
        checks = {check.name: check for check in self.checks}
        if rate and evidence is not None and record.is_determined:
            for check in run_checks(evidence, record.layout, record.solutions, goal.noise, rate):
                earlier = checks.get(check.name, check)
                # An alarm that later rows do not bear out still costs the proof, but no longer condemns the model.
                checks[check.name] = replace(earlier, biases=False) if check.passed and not earlier.passed else check
        return BlockState(record, evidence, tuple(checks.values()))


@dataclass(frozen=True, eq=False)
class Sequential:
    """`growth` is None while the head is open. `looks` counts the interim checks, the last at `looked_at` rows.

    `shortfall` is the criterion's at the last decision, `projected` the rows that it is expected to take in all, and
    `obstacle` says what, other than too few rows, is in the way. `grade` is that of the stop, once there is one.
    """

    blocks: tuple[BlockState, ...]
    switches: Array
    growth: float | None = None
    looks: int = 0
    looked_at: int = 0
    shortfall: float = math.inf
    projected: float = math.inf
    obstacle: str = ""
    grade: Literal["proven", "approximate"] | None = None

    @classmethod
    def start(cls, goal: Goal) -> "Sequential":
        return cls(
            tuple(BlockState(Record.empty(layout)) for layout in goal.layout.per_block),
            np.zeros((len(goal.layout.blocks),) * 2, int),
        )

    @property
    def records(self) -> list[Record]:
        return [block.record for block in self.blocks]

    @property
    def rows(self) -> int:
        return sum(record.head.count + record.tail.count for record in self.records)

    @property
    def failed(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(check.name for block in self.blocks for check in block.checks if not check.passed))

    def is_provable(self, goal: Goal) -> bool:
        return not (self.failed or goal.objection or goal.structure.objection)

    def extended(self, goal: Goal, rows: Rows) -> "Sequential":
        """With more rows in the head or, once that is closed, in the tail."""
        parts = (rows, rows.take(slice(0))) if self.growth is None else (rows.take(slice(0)), rows)
        blocks = [
            replace(block, record=block.record.extended(*(part.of_block(index) for part in parts)))
            for index, block in enumerate(self.blocks)
        ]
        return replace(self, blocks=tuple(blocks), switches=self.switches + rows.switches(goal.layout))

    def examined(self, goal: Goal, rows: Sequence[Rows], *, final: bool = False) -> "Sequential":
        """With the evidence of recorded rows. The checks run if this is `final`, or if the rows have doubled."""
        state, share = self, (1 - INTERIM_SHARE) * final
        if not final and self.rows >= 2 * self.looked_at:
            share = INTERIM_SHARE * 4 / ((self.looks + 4) * (self.looks + 5))
            state = replace(self, looks=self.looks + 1, looked_at=self.rows)
        rate = FALSE_ALARM_RATE * share / len(self.blocks)
        return replace(
            state, blocks=tuple(block.examined(goal, rows, index, rate) for index, block in enumerate(self.blocks))
        )

    def measured(self, goal: Goal, rule: ChernoffRule | None) -> "Sequential":
        """With the shortfall and the projection brought up to date. After a failed check, they are lower bounds."""
        records, rows = self.records, self.rows
        spare = FEWEST_SPARE_ROWS + goal.layout.width
        for name, record in zip(goal.layout.blocks or [""], records, strict=True):
            if record.whole.count < spare or not record.is_determined:
                weak = record.whole.count >= spare and weakest_direction(record.layout, record.whole, record.solutions)
                cause = weak.cure(record.layout) if weak else "Too few rows so far."
                return replace(
                    self, shortfall=math.inf, projected=math.inf, obstacle=f"Mode {name}: " * bool(name) + cause
                )
        growth, projected = self.growth, math.inf
        if not self.is_provable(goal):
            classical = goal.classical(records, self.switches)
            shortfall = width_shortfall(classical, goal.criterion, 3, rows)
        elif rule is not None:
            shortfall = rule.shortfall(goal, records[0])
        else:
            shortfall = goal.proven_shortfall(records, goal.tuning(growth or 1), self.switches)
            # Until the tail is long, the bound in hand says little of the one to come.
            if growth is None or shortfall > 1.5:
                projected = rows_for_width(goal.classical(records, self.switches), goal.criterion, goal.typical_beta)
            if growth is None and math.isfinite(projected) and rows >= monitor_head(goal, projected):
                growth = max(projected / rows - 1, 1)
        if math.isinf(projected):
            projected = rows * min(shortfall, 1e6) ** 2 if math.isfinite(shortfall) else self.projected
        if math.isinf(shortfall) and projected <= rows:  # the rows are still too few to bound the noise
            projected = math.inf
        return replace(self, growth=growth, shortfall=shortfall, projected=projected, obstacle="")

    def judged(self, goal: Goal, recent: Trajectory) -> "Sequential":
        """The decision on a bound that seems narrow enough, after its last checks."""
        if not self.is_provable(goal):
            return self._judged_approximately(goal, recent)
        result = self.result(goal, recent)
        check = next((check for check in gap_checks([recent]) if not check.passed), None)
        if objection := goal.criterion.objection(result):
            check = Check("goal", False, 0.0, False, objection)
        if check is None:
            return replace(self, grade="proven")
        return self.failing(check)._judged_approximately(goal, recent)

    def failing(self, check: Check) -> "Sequential":
        """With one more failed check, which rules out a proof."""
        first = replace(self.blocks[0], checks=(*self.blocks[0].checks, check))
        return replace(self, blocks=(first, *self.blocks[1:]), grade=None)

    def held_up(self, obstacle: str) -> "Sequential":
        return replace(self, shortfall=math.inf, projected=math.inf, obstacle=obstacle, grade=None)

    def _judged_approximately(self, goal: Goal, recent: Trajectory) -> "Sequential":
        """Without a proof: a stop if the robust bound meets the criterion and the model deserves belief."""
        result = self.result(goal, recent, APPROXIMATE_SHARE)
        fewest = max(FEWEST_APPROXIMATE_ROWS, 10 * len(goal.layout.terms))
        shortfall = max(goal.criterion.shortfall(result), math.sqrt(fewest / self.rows))
        projected = self.rows * shortfall**2
        if shortfall <= 1 and (obstacle := _form_obstacle(result, goal.criterion) or rejection(result)):
            return self.held_up(obstacle)
        return replace(self, shortfall=shortfall, projected=projected, grade="approximate" if shortfall <= 1 else None)

    def result(self, goal: Goal, recent: Trajectory, share: float = 1.0) -> Result:
        """The fit of all rows so far, spending a `share` of delta. It is scored on the `recent` run."""
        tuning, confidence = goal.tuning(self.growth or 1), 1 - share * goal.delta
        certificates = [
            certify(
                block.record,
                block.evidence,
                block.checks,
                tuning=tuning,
                noise=goal.noise,
                confidence=confidence,
                share=goal.share,
                objection=goal.objection or goal.structure.objection,
            )
            for block in self.blocks
        ]
        source = Source((recent,), partial(estimate_system, goal.structure))
        return regression_result(
            goal.structure, goal.layout, self.records, certificates, goal.channels, source, self.switches
        )


def monitor_head(goal: Goal, projected: float) -> float:
    """The rows after which a monitor's head closes, in an experiment that will take `projected` rows."""
    blocks = len(goal.layout.per_block)
    return MONITOR_HEAD * blocks * head_size(int(projected / blocks), len(goal.layout.terms))


def _form_obstacle(result: Result, criterion: Criterion) -> str:
    """A bound on the best predictor says nothing of the plant, if the checks show that the form lacks dynamics."""
    lacks = any(one.biases and not one.passed and one.name in MISSING_DYNAMICS for one in result.certificate.checks)
    return WRONG_FORM if lacks and (criterion.is_about_behaviour or result.dynamics is not None) else ""


def rejection(result: Result) -> str:
    """Why a model that its checks reject is of no use, whatever its bound; or nothing."""
    if result.certificate.target != BEST_PREDICTOR:
        return ""
    verdict = result.verdict
    if verdict.usable or (verdict.level == "limited" and not result.channels.inputs):  # no model can do more then
        return ""
    return f"The bound is met, but the checks reject the model. {verdict.summary}"
