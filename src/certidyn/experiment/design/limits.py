"""What a rig allows of an input."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from certidyn.data.arrays import Array, as_floats, as_positive, as_vector
from certidyn.data.errors import InputError

NOISE_MARGIN = 4.0  # standard deviations of noise that are kept between a signal and its limit


@dataclass(frozen=True, eq=False)
class Limits:
    """Checked limits, in samples and cycles per sample. Ranges are (channels, 2), and an absent limit is infinite."""

    power: float
    inputs: Array
    operating_point: Array | None
    outputs: Array
    steps: int | None
    hold: int
    band: tuple[float, float] | None
    rate: Array

    @classmethod
    def of(
        cls,
        inputs: int,
        outputs: int,
        dt: float,
        *,
        power: float | None = None,
        limits: ArrayLike | None = None,
        operating_point: ArrayLike | None = None,
        output_limits: ArrayLike | None = None,
        duration: float | None = None,
        hold: float | None = None,
        band: ArrayLike | None = None,
        rate: ArrayLike | None = None,
    ) -> "Limits":
        if power is None and limits is None:
            raise InputError("Nothing limits the input. Give its power, or each actuator's limits, such as (0, 100).")
        ranges = as_ranges(limits, "limits", inputs)
        if limits is not None and not np.isfinite(ranges).all():
            raise InputError(f"limits must be finite at both ends; got {ranges.tolist()}.")
        point = None if limits is None else ranges.mean(axis=1)
        if operating_point is not None:
            point = as_vector(operating_point, "operating_point", inputs)
            if not (room(ranges, point) > 0).all():
                raise InputError(
                    f"The operating point {point.tolist()} must lie strictly inside the limits {ranges.tolist()}, "
                    "so that the input can move both ways."
                )
        held = 1 if hold is None else max(math.ceil(as_positive(hold, "hold") / dt - 1e-6), 1)
        steps = None if duration is None else int(as_positive(duration, "duration") / dt + 1e-6)
        if steps is not None and steps < 4 * held:
            raise InputError(
                f"The duration {duration:g} is under four holds of {held * dt:g}. Give a longer one, in the "
                "model's unit of time."
            )
        rates = np.full(inputs, np.inf) if rate is None else as_vector(rate, "rate", inputs)
        if not (rates > 0).all():
            raise InputError(f"rate is the largest move in one step, and must be positive; got {rates.tolist()}.")
        return cls(
            math.inf if power is None else as_positive(power, "power"),
            ranges,
            point,
            as_ranges(output_limits, "output_limits", outputs),
            steps,
            held,
            None if band is None else as_band(band, dt, held),
            rates,
        )

    @property
    def swing(self) -> Array:
        """How far each input may move from the operating point."""
        return room(self.inputs, 0.0 if self.operating_point is None else self.operating_point)

    @property
    def amplitude(self) -> Array:
        """The largest amplitude of a binary signal that shares the power equally among the inputs."""
        return np.minimum(self.swing, math.sqrt(self.power / len(self.inputs)))

    @property
    def bound_samples(self) -> bool:
        """Whether any limit applies sample by sample."""
        return any(np.isfinite(limit).any() for limit in (self.inputs, self.outputs, self.rate))

    def excess(self, values: Array) -> float:
        """The factor by which a period of held values, repeated from rest, must shrink for its size, power and rate."""
        steps = np.diff(np.vstack([0 * values[0], values, values[0]]), axis=0)
        power = np.max(np.cumsum(np.sum(values**2, axis=1)) / np.arange(1, len(values) + 1)) / self.power
        return float(max(np.abs(values / self.swing).max(), np.abs(steps / self.rate).max(), math.sqrt(power)))

    def slewed(self, values: Array) -> Array:
        """A period of held values with ramps in place of the jumps that are too quick. They would leave a band."""
        if self.band is not None or np.isinf(self.rate).all():
            return values
        following = np.roll(values, -1, axis=0)
        crosses = (values * following < 0) & (np.abs(following - values) > self.rate)
        crosses[-1] = True  # so the period ends at rest, where it begins
        ramp = np.arange(1, len(values) + 1)[:, None] * self.rate
        sizes = np.minimum(np.where(crosses, 0, np.abs(values)), ramp)
        sizes = np.minimum.accumulate(sizes - ramp) + ramp
        sizes = np.minimum.accumulate((sizes + ramp)[::-1])[::-1] - ramp
        return np.asarray(np.sign(values) * np.clip(sizes, 0, np.abs(values)))


def thrifty_start(values: Array) -> int:
    """The row of a period from which no opening stretch has more than the mean power."""
    energy = np.sum(values**2, axis=1)
    ahead = np.cumsum(energy - energy.mean())
    return int(ahead.argmax()) + 1 if ahead.max() > 1e-9 * energy.sum() else 0


def rooms_about(rest: Array, ranges: Array, noise: Array, names: Sequence[str]) -> Array:
    """How far a test may move some channels from their `rest`, given the deviations of their `noise`."""
    margin = NOISE_MARGIN * noise
    rooms = room(ranges, rest) - margin
    if (rooms <= 0).any():
        index = int(np.argmin(rooms))
        raise InputError(
            f"At the operating point, {names[index]!r} rests at {rest[index]:.4g} and its noise reaches "
            f"{margin[index]:.3g} either way, which leaves no room within {ranges[index].tolist()}. Move the "
            "operating point or widen the limits."
        )
    return rooms


def room(ranges: Array, centre: Array | float) -> Array:
    """The distance from `centre` to the nearer end of each range; negative outside it."""
    return np.minimum(centre - ranges[:, 0], ranges[:, 1] - centre)


def as_ranges(value: ArrayLike | None, name: str, channels: int) -> Array:
    """One (low, high) pair per channel, from one pair for all or a pair each. An end that is None or NaN is open."""
    ranges = as_floats((None, None) if value is None else value, name)  # type: ignore[arg-type]
    if ranges.shape not in ((2,), (1, 2), (channels, 2)):
        raise InputError(f"{name} has shape {ranges.shape}; give one (low, high) pair, or {channels}: one per channel.")
    ranges = np.broadcast_to(np.where(np.isnan(ranges), [-np.inf, np.inf], ranges), (channels, 2))
    if not (ranges[:, 0] < ranges[:, 1]).all():
        raise InputError(f"In {name}, each low must be below its high; got the pairs {ranges.tolist()}.")
    return ranges


def as_band(band: ArrayLike, dt: float, hold: int = 1) -> tuple[float, float]:
    """A band in cycles per unit of time, as cycles per sample."""
    low, high = as_ranges(band, "band", 1)[0]
    if max(low, 0) * dt * hold >= 0.5 or high <= 0:
        raise InputError(
            f"The band {low:g} to {high:g} lies outside 0 to {0.5 / dt / hold:g}, the frequencies that a signal "
            f"which changes every {dt * hold:g} can hold. Give it in cycles per unit of time (Hz for seconds)."
        )
    return max(low, 0.0) * dt, min(high * dt, 0.5)


def lines_within(band: tuple[float, float] | None, count: int, hold: int = 1) -> Array:
    """The harmonics of a period of `count` held values that lie in a band."""
    lines, (low, high) = np.arange(count // 2 + 1), band or (0, 1)
    return lines[(lines >= low * count * hold - 1e-9) & (lines <= high * count * hold + 1e-9)]
