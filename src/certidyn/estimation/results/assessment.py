"""What the data says of a fitted system: scores, the operating range and symptoms."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from certidyn.data.arrays import Array, column_range, has_missing
from certidyn.data.errors import InputError
from certidyn.data.frequency_data import FrequencyData
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.faults.diagnosis import symptoms_in
from certidyn.estimation.feedback import fed_back_inputs, feedback_in
from certidyn.estimation.results.boundedness import stays_bounded
from certidyn.estimation.results.line_summary import LineSummary
from certidyn.estimation.results.remainder import Remainder, remainder_of
from certidyn.estimation.results.scores import FREE_RUN, Score, score
from certidyn.estimation.results.step_band import StepBand
from certidyn.estimation.spectra import BANDS, CrossCheck, cross_check, input_spectrum
from certidyn.estimation.symptoms import Symptom, has_mode_memory, swing_samples
from certidyn.systems.actuator import Actuator, behind
from certidyn.systems.linear_system import LinearSystem
from certidyn.systems.system import System

TRAINING, HELD_OUT, VALIDATION = "training", "held out", "validation"
MOST_STEPS = 100
HELD_OUT_SHARE = 0.25
MOST_LEAD = 10_000  # rows that a model runs through before the held-out ones
HORIZONS = (1, 10, FREE_RUN)


@dataclass(frozen=True)
class Assessment:
    """`ranges` gives the lowest and highest value of each channel, and `longest` the rows of the longest run.

    `fed_back` names the inputs that are under feedback, and `swing_samples` is how slowly the measurements move.
    `cross_check` compares a linear model with the data's own frequency response. `mode_memory` says that observed
    modes do not follow a Markov chain. `means` are those of the measured channels and then the inputs.

    `symptoms` are likely causes of a bad fit that the log itself shows. `changes` says how a validation log
    contradicts the model, and `largest_change` by what share of the response. `step_band` is what a test of random
    steps proves, and `leaves_band` says that the model's response lies outside it.
    `bounded` is false if a nonlinear model runs away on rearranged inputs.
    `spectrum` is that of the inputs, as `input_spectrum` gives it, and `steps` is as `steps_of` gives them.
    `remainder` is what the model leaves of the log at each frequency, for which controllers allow.
    `remedies` are findings on what a richer model gained when the fit tried it.
    `stretches` are the first and last times of those that were fitted, best first, if the rest was left out.
    `lines` is what periods or a measured response show at each frequency.
    """

    scores: tuple[Score, ...]
    ranges: dict[str, tuple[float, float]]
    longest: int
    fed_back: tuple[str, ...]
    swing_samples: int
    cross_check: CrossCheck | None = None
    mode_memory: bool = False
    means: tuple[float, ...] | None = None
    symptoms: tuple[Symptom, ...] = ()
    changes: tuple[str, ...] = ()
    largest_change: float = 0.0
    step_band: StepBand | None = None
    leaves_band: bool = False
    bounded: bool = True
    spectrum: Array | None = None
    steps: Array | None = None
    remainder: Remainder | None = None
    remedies: tuple[str, ...] = ()
    stretches: Array | None = None
    lines: LineSummary | None = None

    @classmethod
    def of_response(cls, data: FrequencyData, errors: Array) -> "Assessment":
        """The one score is that of a free run on an input that has the same power on every line."""
        error, size = (np.sqrt(np.mean(np.abs(one) ** 2, axis=(0, 2))) for one in (errors, data.response))
        kept = np.unique(np.linspace(0, len(data) - 1, BANDS).astype(int))
        peak = np.abs(data.response).max(axis=(1, 2)).argmax()
        spectrum = np.ones((len(kept) + 1, 1 + len(data.input_names)))
        spectrum[:, 0] = 2 * np.pi * data.frequencies[np.sort([*kept, peak])]
        return cls(
            (Score(TRAINING, FREE_RUN, error, size, size),),
            dict.fromkeys(data.names + data.input_names, (-np.inf, np.inf)),
            round(2 * np.pi / (data.frequencies[0] * data.channels.dt)),
            (),
            0,
            means=(0.0,) * (len(data.names) + len(data.input_names)),
            spectrum=spectrum,
            lines=LineSummary.of_response(data, errors),
        )

    @property
    def has_rows(self) -> bool:
        """False for a fit to a measured response, whose operating range is not known."""
        return not all(np.isinf(low) for low, _ in self.ranges.values())

    def find(self, data: str, horizon: int) -> Score | None:
        return next((score for score in self.scores if (score.data, score.horizon) == (data, horizon)), None)


@dataclass(frozen=True)
class Source:
    """The runs behind a fit, kept so that it is assessed only when asked. `refit` fits the same model to other runs.

    `symptoms` are the causes that the fit weighed as its rivals, if it did. `transfer_function` is the best one that it
    tried, under which those causes show most sharply. If the `runs` are only some `stretches`, `log` is the whole.
    """

    runs: tuple[Trajectory, ...]
    refit: Callable[[Sequence[Trajectory]], System] | None
    validation: tuple[Trajectory, ...] = ()
    changes: tuple[str, ...] = ()
    largest_change: float = 0.0
    step_band: StepBand | None = None
    symptoms: tuple[Symptom, ...] | None = None
    remedies: tuple[str, ...] = ()
    transfer_function: LinearSystem | None = None
    log: tuple[Trajectory, ...] = ()
    stretches: Array | None = None
    lines: LineSummary | None = None

    def assess(self, system: System, actuator: Actuator | None = None) -> Assessment:
        if actuator is not None:
            runs, validation = (tuple(behind(actuator, own)) for own in (self.runs, self.validation))
            feedback_in(runs, logged=self.runs)
            plant = replace(self, runs=runs, validation=validation).assess(system)
            return replace(plant, ranges=ranges_of(self.runs), means=self.means)
        scores = [score(system, self.runs, TRAINING, horizon) for horizon in HORIZONS]
        if self.validation:
            scores += [score(system, self.validation, VALIDATION, horizon) for horizon in HORIZONS]
        elif scores[0] is not None:
            with suppress(InputError):  # too few rows remain to fit
                scores += self._held_out(scores[0].spread)
        fed_back, check = fed_back_inputs(self.runs), None
        symptoms = symptoms_in(system, self.runs, self.symptoms)
        if self.runs[0].setpoints is not None:
            fed_back = fed_back or self.runs[0].input_names
        # Under feedback, spectra that are based on the inputs show the controller.
        is_checkable = self.runs[0].setpoints is not None or not (fed_back or system.are_states)
        if is_checkable and isinstance(system, LinearSystem):
            check = cross_check(system, self.runs)
        return Assessment(
            tuple(filter(None, scores)),
            ranges_of(self.runs),
            max(map(len, self.runs)),
            fed_back,
            swing_samples(self.runs),
            check,
            has_mode_memory(self.runs),
            self.means,
            symptoms,
            self.changes,
            self.largest_change,
            self.step_band,
            bool(self.step_band and isinstance(system, LinearSystem) and self.step_band.misses(system).any()),
            stays_bounded(system, self.runs),
            input_spectrum(self.runs) if self.runs[0].input_names and isinstance(system, LinearSystem) else None,
            None if fed_back else steps_of(self.runs),
            remainder=remainder_of(system, self.runs),
            remedies=self.remedies,
            stretches=self.stretches,
            lines=self.lines,
        )

    def _held_out(self, spread: Array) -> list[Score]:
        """The scores on the last rows of a model that is fitted to the others, and runs on from them.

        A start from the held-out rows alone would miss what a slow plant still holds of earlier inputs. The errors
        count against at least the whole log's `spread`, since a quiet stretch shows no failure.
        """
        early, late = split(self.runs, 1 - HELD_OUT_SHARE)
        if self.refit is None or not early or not late:
            return []
        refitted, divided = self.refit(early), self.runs[-len(late)]
        lead = min(len(divided) - len(late[0]), MOST_LEAD)
        late[0] = divided[len(divided) - len(late[0]) - lead :]
        scores = (score(refitted, late, HELD_OUT, horizon, lead=lead) for horizon in HORIZONS)
        return [replace(one, spread=np.maximum(one.spread, spread)) for one in scores if one is not None]

    @property
    def means(self) -> tuple[float, ...]:
        """From about a million evenly spaced values at most."""
        every = 1 + sum(run.measured.size for run in self.runs) // 1_000_000
        rows = [np.hstack([run.measured[::every], run.drive[::every]]) for run in self.runs]
        return tuple(np.ma.masked_invalid(np.vstack(rows)).mean(axis=0).filled(0).tolist())


def ranges_of(runs: Sequence[Trajectory]) -> dict[str, tuple[float, float]]:
    """The lowest and highest value of each channel."""
    low, high = column_range(
        np.vstack([np.hstack([column_range(run.measured), column_range(run.drive)]) for run in runs])
    )
    names = runs[0].names + runs[0].input_names
    return {name: (float(first), float(last)) for name, first, last in zip(names, low, high, strict=True)}


def steps_of(runs: Sequence[Trajectory]) -> Array | None:
    """For a test of a few steps: how many rows each lasts, and then its inputs. Plans and designs play them again."""
    tables = []
    for run in runs:
        head = run.drive[: 100 * MOST_STEPS]
        if not head.size or np.count_nonzero(np.diff(head, axis=0).any(axis=1)) > MOST_STEPS:
            return None
        inputs = run.drive[~has_missing(run.drive)]
        starts = np.flatnonzero(np.diff(inputs, axis=0, prepend=np.inf).any(axis=1))
        tables.append(np.column_stack([np.diff(starts, append=len(inputs)), inputs[starts]]))
    return np.vstack(tables) if 0 < sum(map(len, tables)) <= MOST_STEPS else None


def split(runs: Sequence[Trajectory], share: float) -> tuple[list[Trajectory], list[Trajectory]]:
    """The first `share` of all rows, and the rest."""
    early, late, remaining = [], [], int(share * sum(map(len, runs)))
    for run in runs:
        if remaining > 0:
            early.append(run if len(run) <= remaining else run[:remaining])
        if remaining < len(run):
            late.append(run if remaining <= 0 else run[remaining:])
        remaining -= len(run)
    return early, late
