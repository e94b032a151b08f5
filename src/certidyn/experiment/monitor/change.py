"""Notice that the plant has changed under a monitor, so that it does not fit the mean of two plants."""

from contextlib import suppress
from dataclasses import dataclass

from certidyn.data.errors import InputError
from certidyn.data.notes import Note, with_code
from certidyn.estimation.results.assessment import Source
from certidyn.estimation.results.result import Result
from certidyn.experiment.monitor.demand import Demand, separate_runs
from certidyn.experiment.monitor.recent import Recent
from certidyn.experiment.monitor.tolerance import Tolerance
from certidyn.selection.check.check import TOLERANCE, check
from certidyn.selection.check.findings import CHANGES
from certidyn.selection.check.onset import suspected_onset

MARGIN = 0.03  # of the rows, by which the onset of a change may be placed too early


@dataclass(frozen=True)
class PlantChange:
    """The samples from `since` on are of another plant than the earlier ones, in the way that `finding` says."""

    since: int
    finding: str

    @property
    def note(self) -> Note:
        return Note("plant changed", f"The plant changed, so only samples from {self.since} on count. {self.finding}")


def find_change(demand: Demand, result: Result, recent: Recent, *, has_older_rows: bool = False) -> PlantChange | None:
    """The change among the rows that a monitor holds, if there is one.

    A score test on `result` suggests where it is, and `check` must then find that a fit of the earlier rows does not
    hold on the later ones. A result that `has_older_rows` than those held may itself serve as that fit.
    """
    if result.uncertainty is None or not isinstance(result.source, Source):
        return None
    shares = demand.tolerance.shares.values() if isinstance(demand.tolerance, Tolerance) else ()
    run, onset = recent.run(), suspected_onset(result, list(result.source.runs))
    if onset is None and not has_older_rows:
        return None
    with suppress(InputError):  # one side is too short to tell
        split = 0 if onset is None else round(onset / run.dt)
        earlier = demand.fit(run[:split]) if split else result
        outcome = check(earlier, separate_runs(run[split:]), tolerance=min(shares, default=TOLERANCE))
        if not outcome.holds and outcome.changes:
            split += min(int(MARGIN * len(run)), (len(run) - split) // 4)
            return PlantChange(recent.first + split * recent.factor, with_code(outcome.findings, *CHANGES)[0])
    return None
