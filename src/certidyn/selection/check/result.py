"""What `check` returns."""

from dataclasses import dataclass

from certidyn.estimation.results.scores import Score
from certidyn.estimation.results.sections import Bullets, Printed, Section
from certidyn.estimation.results.summary import score_sections


@dataclass(frozen=True)
class Change:
    """A change of the `kind` "gain", "lag", "dead time", "response", "noise" or "parameter", with its 95% interval.

    That of a dead time is in the log's time unit, and that of a grey box's `parameter` in its own. The others are
    shares, so 0.25 is a rise by a quarter. `output` and `input` are empty for a change that belongs to no one of them.
    `share` gives every kind on one scale: about how far it moves the response.
    """

    kind: str
    output: str
    input: str
    value: float
    low: float
    high: float
    share: float
    parameter: str = ""


@dataclass(frozen=True, eq=False)
class CheckResult(Printed):
    """Whether a model `holds` on the `rows` of another log. `findings` say what has changed, and what to do.

    `changes` gives those changes as numbers, and `scores` the model's errors on this log.
    """

    holds: bool
    summary: str
    findings: tuple[str, ...]
    changes: tuple[Change, ...]
    scores: tuple[Score, ...]
    rows: int

    def __repr__(self) -> str:
        return f"CheckResult(holds={self.holds}, {len(self.findings)} findings)"

    def sections(self) -> list[Section]:
        return [Section("check", "Check", [Bullets(self.findings)], self.summary), *score_sections(self.scores)]
