"""The test, and the band that its log gives. docs/random-steps.md has the proof."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from certidyn.data.arrays import Array, Frozen, Seed, as_confidence, as_count, as_floats
from certidyn.data.errors import InputError
from certidyn.data.notes import Note
from certidyn.data.trajectory import Trajectory, as_runs
from certidyn.estimation.results.sections import Bullets, Printed, Section, Table
from certidyn.estimation.results.step_band import StepBand
from certidyn.estimation.results.text import span
from certidyn.experiment.random_steps.following import joined, located
from certidyn.experiment.random_steps.prediction import responses
from certidyn.guarantees.proofs.signs import median_bounds, ranks
from certidyn.systems.simulation import MOST_VALUES

FEWEST_BLOCKS, MOST_BLOCKS = 6, 2000
MOST_WINDOWS = 10
LAST_SHARE = 0.4  # of delta, for the last window, which comes closest to the gain
ASSUMED = Note(
    "assumed",
    "Assumed: the plant is linear and does not change, and nothing else that acts on it depends on the test's signs. "
    "The band ends with the block, so it bounds the gain only if the plant has settled by then.",
)


@dataclass(frozen=True, eq=False, repr=False)
class RandomSteps(Frozen, Printed):
    """Each input holds its low or its high limit for `hold` samples, as the `signs`, (blocks, inputs), say."""

    signs: Array
    hold: int
    limits: Array

    def __repr__(self) -> str:
        return f"RandomSteps({len(self.signs)} blocks of {self.hold} samples)"

    def signal(self, steps: int | None = None) -> Array:
        """The inputs to apply, (steps, inputs); by default the whole test. After it, they rest at mid-range."""
        whole = np.repeat(np.where(self.signs > 0, self.limits[:, 1], self.limits[:, 0]), self.hold, axis=0)
        steps = len(whole) if steps is None else as_count(steps, "steps", 1)
        return np.vstack([whole[:steps], np.tile(self.limits.mean(axis=1), (max(steps - len(whole), 0), 1))])

    def step_response(self, run: Trajectory | Iterable[Trajectory], *, confidence: float = 0.95) -> StepBand:
        """The proven band for the response to a unit step, from a log of the test or of its first blocks.

        The log may begin before the test. You may look after every block, and stop when the band is narrow enough.
        """
        log, confidence = joined(as_runs(run)), as_confidence(confidence)
        inputs, outputs = self.signs.shape[1], len(log.names)
        if len(log.channels.manipulated) != inputs:
            raise InputError(
                f"The test moves {inputs} input(s), and the log has {log.channels.manipulated}. Name those that "
                "it moved, and give any others as disturbances."
            )
        windows, deltas = _windows(self.hold, len(self.signs), (1 - confidence) / (inputs * outputs))
        start, blocks, objection = located(log, self.signs, self.hold, self.limits)
        if objection is None and not ranks(len(self.signs), deltas[-1])[blocks]:
            objection = Note("too few blocks", f"{blocks} whole blocks are too few for a band. Record more of them.")
        if objection is not None:
            unknown = np.zeros((len(windows), outputs, inputs))
            ends = unknown + np.nan, unknown - np.inf, unknown + np.inf
            return StepBand(*ends, windows, "none", confidence, blocks, log.channels, (objection,))
        swings = np.ptp(self.limits, axis=1) / 2
        values = responses(log.measured, start, self.signs[:blocks], self.hold, windows) / swings
        bounds = [
            median_bounds(values[:, at], ranks(len(self.signs), delta)[blocks]) for at, delta in enumerate(deltas)
        ]
        low, high = np.swapaxes(bounds, 0, 1)
        value = np.ma.median(np.ma.masked_invalid(values), axis=0).filled(np.nan)
        return StepBand(value, low, high, windows, "proven", confidence, blocks, log.channels, (ASSUMED,))

    def sections(self) -> list[Section]:
        lead = f"{len(self.signs)} blocks of {self.hold} samples, {len(self.signs) * self.hold} samples in all."
        rows = [
            [span(*ends), "".join("+" if sign > 0 else "-" for sign in signs[:60]) + "..." * (len(signs) > 60)]
            for ends, signs in zip(self.limits, self.signs.T, strict=True)
        ]
        advice = Note(
            "advice",
            "Play it in open loop, and log from a little before it starts. Keep this test: the proof needs its signs.",
        )
        return [Section("random steps", "Random steps", [Table(rows, ["levels", "signs"]), Bullets([advice])], lead)]


def random_steps(
    blocks: int = 24, *, hold: int, limits: ArrayLike = (-1, 1), inputs: int = 1, rng: Seed = None
) -> RandomSteps:
    """A test whose step response is proven for any linear plant, whatever the noise, drift and outliers.

    Each of the `blocks` holds a limit, chosen by a fair coin, for `hold` samples: as long as the plant takes to settle,
    if you want its gain. `limits` is one (low, high) pair for all inputs, or a pair each. Use the signs as they fall.
    """
    blocks, hold, ends = (
        as_count(blocks, "blocks", FEWEST_BLOCKS),
        as_count(hold, "hold", 1),
        as_floats(limits, "limits"),
    )
    inputs = len(ends) if inputs == 1 and ends.ndim == 2 else as_count(inputs, "inputs", 1)
    if ends.shape not in ((2,), (inputs, 2)) or not np.isfinite(ends).all() or (np.diff(ends) <= 0).any():
        raise InputError(f"limits is {ends.tolist()}; it needs finite (low, high) levels, once or for each input.")
    if blocks > MOST_BLOCKS or blocks * hold * inputs > MOST_VALUES:
        raise InputError(
            f"Got {blocks} blocks of {hold} samples; the limits are {MOST_BLOCKS} blocks and {MOST_VALUES:.0e} values."
        )
    signs = np.random.default_rng(rng).choice([-1, 1], (blocks, inputs))
    return RandomSteps(signs, hold, np.broadcast_to(ends, (inputs, 2)).copy())


def _windows(hold: int, blocks: int, delta: float) -> tuple[Array, list[float]]:
    """The first and last sample of each window, and its share of `delta`.

    The last third of a block is one window, and the others shorten towards the step, where the response moves most.
    There are no more of them than this many blocks can bound.
    """
    count = min(MOST_WINDOWS, 1 + math.floor((1 - LAST_SHARE) * delta * 2.0 ** min(blocks - 1, 50)))
    edges = np.unique(np.round(2 * hold / 3 * np.linspace(0, 1, count) ** 1.5)) if count > 1 else [2 * hold // 3]
    edges = np.unique(np.append(edges, hold)).astype(int)
    others = len(edges) - 2
    deltas = [(1 - LAST_SHARE) * delta / others] * others + [LAST_SHARE * delta] if others else [delta]
    return np.column_stack([edges[:-1], edges[1:] - 1]), deltas
