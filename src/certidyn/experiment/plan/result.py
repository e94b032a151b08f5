"""What `plan` returns."""

import math
from dataclasses import dataclass

from certidyn.data.notes import Note
from certidyn.estimation.results.sections import Bullets, Printed, Section, Table
from certidyn.estimation.results.text import number

MEANINGS = {
    "necessary": "no method can do with less",
    "expected": "least squares is this accurate, though it cannot show it",
    "certified": "a monitor can show it, in half of all runs",
}


@dataclass(frozen=True)
class Plan(Printed):
    """Three sample counts for meeting `goal`; each is infinite if no amount of data does, and `notes` say why.

    No locally stable method can do with fewer than `necessary`. From `expected` on, least squares is within the
    tolerance at the stated confidence. `certified` is the median time at which a monitor stops, with this `grade`.
    From a pilot fit, the counts may be off by the factors in `uncertainty`, low and high, at 90% confidence.
    For a design on a linear state model, no input of the same power can do with fewer than `best_possible`.
    """

    goal: str
    necessary: float
    expected: float
    certified: float
    grade: str
    dt: float
    time_unit: str
    notes: tuple[str, ...]
    uncertainty: tuple[float, float] | None = None
    best_possible: float | None = None

    @property
    def durations(self) -> dict[str, float]:
        """The three counts as times, in the log's unit."""
        return {name: getattr(self, name) * self.dt for name in MEANINGS}

    def sections(self) -> list[Section]:
        timed = self.dt != 1 or bool(self.time_unit)
        header = ["", "samples", *["duration"] * timed, *["likely range"] * bool(self.uncertainty), ""]
        rows = []
        for name, meaning in MEANINGS.items():
            count = getattr(self, name)
            row = [name, _count(count), *[_duration(count * self.dt, self.time_unit)] * timed]
            if self.uncertainty:
                row.append(" to ".join(_count(float(f"{count * factor:.2g}")) for factor in self.uncertainty))
            rows.append([*row, meaning + f" ({self.grade})" * (name == "certified")])
        notes = list(self.notes)
        if self.best_possible is not None:
            sentence = f"No input of this power can do with fewer than {_count(self.best_possible)} samples."
            notes.append(Note("best possible", sentence))
        return [Section("plan", "Goal", [Table(rows, header), Bullets(notes)], self.goal)]


@dataclass(frozen=True)
class Accuracy(Printed):
    """The error in `measure` that a number of `samples` buys, with the meanings of `Plan`."""

    measure: str
    samples: int
    necessary: float
    expected: float
    certified: float
    grade: str
    notes: tuple[str, ...]

    def sections(self) -> list[Section]:
        meanings = MEANINGS | {
            "necessary": "no method can do better",
            "certified": f"the {self.grade} bound, typically",
        }
        rows = [[name, number(getattr(self, name), 3), meaning] for name, meaning in meanings.items()]
        lead = f"After {self.samples:,} samples, the {self.measure}:"
        return [Section("accuracy", "", [Table(rows), Bullets(self.notes)], lead)]


def _count(count: float) -> str:
    return "never" if math.isinf(count) else f"{count:,.0f}"


def _duration(time: float, unit: str) -> str:
    if math.isinf(time):
        return ""
    for name, seconds in (("days", 86_400), ("h", 3600), ("min", 60)):
        if unit == "s" and time >= 2 * seconds:
            return f"{number(time / seconds, 3)} {name}"
    return f"{number(time, 3)} {unit}".strip()
