"""Follow any model by fitting it again each time the log has grown by a share, so that the cost stays linear.

Stopping once a large-sample interval is narrow enough is valid in the limit (Chow and Robbins, "On the asymptotic
theory of fixed-width sequential confidence intervals for the mean").
"""

import math
from dataclasses import replace

import numpy as np
import scipy

from certidyn.data.errors import InputError
from certidyn.data.notes import Note
from certidyn.estimation.results.result import Result
from certidyn.experiment.monitor.change import PlantChange, find_change
from certidyn.experiment.monitor.demand import Demand, Standing
from certidyn.experiment.monitor.recent import Recent
from certidyn.experiment.monitor.sequential import rejection
from certidyn.experiment.monitor.tolerance import Criterion, Tolerance
from certidyn.systems.linear_system import LinearSystem

AVERAGED = 3  # rows that become one when the store is full
MOST_HELD = AVERAGED**11
LONGEST_STEP, SHORTEST_STEP = 0.5, 0.12  # between fits, as shares of the samples so far
AMPLE_ROWS = 5000  # a fit that is refused on so many, and on all fewer, has bad settings
FAST_SHARE = 0.05  # of its peak, that a response may keep at half the Nyquist frequency of the averaged rows
MOST_MISSING = 0.02  # of the rows that are averaged, since each spoils its block
NO_COEFFICIENTS = (
    "The data rejects a first-order model of these channels, so they have no [A B] to bound. Put the tolerance on the "
    "gain, the time constants or the response."
)
OUT_OF_REACH = (
    f"The tolerance needs more than the {MOST_HELD:,} rows that this monitor holds. Loosen it, make larger moves, or "
    "give a regression such as Linear() or ARX(2, 2, 1), which has no such limit."
)


class Refitting:
    """Decides by whole fits of the rows that are held. `standing` is all that it needs to carry on."""

    def __init__(self, demand: Demand, standing: Standing) -> None:
        self.demand, self.standing = demand, standing
        self._latest: tuple[int, Result] | None = None

    def decide(self, recent: Recent) -> int:
        """Bring the standing up to date, and return the samples until the next decision."""
        try:
            result = self.result(recent)
        except InputError as error:
            run = recent.run()
            usable = len(run) - run.missing_rows
            if usable >= AMPLE_ROWS and not self.standing.goal:
                raise
            self.standing = Standing(recent.count, usable, obstacle=str(error), goal=self.standing.goal)
        else:
            self.standing = self._judged(result, recent)
        # Go part of the way to the projected stop, so that fits are few when it is far.
        ahead = self.standing.projected / max(self.standing.rows, 1) - 1
        share = min(max(0.6 * ahead, SHORTEST_STEP), LONGEST_STEP)
        return math.ceil(share * (recent.count - recent.since))

    def change(self, recent: Recent) -> PlantChange | None:
        try:
            return find_change(self.demand, self.result(recent), recent)
        except InputError:  # there is no fit yet
            return None

    def restarted(self, change: PlantChange) -> "Refitting":
        return Refitting(self.demand, Standing(change.since, goal=self.standing.goal))

    def make_room(self, recent: Recent) -> None:
        """Average the rows if the plant is too slow to show it, and otherwise forget the oldest."""
        if recent.first <= recent.since and self._is_slow(recent):
            recent.average(AVERAGED)
        else:
            recent.forget(recent.size // AVERAGED)
        self._latest = None

    def result(self, recent: Recent) -> Result:
        """A fit's own proof is for a length that was fixed in advance, so the bounds here are large-sample ones."""
        if self._latest is None or self._latest[0] != recent.count:
            result, notes = self.demand.fit(recent.run()).approximate, []
            if recent.factor > 1:
                text = f"To bound its memory, the monitor took the mean of every {recent.factor} samples."
                notes.append(Note("decimated", text))
            if recent.first > recent.since:
                text = f"To bound its memory, the monitor fitted the latest {recent.count - recent.first} samples."
                notes.append(Note("latest rows", text))
            result = replace(result, notes=(*result.notes, *notes), decimation=result.decimation * recent.factor)
            self._latest = recent.count, result
        return self._latest[1]

    def criterion(self, result: Result) -> Criterion:
        """A number bounds [A B]. Where the given states have no such matrices, it bounds the response."""
        tolerance = self.demand.tolerance
        is_number = isinstance(tolerance, Tolerance) and tolerance.is_radius
        if self.demand.structure is None and is_number and result.channels.inputs and not result.structure.needs_states:
            assert isinstance(tolerance, Tolerance) and tolerance.radius
            return Tolerance(response=min(tolerance.radius, 1))
        return tolerance

    def _judged(self, result: Result, recent: Recent) -> Standing:
        criterion, certificate = self.criterion(result), result.certificate
        rows = recent.count - recent.since - (recent.held - result.rows) * recent.factor
        standing = Standing(recent.count, rows, failed=certificate.failed, goal=criterion.describe())
        if certificate.grade == "none":
            return replace(standing, obstacle=" ".join(certificate.reasons))
        needs_states = isinstance(criterion, Tolerance) and (criterion.radius or criterion.entries)
        if self.demand.structure is None and needs_states and not result.structure.needs_states:
            return replace(standing, obstacle=NO_COEFFICIENTS)
        shortfall = criterion.shortfall(result)
        if shortfall <= 1 and (obstacle := rejection(result)):
            return replace(standing, obstacle=obstacle)
        if shortfall <= 1:
            return replace(standing, shortfall=shortfall, projected=rows, grade="approximate")
        typical = min(shortfall, _typical_shortfall(result, criterion))
        if recent.first > recent.since and typical**2 * recent.held > recent.size:
            return replace(standing, shortfall=shortfall, obstacle=OUT_OF_REACH)
        return replace(standing, shortfall=shortfall, projected=rows * max(typical**2, 1 + SHORTEST_STEP))

    def _is_slow(self, recent: Recent) -> bool:
        """Whether averaging would change neither the plant's response nor the meaning of the demand."""
        structure, run = self.demand.structure, recent.run()
        if recent.modes is not None or run.missing_rows > MOST_MISSING * len(run) or not run.input_names:
            return False
        if self.demand.noise_cov is not None or not (structure is None or structure.is_rate_free):
            return False
        try:
            result = self.result(recent)
        except InputError:
            return False
        criterion, fastest = self.criterion(result), np.pi / (2 * AVERAGED * run.dt)
        if not isinstance(criterion, Tolerance) or criterion.radius or criterion.entries:
            return False
        if criterion.band and 2 * np.pi * criterion.band[1] > fastest:
            return False
        if not result.verdict.usable_for_control:  # a slow plant has yet to show itself
            return True
        if result.assessment.fed_back:  # a block's input would hold that block's noise
            return False
        system = result.linearise().system
        assert isinstance(system, LinearSystem)
        frequencies = np.geomspace(2 * np.pi / (len(run) * run.dt), np.pi / run.dt, 200)
        frequencies = np.union1d(frequencies, np.abs(np.angle(system.poles)).clip(1 / len(run)) / run.dt)
        sizes = np.abs(system.frequency_response(frequencies))
        return bool(np.all(sizes[frequencies > fastest] <= FAST_SHARE * sizes.max(axis=0)))


def _typical_shortfall(result: Result, criterion: Criterion) -> float:
    """From the quartiles of the rivals. Light rivals set the ends of an interval, and come and go from fit to fit."""
    if result.rivals is None or not isinstance(criterion, Tolerance):
        return math.inf
    middle = replace(result, rivals=replace(result.rivals, confidence=0.5))  # type: ignore[type-var]
    reach, quartile = scipy.special.ndtri([(1 + result.certificate.confidence) / 2, 0.75])
    return float(criterion.shortfall(middle) * reach / quartile)
