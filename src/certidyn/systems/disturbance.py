"""The one model of a disturbance, which joins any plant: white noise, coloured noise, a drift and sinusoids."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from certidyn.data.arrays import Array
from certidyn.systems.linear_system import LinearSystem

MOST_STATES = 3  # of the random part
BOUND, REACH = 9.0, 1.5  # of a value of the random part: its largest size, and how far its effect is about linear
NEW_COLOURS = ((0.6, 0.4), (0.4, 0.6), (0.9, 0.2), (0.92, 0.85), (0.985, 0.97))  # first guesses of a pole and a zero
NEW_DRIFTS = (0.5, 0.9, 0.98, 0.997)  # of the zero beside a new sum
TONE_DECAY, TONE_TRACKING = 1e-6, 0.02  # how a slow sinusoid fades in one radian, and how a filter follows it
MOST_TONES, FEWEST_CYCLES, PADDING = 4, 3, 4  # the last is the points of a spectrum for each of its lines
DIP_PRICE, MOST_DIP_PRICE = 10.0, 25.0  # real noise has no notch in its spectrum, but one record of it always has some
DIP_FREQUENCIES = np.array([2.5, 2.0, 1.0, 0.3, 0.1, 0.03, 0.01, 0.0])  # radians per sample


@dataclass(frozen=True, eq=False)
class Disturbance:
    """w[t+1] = A w[t] + K e[t], which adds C w[t] + e[t] to the outputs. A pole at 1 is a drift."""

    A: Array
    C: Array
    K: Array


def joined(plant: LinearSystem, disturbance: Disturbance | None) -> LinearSystem:
    """A `plant` in innovation form and without delays, with the states of a disturbance after its own."""
    if disturbance is None:
        return plant
    assert plant.K is not None
    own, extra = len(plant.A), len(disturbance.A)
    A = np.zeros((own + extra, own + extra))
    A[:own, :own], A[own:, own:] = plant.A, disturbance.A
    whole = plant.unchecked(
        A=A,
        B=np.concatenate([plant.B, np.zeros((extra, plant.input_size))]),
        C=np.concatenate([plant.C, disturbance.C], axis=1),
        K=np.concatenate([plant.K, disturbance.K]),
        offset=np.concatenate([plant.offset, np.zeros(extra)]),
        disturbance_size=extra,
    )
    whole.keep(plant=plant)
    return whole


def side_by_side(parts: Sequence[Disturbance]) -> Disturbance | None:
    """The disturbance of several outputs, from that of each; None if all are white."""
    ends = np.cumsum([0, *(len(part.A) for part in parts)]).tolist()
    if not (size := ends[-1]):
        return None
    A, C, K = np.zeros((size, size)), np.zeros((len(parts), size)), np.zeros((size, len(parts)))
    for output, part in enumerate(parts):
        own = slice(ends[output], ends[output + 1])
        A[own, own], C[output, own], K[own, output] = part.A, part.C[0], part.K[:, 0]
    return Disturbance(A, C, K)


class DisturbanceForm(NamedTuple):
    """On one output: ARMA noise with `poles` and `zeros`, summed `sums` times, and so many sinusoids, called `tones`.

    Summed once, it drifts. The `values` that fill in a form are the inverse hyperbolic tangents of the reflection
    coefficients of the poles and then of the zeros, so that any give stable roots, and last the frequency of each tone
    in radians per sample.
    """

    poles: int = 0
    zeros: int = 0
    sums: int = 0
    tones: int = 0

    @property
    def size(self) -> int:
        """How many values it has."""
        return self.poles + self.zeros + self.tones

    @property
    def unknowns(self) -> int:
        """How many numbers the data must determine: each tone has an amplitude and a phase too."""
        return self.size + 2 * self.tones

    @property
    def bounds(self) -> tuple[list[float], list[float]]:
        random = self.poles + self.zeros
        return [-BOUND] * random + [0.0] * self.tones, [BOUND] * random + [math.pi] * self.tones

    def reach(self, rows: int) -> list[float]:
        """How far each value may go before a linear model of its effect on so many rows means nothing."""
        return [REACH] * (self.poles + self.zeros) + [2 / rows] * self.tones

    def polynomials(self, values: Sequence[float]) -> tuple[Array, Array]:
        """The denominator and the numerator of the random part in powers of 1/z, without their leading ones."""
        sides = []
        for own, sums in ((values[: self.poles], self.sums), (values[self.poles : self.poles + self.zeros], 0)):
            side: list[float] = []
            for reflection in map(math.tanh, own):
                side = [*(a - reflection * b for a, b in zip(side, side[::-1], strict=True)), -reflection]
            for _ in range(sums):
                side = [a - b for a, b in zip([*side, 0], [1, *side], strict=True)]
            sides.append(np.array(side + [0.0] * (MOST_STATES - len(side))))
        return sides[0], sides[1]

    def frequencies(self, values: Sequence[float]) -> list[float]:
        return list(values[self.poles + self.zeros :])

    def waves(self, values: Sequence[float], time: Array) -> Array:
        """The cosine and the sine of each tone, as rows. A fit regresses on them."""
        angles = np.outer(self.frequencies(values), time)
        return np.vstack([np.cos(angles), np.sin(angles)])

    def model(self, values: Sequence[float]) -> Disturbance:
        """The disturbance in state space. Its shocks pass each tone in turn, and then the random part."""
        below, above = (side[: self.zeros] for side in self.polynomials(values))
        A = np.eye(self.zeros, k=1)
        A[:, :1] = -below[:, None]
        model = Disturbance(A, np.eye(1, self.zeros), (above - below)[:, None])
        for tone in map(_tone, self.frequencies(values)):
            A = np.block([[model.A, model.K @ tone.C], [np.zeros((2, len(model.A))), tone.A]])
            model = Disturbance(A, np.hstack([model.C, tone.C]), np.vstack([model.K, tone.K]))
        return model

    def spectrum(self, values: Sequence[float], frequencies: Array) -> Array:
        """The power of the random part over that of its innovations, at frequencies in radians per sample."""
        poles, zeros = self.polynomials(values)
        powers = np.exp(-1j * np.outer(frequencies, np.arange(1, MOST_STATES + 1)))
        return np.asarray(np.abs((1 + powers @ zeros) / (1 + powers @ poles)) ** 2)

    def dip(self, values: Sequence[float]) -> float:
        """The logarithm of the factor by which the spectrum falls, anywhere, below its level at fast frequencies."""
        notches = np.abs(np.angle(self.roots(values)[1] if self.zeros > 1 else []))
        frequencies = np.append(DIP_FREQUENCIES, notches).clip(1e-4)
        levels = np.log(self.spectrum(values, frequencies))
        return float(max(levels[:2].min() - levels[frequencies < DIP_FREQUENCIES[0]].min(), 0))

    def dip_price(self, values: Sequence[float]) -> float:
        """What that dip adds to a deviance when forms are compared."""
        return min(DIP_PRICE * self.dip(values) ** 2, MOST_DIP_PRICE)

    def roots(self, values: Sequence[float]) -> tuple[list[complex], list[complex]]:
        """The poles of the random part, sums aside, and its zeros, with those nearest to 1 first."""
        poles, zeros = (
            sorted(np.roots(np.append(1, side[:count])) if count > 1 else -side[:count], key=lambda root: abs(1 - root))
            for side, count in zip(self._replace(sums=0).polynomials(values), self, strict=False)
        )
        return poles, zeros

    def slowed(self, values: Sequence[float], factor: int) -> Array:
        """The values of about the same disturbance, sampled `factor` times as often."""
        poles, zeros = ([z ** (1 / factor) if z.real > 0 else 0 for z in roots] for roots in self.roots(values))
        return values_of(poles, zeros, [one / factor for one in self.frequencies(values)])

    def neighbours(self, values: Sequence[float], most_sums: int) -> Iterator[tuple["DisturbanceForm", list[Array]]]:
        """The forms with a state more or less, or in which a slow pole becomes a sum or the reverse, with guesses."""
        poles, zeros = self.roots(values)
        options: list[tuple[int, list[tuple[list[complex], list[complex]]]]] = []
        if self.zeros < MOST_STATES:
            options.append((self.sums, [([*poles, pole], [*zeros, zero]) for pole, zero in NEW_COLOURS]))
            options.append((self.sums + 1, [(poles, [*zeros, zero]) for zero in NEW_DRIFTS]))
        if poles:
            fewer = [(_without(poles, i), _without(zeros, j)) for i in range(len(poles)) for j in range(self.zeros)]
            options.append((self.sums, fewer))
            options.append((self.sums + 1, [(_without(poles, 0), zeros)]))
        if self.sums:
            leaks = [([*poles, 1 - share * abs(1 - zeros[0])], zeros) for share in (0.02, 0.2)]
            options += [(self.sums - 1, [(poles, _without(zeros, 0))]), (self.sums - 1, leaks)]
        for sums, guesses in options:
            if sums <= max(most_sums, self.sums):
                other = DisturbanceForm(len(guesses[0][0]), len(guesses[0][1]), sums, self.tones)
                yield other, [values_of(*guess, self.frequencies(values)) for guess in guesses]


WHITE, DRIFT = DisturbanceForm(), DisturbanceForm(0, 1, 1)


class Whitener(NamedTuple):
    """The exact Kalman filter of a disturbance's random part, over stretches that are laid end to end.

    `edges` holds the first row and one past the last of each stretch. `logarithm` sums the logarithms of the
    innovations' variances, over that of the shocks. It is infinite where rounding has taken over.
    """

    poles: Array
    gains: Array
    edges: Array
    logarithm: float

    @classmethod
    def of(
        cls, form: DisturbanceForm, values: Sequence[float], edges: Array, used: Array, *, at_rest: bool = False
    ) -> "Whitener":
        """It runs on through the rows that are not `used`. If `at_rest`, it begins each stretch at zero."""
        from certidyn.systems.kalman_kernels import scalar_gains

        (poles, zeros), gains = form.polynomials(values), np.empty((len(used), MOST_STATES + 1))
        return cls(poles, gains, edges, scalar_gains(poles, zeros, edges, used, gains, at_rest))

    def __call__(self, table: Array) -> Array:
        """The innovations of some finite signals, (signals, rows), scaled alike. They are zero in unused rows."""
        from certidyn.systems.kalman_kernels import scalar_innovations

        return np.asarray(scalar_innovations(self.poles, self.gains, self.edges, table))

    def steady(self, table: Array) -> Array:
        """The same under the filter's last gain, in every row."""
        last = self.gains[np.flatnonzero(self.gains[:, -1])[-1]]
        return self._replace(gains=np.tile(last, (len(self.gains), 1)))(table)


def new_tone(form: DisturbanceForm, errors: Array, count: int) -> float | None:
    """The frequency of a further tone, if one line of the spectrum of `count` errors towers over its neighbours."""
    from scipy.fft import next_fast_len, rfft

    size = next_fast_len(PADDING * len(errors), True)
    powers = np.abs(rfft(errors, size)) ** 2
    first = FEWEST_CYCLES * PADDING
    if form.tones >= MOST_TONES or len(powers) <= first:
        return None
    line = first + int(powers[first:].argmax())
    floor = np.median(powers[max(line - 15 * PADDING, line // 2) : line + 15 * PADDING]) / math.log(2)
    return 2 * math.pi * line / size if powers[line] > 2 * math.log(count) * floor else None


def values_of(poles: Sequence[complex], zeros: Sequence[complex], frequencies: Sequence[float] = ()) -> Array:
    """The values of the form that has these stable roots and tones."""
    values: list[float] = []
    for roots in (poles, zeros):
        side, own = from_roots(roots).tolist()[1:], []
        while side:
            own.append(last := min(max(-side.pop(), -1 + 1e-9), 1 - 1e-9))
            side = [(a + last * b) / (1 - last**2) for a, b in zip(side, side[::-1], strict=True)]
        values += own[::-1]
    return np.array([*map(math.atanh, values), *frequencies])


def from_roots(roots: Sequence[complex] | Array) -> Array:
    """The product of 1 - root x, from the constant up."""
    side: list[complex] = [1.0]
    for root in roots:
        side = [a - root * b for a, b in zip([*side, 0], [0, *side], strict=True)]
    return np.real(side)


def _tone(frequency: float) -> Disturbance:
    """A pair of poles all but on the unit circle, with zeros just inside them, so that a filter follows its phase."""
    cosine, sine = math.cos(frequency), math.sin(frequency)
    pole, zero = 1 - TONE_DECAY * sine, 1 - TONE_TRACKING * sine
    gain = 2 * cosine * (pole - zero)
    across = (pole**2 - zero**2 - pole * cosine * gain) / (pole * sine) if sine else 0.0
    return Disturbance(pole * np.array([[cosine, -sine], [sine, cosine]]), np.eye(1, 2), np.array([[gain], [across]]))


def _without(roots: list[complex], index: int) -> list[complex]:
    """The other roots, with the partner of a complex one made real."""
    return [root.real if root == np.conj(roots[index]) else root for place, root in enumerate(roots) if place != index]
