"""What `design_input` returns."""

from dataclasses import dataclass

import numpy as np

from certidyn.data.arrays import Array, Frozen, as_count
from certidyn.data.errors import InputError
from certidyn.data.notes import Note
from certidyn.data.trajectory import Channels
from certidyn.estimation.results.sections import Printed, Section, Table, listed
from certidyn.estimation.results.text import number, span
from certidyn.systems.linear_system import LinearSystem
from certidyn.systems.simulation import MOST_VALUES

MEANS = {"E": "smallest eigenvalue", "A": "harmonic mean of the eigenvalues", "D": "geometric mean of the eigenvalues"}


@dataclass(frozen=True, eq=False, repr=False)
class Design(Frozen, Printed):
    """A periodic input. `waveform` is one period, (samples, inputs), which moves about the constant `level`.

    With a `feedback` gain K, the plant's input is the signal less K times the measurement.

    `information` is the `criterion` of the regressors' second moments per sample in steady state, noise included,
    and not divided by the noise variance. For a known system under a power budget alone it is that of the best spectrum
    on the grid, and otherwise it is `achieved`: that of the waveform itself. No input on the grid within the limits
    has more than 1 + `gap` times as much; from a fit, that holds for the geometric mean over plausible systems.

    `speedup` says how many times longer "white noise" and a "PRBS" must run under the same limits. `steps` is the
    length of the experiment, if a duration was given.

    A design for a tolerance has the `criterion` "tolerance". It meets its `goal` after about so many `samples`, which
    are also its `steps` unless a duration was given. Its `speedup` holds a "step test" and the "pilot's input" too, its
    `information` is one over the samples, and its `gap` is infinite, since no bound is worked out. With a `controller`,
    the signal is the set point.
    """

    waveform: Array
    level: Array
    feedback: Array | None
    criterion: str
    information: float
    achieved: float
    gap: float
    speedup: dict[str, float]
    channels: Channels
    steps: int | None
    notes: tuple[str, ...]
    goal: str = ""
    samples: int | None = None
    controller: LinearSystem | None = None

    @property
    def period(self) -> int:
        """In samples."""
        return len(self.waveform)

    @property
    def power(self) -> float:
        """The mean of |signal - level|^2 over a period."""
        return float(np.sum((self.waveform - self.level) ** 2) / self.period)

    @property
    def crest_factor(self) -> Array:
        """Each input's peak over its root mean square, about the level; 1 for an input that rests."""
        moves = self.waveform - self.level
        size = np.sqrt(np.mean(moves**2, axis=0))
        return np.divide(np.abs(moves).max(axis=0), size, out=np.ones(len(size)), where=size > 0)

    def signal(self, steps: int | None = None) -> Array:
        """The first `steps` samples, (steps, inputs); by default the duration, or else one period."""
        steps = (self.steps or self.period) if steps is None else as_count(steps, "steps", 1)
        if steps * len(self.level) > MOST_VALUES:
            raise InputError(f"{steps} steps exceed {MOST_VALUES:.0e} values. Repeat one period instead.")
        return np.resize(self.waveform, (steps, len(self.level)))

    def __repr__(self) -> str:
        if self.criterion not in MEANS:
            return f"Design(period {self.period}, {self.goal or 'no goal'}, samples={self.samples})"
        return f"Design(period {self.period}, information={self.information:.4g}, gap={self.gap:.2g})"

    def sections(self) -> list[Section]:
        ends = self.waveform.min(axis=0), self.waveform.max(axis=0)
        rows = [
            [name, span(low, high), number(level), number(crest, 3)]
            for name, low, high, level, crest in zip(
                self.channels.inputs, *ends, self.level, self.crest_factor, strict=True
            )
        ]
        facts = [["period", self._timed(self.period)]]
        if self.steps:
            facts.append(["duration", self._timed(self.steps)])
        facts.append(["power", number(self.power)])
        if self.criterion in MEANS:
            facts += [
                ["information", f"{number(self.information)} per sample ({MEANS[self.criterion]})"],
                ["as played", number(self.achieved)],
                ["gap", f"no input on these frequencies gives over {self.gap:.1%} more"],
            ]
        notes = list(self.notes)
        if self.feedback is not None:
            notes.append(Note("feedback", "Apply u = signal - K y, with K the feedback gain."))
        return [
            *self._comparison(),
            Section("signal", "", [Table(facts)]),
            Section("inputs", "", [Table(rows, ["input", "range", "level", "crest factor"])]),
            *listed("notes", "Notes", notes),
        ]

    def _comparison(self) -> list[Section]:
        if self.samples is not None:
            times = {"this design": 1.0} | dict(sorted(self.speedup.items(), key=lambda pair: pair[1]))
            rows = [
                [name, self._timed(round(ratio * self.samples)), number(ratio, 3)]
                if ratio < 1e6
                else [name, "never", ""]
                for name, ratio in times.items()
            ]
            return [
                Section("speedup", "Goal", [Table(rows, ["signal", "time to the goal", "times as long"])], self.goal)
            ]
        if not self.speedup:
            return []
        ratios = " and ".join(
            f"{number(max(ratio, 1 / ratio), 3)} times {'shorter' if ratio >= 1 else 'longer'} than with {name}"
            for name, ratio in zip(("white noise", "a PRBS"), self.speedup.values(), strict=True)
        )
        return [Section("speedup", "", lead=f"Under the same limits, the experiment is {ratios}.")]

    def _timed(self, samples: int) -> str:
        return f"{samples} samples, or {number(samples * self.channels.dt)} {self.channels.time_unit}".rstrip()
