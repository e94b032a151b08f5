"""What a survey knows of one loop."""

from dataclasses import dataclass
from typing import NamedTuple

from certidyn.control.pid.settings import Settings
from certidyn.data.arrays import Array
from certidyn.data.notes import Note
from certidyn.estimation.results.result import Result
from certidyn.guarantees.interval import Interval

VALVE_FAULTS = ("stiction", "backlash", "dead zone", "rate limit", "saturation")
# The codes of the findings that call for attention, the most urgent first.
CONCERNS = (
    *VALVE_FAULTS,
    "oscillation",
    "aggressive",
    "sluggish",
    "offset",
    "at limit",
    "manual",
    "frozen",
    "unreadable",
)


class SetpointTest(NamedTuple):
    """Four steps of the set point by `size`: up, back, down and back. Each is held for the time `hold`."""

    size: float
    hold: float


class Sketch(NamedTuple):
    """Enough of a log to draw it. Tables have the time since the first row, the reading, the set point and the input.

    `whole` has the lowest and the highest values of some hundred parts, `detail` some rows as they are, and `shaded`
    the ends of the informative stretches.
    """

    whole: Array
    detail: Array
    shaded: Array


@dataclass(frozen=True, eq=False, repr=False)
class Loop:
    """One row of a survey. What the log cannot tell is None, and times are in its `time_unit`.

    `result` is the default fit, without the log's rows. `stretches` holds the first and last time of each one that can
    identify the plant, best first. `findings` are sentences with a `code`, and `notes` say what was left out.

    `verdict` is the fit's, where the log holds a test. If it is usable for control, `gain` is its gain, or its slope if
    the plant integrates.

    `manual` and `at_limit` are shares of the time, and `period` is that of an oscillation. `variance_ratio` is the
    variance of the routine error over the least that the dead time allows; without a usable model it is an upper bound.

    `settings` are those in use, as the log shows them, and `tuned` those of `pid`, which would take the share
    `improvement` off the error after a load step. Without a usable model, `test` is the one to run.
    """

    name: str
    findings: tuple[Note, ...]
    result: Result | None = None
    stretches: tuple[tuple[float, float], ...] = ()
    notes: tuple[str, ...] = ()
    time_unit: str = ""
    verdict: str | None = None
    gain: Interval | None = None
    manual: float | None = None
    at_limit: float | None = None
    period: float | None = None
    variance_ratio: float | None = None
    settings: Settings | None = None
    tuned: Settings | None = None
    improvement: float | None = None
    test: SetpointTest | None = None
    sketch: Sketch | None = None

    def __repr__(self) -> str:
        return f"Loop({self.name!r}: {self.headline or 'no concern'})"

    @property
    def concerns(self) -> list[str]:
        """The codes of the findings that call for attention, the most urgent first."""
        return [code for code in CONCERNS if any(finding.code == code for finding in self.findings)]

    @property
    def valve(self) -> str | None:
        """The fault that was found in the valve, if any, or "stiction or backlash" where it may be either."""
        return " or ".join(code for code in self.concerns if code in VALVE_FAULTS) or None

    @property
    def headline(self) -> str:
        """The concerns in a few words."""
        return ", ".join(filter(None, [self.valve, *(code for code in self.concerns if code not in VALVE_FAULTS)]))

    @property
    def has_model(self) -> bool:
        """Whether the log holds a test, and its fit is usable for control."""
        return self.gain is not None
