"""The test, and the band that its log gives. docs/proofs/random-steps.md has the proof."""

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
from certidyn.experiment.random_steps.following import joined, located, logged_blocks, played_swings
from certidyn.experiment.random_steps.prediction import responses, window_means
from certidyn.experiment.random_steps.sensor import reading_errors
from certidyn.guarantees.proofs.signs import median_bounds, ranks
from certidyn.systems.simulation import MOST_VALUES

FEWEST_BLOCKS, MOST_BLOCKS = 6, 2000
MOST_WINDOWS = 10
LAST_SHARE = 0.4  # of delta, for the last window, which comes closest to the gain
ASSUMED = Note(
    "assumed",
    "Assumed: the plant is linear and does not change, and nothing else that acts on it depends on the test's signs. "
    "The readings are raw ones. The band allows for the sensor's step and range, and for the levels that were logged. "
    "It ends with the block, so it bounds the gain only if the plant has settled by then.",
)
GAPS = Note("gaps", "Too many blocks lack a reading near their end, or their input. Log every row of the test.")
CLIPPED = Note(
    "clipped",
    "Too many blocks end at the highest or the lowest reading, where the sensor may have clipped. Make smaller steps. "
    "If the sensor is only coarse, give the test its sensor_range (--sensor-range).",
)


@dataclass(frozen=True, eq=False, repr=False)
class RandomSteps(Frozen, Printed):
    """Each input holds its low or its high limit for `hold` samples, as the `signs`, (blocks, inputs), say.

    `sensor_range` holds the lowest and the highest reading that the sensors can give, if those are known.
    """

    signs: Array
    hold: int
    limits: Array
    sensor_range: Array | None = None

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
        if self.sensor_range is not None and np.shape(self.sensor_range) not in ((2,), (1, 2), (outputs, 2)):
            raise InputError(f"The log has {outputs} output(s). Give one sensor_range for all, or one for each.")
        windows, deltas = _windows(self.hold, len(self.signs), (1 - confidence) / (inputs * outputs))
        start, blocks, objection = located(log, self.signs, self.hold, self.limits)
        if objection is None and not ranks(len(self.signs), deltas[-1])[blocks]:
            objection = Note("too few blocks", f"{blocks} whole blocks are too few for a band. Record more of them.")
        if objection is None:
            orders = [ranks(len(self.signs), delta)[blocks] for delta in deltas]
            band = self._band(log, start, blocks, windows, orders)
            if not isinstance(band, Note):
                return StepBand(*band, windows, "proven", confidence, blocks, log.channels, (ASSUMED,))
            objection = band
        unknown = np.zeros((len(windows), outputs, inputs))
        ends = unknown + np.nan, unknown - np.inf, unknown + np.inf
        return StepBand(*ends, windows, "none", confidence, blocks, log.channels, (objection,))

    def _band(
        self, log: Trajectory, start: int, blocks: int, windows: Array, orders: list[int]
    ) -> tuple[Array, Array, Array] | Note:
        """The response and its bounds, from the order statistics of these ranks; or why there are none."""
        signs, rows = self.signs[:blocks], slice(start, start + blocks * self.hold)
        played = log.drive[rows, : signs.shape[1]].reshape(blocks, self.hold, -1)
        is_logged = logged_blocks(played)
        values = responses(log.measured, start, signs, self.hold, windows)
        values[~is_logged] = np.nan
        if not np.isfinite(median_bounds(values[:, -1], values[:, -1], orders[-1])).all(axis=(0, 2)).any():
            return GAPS
        swings = played_swings(played[is_logged], signs[is_logged])
        if not (swings > 0).all():
            return Note("too few blocks", "An input has not yet been logged at both its levels. Record more blocks.")
        errors = reading_errors(log.measured, self.sensor_range)
        below, above = (window_means(error[rows], self.hold, windows)[..., None] for error in errors)
        is_high = signs[:, None, None] > 0
        least, most = values - np.where(is_high, below, above), values + np.where(is_high, above, below)
        bounds = [median_bounds(least[:, at], most[:, at], rank) for at, rank in enumerate(orders)]
        low, high = np.swapaxes(bounds, 0, 1)
        if not np.isfinite(high[-1] - low[-1]).any():
            return CLIPPED
        value = np.ma.median(np.ma.masked_invalid(values), axis=0).filled(np.nan) / swings.mean(axis=0)
        return value, np.minimum(low / swings[0], low / swings[1]), np.maximum(high / swings[0], high / swings[1])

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
    blocks: int = 24,
    *,
    hold: int,
    limits: ArrayLike = (-1, 1),
    inputs: int = 1,
    sensor_range: ArrayLike | None = None,
    rng: Seed = None,
) -> RandomSteps:
    """A test whose step response is proven for any linear plant, whatever the noise, drift and outliers.

    Each of the `blocks` holds a limit, chosen by a fair coin, for `hold` samples: as long as the plant takes to settle,
    if you want its gain. `limits` is one (low, high) pair for all inputs, or a pair each. Use the signs as they fall.

    `sensor_range` is the (low, high) at which the sensors clip, once or for each output. Without it, an extreme
    reading that occurs more than once counts as clipped.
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
    rails = None if sensor_range is None else as_floats(sensor_range, "sensor_range")
    if rails is not None and (rails.ndim not in (1, 2) or rails.shape[-1] != 2 or not (np.diff(rails) > 0).all()):
        raise InputError(f"sensor_range is {rails.tolist()}; it needs (low, high), once or for each output.")
    signs = np.random.default_rng(rng).choice([-1, 1], (blocks, inputs))
    return RandomSteps(signs, hold, np.broadcast_to(ends, (inputs, 2)).copy(), rails)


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
