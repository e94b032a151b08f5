"""A sum of modes, fitted to Fourier lines.

On each line, Y = sum over the modes of c b' V / (z - pole) + its conjugate + D W + errors, exactly. V holds the inputs
and the transients, and W the inputs that act directly and the leakage. In continuous time, s takes the place of z.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from certidyn.data.arrays import Array
from certidyn.estimation.line_noise import LineNoise, correlation_root
from certidyn.estimation.lines import Lines
from certidyn.regression.solvers.levenberg import minimise
from certidyn.regression.solvers.predictor import Linearisation, Predictor

FASTEST_DECAY = 6.0  # per sample
CORRELATED_LINES = 32  # over which the correlation between the outputs' errors is taken to be the same


@dataclass(frozen=True, eq=False)
class ModalSum:
    """Each mode has a row of `numbers`: its rate per sample, its b and its c. `direct` is D.

    The entry of c at a mode's pivot stays as it is, and a mode that does not swing stays real.
    """

    numbers: Array
    swings: Array
    pivots: Array
    direct: Array

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def rates(self) -> Array:
        return self.numbers[:, 0]

    @property
    def b(self) -> Array:
        return self.numbers[:, 1 : -len(self.direct)]

    @property
    def c(self) -> Array:
        return self.numbers[:, -len(self.direct) :]

    @property
    def order(self) -> int:
        return len(self) + int(self.swings.sum())

    @cached_property
    def free(self) -> Array:
        """Which real and which imaginary parts of the `numbers` are parameters, (2, *numbers.shape)."""
        free = np.ones((2, *self.numbers.shape), bool)
        free[:, np.arange(len(self)), self.pivots - len(self.direct)] = False
        free[1, ~self.swings] = False
        return free

    @cached_property
    def places(self) -> Array:
        """Where each of those stands in `theta`, or -1."""
        return np.where(self.free, self.free.cumsum().reshape(self.free.shape) - 1, -1)

    @cached_property
    def theta(self) -> Array:
        return np.append(np.array([self.numbers.real, self.numbers.imag])[self.free], self.direct)

    def having(self, theta: Array) -> "ModalSum":
        parts, count = np.array([self.numbers.real, self.numbers.imag]), len(theta) - self.direct.size
        parts[self.free] = theta[:count]
        return ModalSum(parts[0] + 1j * parts[1], self.swings, self.pivots, theta[count:].reshape(self.direct.shape))

    def only(self, kept: Array) -> "ModalSum":
        return ModalSum(self.numbers[kept], self.swings[kept], self.pivots[kept], self.direct)

    def with_mode(self, rate: complex, b: Array, c: Array, pivot: int) -> "ModalSum":
        numbers = np.vstack([self.numbers, np.concatenate([[rate], b, c])])
        return ModalSum(numbers, np.append(self.swings, bool(rate.imag)), np.append(self.pivots, pivot), self.direct)

    @property
    def transposed(self) -> "ModalSum":
        """With inputs and outputs swapped. Its pivots mean nothing."""
        return replace(self, numbers=np.column_stack([self.rates, self.c, self.b]), direct=self.direct.T)

    def fractions(self, lines: Lines) -> Array:
        """1 / (z - pole) for each mode and for its conjugate, (2, modes, lines)."""
        poles = lines.poles(self.rates)
        return np.asarray(1 / (lines.points - np.array([poles, poles.conj()])[:, :, None]))

    def bounds(self, lines: Lines, least: Array | float = 0) -> tuple[Array, Array]:
        """Those of `theta`, within which every mode decays, and at the `least` rate."""
        low, high = np.full(len(self.theta), -np.inf), np.full(len(self.theta), np.inf)
        decays, angles = self.places[0, :, 0], self.places[1, self.swings, 0]
        low[decays], high[decays] = -FASTEST_DECAY, -np.clip(least, lines.slowest, FASTEST_DECAY)
        low[angles], high[angles] = lines.slowest, np.pi
        return low, high


@dataclass(frozen=True, eq=False)
class ModalPoint:
    """`states` holds b' V / (z - pole), laid out as the `fractions`. `cost` is the weighted sum of squared `errors`."""

    modes: ModalSum
    fractions: Array
    states: Array
    errors: Array
    cost: float

    @property
    def theta(self) -> Array:
        return self.modes.theta


@dataclass(frozen=True, eq=False)
class ModalProblem(Predictor[ModalPoint]):
    """Least squares on some `lines` under a given `noise`. `direct` is W."""

    lines: Lines
    direct: Array
    noise: LineNoise

    def at(self, modes: ModalSum) -> ModalPoint:
        fractions = modes.fractions(self.lines)
        states = fractions * (np.array([modes.b, modes.b.conj()]) @ self.lines.drive.T)
        response = states[0].T @ modes.c + states[1].T @ modes.c.conj() + self.direct @ modes.direct.T
        errors = self.lines.outputs - response
        return ModalPoint(
            modes, fractions, states, errors, float(2 * np.sum(np.abs(errors) ** 2 / self.noise.variance))
        )

    def evaluate(self, theta: Array, near: ModalPoint | None = None) -> ModalPoint:
        assert near is not None
        with np.errstate(over="ignore", invalid="ignore"):  # a wild draw has no finite cost
            return self.at(near.modes.having(theta))

    def refined(
        self, modes: ModalSum, iterations: int, tolerance: float, *, moves_poles: bool = True, decays: Array | float = 0
    ) -> ModalPoint:
        """No mode is left with less than its entry of `decays`."""
        low, high = modes.bounds(self.lines, decays)
        modes = modes.having(np.clip(modes.theta, low, high))
        if not moves_poles:
            low, high = (np.where(np.isfinite(end), modes.theta, end) for end in (low, high))
        start = self.at(modes)
        return minimise(self, start, iterations=iterations, tolerance=tolerance, bounds=(low, high)).point

    def features(self, point: ModalPoint) -> Array:
        """The signals of which each output's derivatives are real combinations, (any, lines)."""
        modes, lines = point.modes, self.lines
        slopes = lines.poles(modes.rates) if lines.is_sampled else np.ones(len(modes))
        moved = point.states * point.fractions * np.array([slopes, slopes.conj()])[:, :, None]
        count = len(modes) * (1 + modes.b.shape[1])
        table = np.empty((2 * count + self.direct.shape[1], len(lines)), complex)
        own = table[: 2 * count].reshape(2, len(modes), 1 + modes.b.shape[1], len(lines))
        own[0, :, 0], own[1, :, 0] = moved[0] + moved[1], 1j * (moved[0] - moved[1])
        for part, fractions in zip(own, real_pair(point.fractions), strict=True):
            np.multiply(fractions[:, None], lines.drive.T, out=part[:, 1:])
        table[2 * count :] = self.direct.T
        return table

    def combinations(self, modes: ModalSum, output: int) -> tuple[Array, Array]:
        """The matrix from the `features` to one output's derivatives, and the places in theta that those are for."""
        count, width, each = len(modes), 1 + modes.b.shape[1], np.arange(len(modes))
        blocks = np.zeros((count, width, count, width + 1), complex)
        blocks[each, :, each, :-1] = modes.c[:, output, None, None] * np.eye(width)
        blocks[each, 1:, each, -1] = modes.b
        own = blocks.reshape(count * width, count * (width + 1))
        (rows, columns), direct = own.shape, modes.direct.shape[1]
        matrix = np.zeros((2 * rows + direct, 2 * columns + direct))
        matrix[:rows, :columns] = matrix[rows : 2 * rows, columns : 2 * columns] = own.real
        matrix[rows : 2 * rows, :columns], matrix[:rows, columns : 2 * columns] = own.imag, -own.imag
        matrix[2 * rows :, 2 * columns :] = np.eye(direct)
        first = len(modes.theta) - modes.direct.size + output * direct
        places = np.append(modes.places[:, :, [*range(width), width + output]], first + np.arange(direct))
        return matrix[:, places >= 0], places[places >= 0]

    def linearise(self, point: ModalPoint, batches: int = 1) -> Linearisation:
        """The outputs share their features, which are far fewer than the parameters. There is one batch."""
        features, gram = self.features(point).view(float), np.zeros((len(point.theta) + 1,) * 2)
        for output, weights in enumerate(self.noise.weights.T):
            matrix, places = self.combinations(point.modes, output)
            weighted, errors = features * weights.repeat(2), (weights * point.errors[:, output]).view(float)
            gram[np.ix_(places, places)] += matrix.T @ (weighted @ weighted.T) @ matrix
            gram[places, -1] += weighted @ errors @ matrix
        gram[-1], gram[-1, -1] = gram[:, -1], point.cost
        return Linearisation(gram[None])

    def leverage(self, point: ModalPoint, root: Array) -> Array:
        """The share of each error's variance that the fit takes up. `root` is the inverse root of the information."""
        features, leverage = self.features(point).view(float), np.empty_like(self.noise.variance)
        for output in range(len(point.modes.direct)):
            matrix, places = self.combinations(point.modes, output)
            moves = np.linalg.qr(root[:, places] @ matrix.T, mode="r") @ features
            leverage[:, output] = np.einsum("ij,ij->j", moves, moves).reshape(-1, 2).sum(axis=1)
        return np.asarray(leverage / self.noise.variance)

    def sandwich(self, point: ModalPoint, root: Array) -> Array:
        """The factor by which correlation between the outputs turns the `root` of the classical law into the true one.

        Distortion reaches every sensor at once, so that several of them say little more than one does.
        """
        outputs, size, weights = point.errors.shape[1], len(point.theta), self.noise.weights
        if outputs == 1:
            return np.eye(len(root))
        features, leverage, scores = self.features(point), self.leverage(point, root), np.zeros((size, size))
        maps = [self.combinations(point.modes, output) for output in range(outputs)]
        for first in range(0, len(self.lines), CORRELATED_LINES):
            own = slice(first, first + CORRELATED_LINES)
            slopes = np.zeros((outputs, size, len(weights[own])), complex)
            for output, (matrix, places) in enumerate(maps):
                slopes[output, places] = (matrix.T @ features[:, own].view(float)).view(complex) * weights[own, output]
            mixing = correlation_root(weights[own] * point.errors[own], leverage[own])
            mixed = np.hstack(list(np.tensordot(mixing.conj().T, slopes, 1))).view(float)
            scores += mixed @ mixed.T
        values, vectors = np.linalg.eigh(root @ scores @ root.T)
        return np.asarray(vectors * np.sqrt(np.clip(values, 1, outputs)) @ vectors.T)

    def renoised(self, point: ModalPoint, peaks: Array, leverage: Array | float = 0.0) -> "ModalProblem":
        """The problem under the noise that a point's errors show, which may peak at its poles and at other rates."""
        return replace(
            self, noise=LineNoise.of(self.lines, point.errors, np.append(point.modes.rates, peaks), leverage)
        )


def real_pair(halves: Array) -> Array:
    """From the signals that a number and its conjugate multiply, those that its real and imaginary parts do."""
    return np.array([halves[0] + halves[1], 1j * (halves[0] - halves[1])])
