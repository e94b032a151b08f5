"""A sum of modes, fitted to the Fourier lines of a record within a band.

On those lines, Y = sum over the modes of c b' V / (z - pole) + D W + noise, exactly. V holds the inputs and, for each
stretch of rows, a term for its initial less its final state (Pintelon and Schoukens, "System Identification: A
Frequency Domain Approach"). W holds the inputs that act directly, and terms that take up the leakage of whatever lies
outside the band.

The noise may have any spectrum: its variance is estimated for each output in groups of neighbouring lines.
"""

import cmath
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy

from certidyn.data.arrays import Array
from certidyn.estimation.band import Band
from certidyn.families.state_space.prediction_error import NOISE_FLOOR
from certidyn.families.state_space.signals import Signals
from certidyn.regression.solvers.levenberg import minimise
from certidyn.regression.solvers.predictor import Linearisation, Predictor

MOST_STRETCHES = 12
MOST_GROUPS, GROUP_LINES = 40, 24
NOISE_UPDATES = 25
FASTEST_DECAY = 6.0  # per sample
CHUNK_VALUES = 500_000


@dataclass(frozen=True, eq=False)
class Lines:
    """The transforms at rising `angles`, in radians per sample. `drive` is V, which starts with the `inputs`."""

    angles: Array
    outputs: Array
    drive: Array
    direct: Array
    inputs: int
    rows: int

    @classmethod
    def of(cls, signals: Signals, band: Band, dt: float) -> "Lines":
        """The lines of the longest stretches."""
        edges = sorted(signals.edges.tolist(), key=lambda edge: edge[0] - edge[1])[:MOST_STRETCHES]
        edges = [(first, last) for first, last in edges if len(band.lines(last - first, dt)) > 3]
        angles, spectra, owners, leakage = [], [], [], []
        for owner, (first, last) in enumerate(edges):
            indices, table = band.lines(last - first, dt), np.hstack([signals.inputs, signals.outputs])[first:last]
            angles.append(2 * np.pi * indices / len(table))
            spectra.append(scipy.fft.rfft(table, axis=0)[indices] / np.sqrt(len(table)))
            leakage.append(band.leakage(len(table), dt))
            owners.append(np.eye(len(edges))[[owner] * len(indices)] / np.sqrt(len(table)))
        order = np.argsort(np.concatenate(angles), kind="stable")
        angle, own = np.concatenate(angles)[order], np.vstack(owners)[order]
        inputs, outputs = np.hsplit(np.vstack(spectra)[order], [signals.inputs.shape[1]])
        z = np.exp(1j * angle)[:, None]
        direct = np.hstack([inputs[:, np.array(signals.delays) == 0], scipy.linalg.block_diag(*leakage)[order]])
        rows = max(last - first for first, last in edges)
        return cls(angle, outputs, np.hstack([inputs, own * z]), direct, inputs.shape[1], rows)

    def __len__(self) -> int:
        return len(self.angles)

    @cached_property
    def z(self) -> Array:
        return np.asarray(np.exp(1j * self.angles))

    @cached_property
    def group_edges(self) -> Array:
        return np.linspace(0, len(self), int(np.clip(len(self) // GROUP_LINES, 1, MOST_GROUPS)) + 1).astype(int)


@dataclass(frozen=True, eq=False)
class Mode:
    """c b' / (z - pole), with pole = exp(-decay + i angle), plus its conjugate if it `swings`. c[pivot] stays 1."""

    decay: float
    angle: float
    b: Array
    c: Array
    pivot: int
    swings: bool

    @cached_property
    def pole(self) -> complex:
        return cmath.exp(complex(min(-self.decay, FASTEST_DECAY), self.angle))

    @cached_property
    def numbers(self) -> Array:
        """Its free parameters."""
        free = np.concatenate(
            [[complex(self.decay, self.angle)], self.b, self.c[: self.pivot], self.c[self.pivot + 1 :]]
        )
        return np.concatenate([free.real, free.imag]) if self.swings else free.real

    def having(self, numbers: Array) -> "Mode":
        free = numbers[: len(numbers) // 2] + 1j * numbers[len(numbers) // 2 :] if self.swings else numbers + 0j
        first, middle = 1 + len(self.b), 1 + len(self.b) + self.pivot
        c = np.concatenate([free[first:middle], [1], free[middle:]])
        return Mode(free[0].real, free[0].imag, free[1:first], c, self.pivot, self.swings)

    def response(self, z: Array, drive: Array) -> Array:
        own = (drive @ self.b / (z - self.pole))[:, None] * self.c
        if self.swings:
            own += (drive @ self.b.conj() / (z - self.pole.conjugate()))[:, None] * self.c.conj()
        return np.asarray(own)

    def slopes(self, z: Array, drive: Array) -> Array:
        """The derivatives of `response` by `numbers`, (lines, outputs, numbers)."""
        others = np.eye(len(self.c))[:, np.arange(len(self.c)) != self.pivot]

        def of_half(pole: complex, b: Array, c: Array) -> Array:
            driven = drive / (z - pole)[:, None]
            state = driven @ b
            on_state = np.column_stack([-pole * state / (z - pole), driven])
            on_shape = state[:, None, None] * others
            return np.concatenate([c[:, None] * on_state[:, None], on_shape], axis=2)

        first = of_half(self.pole, self.b, self.c)
        if not self.swings:
            return first
        second = of_half(self.pole.conjugate(), self.b.conj(), self.c.conj())
        imaginary = 1j * (first - second)
        imaginary[..., 0] *= -1  # the pole is the exponential of minus the conjugate of its two numbers
        return np.concatenate([first + second, imaginary], axis=2)


@dataclass(frozen=True, eq=False)
class ModalModel:
    """`weights` are the inverse deviations of the real and imaginary parts of the `errors`."""

    theta: Array
    modes: tuple[Mode, ...]
    direct: Array
    errors: Array
    weights: Array
    cost: float

    @property
    def order(self) -> int:
        return sum(1 + mode.swings for mode in self.modes)


@dataclass(frozen=True, eq=False)
class ModalProblem(Predictor[ModalModel]):
    """The likelihood on some `lines` of modes like the `template`. Every mode decays.

    The noise may peak at each of the poles in `peaks`, as it does where a force that is not logged shakes the modes.
    The share `even` of the mean variance is added to that of each group.
    """

    lines: Lines
    peaks: tuple[complex, ...] = ()
    template: tuple[Mode, ...] = ()
    even: float = 0.0

    def model(self, modes: tuple[Mode, ...], direct: Array) -> ModalModel:
        lines, edges = self.lines, self.lines.group_edges
        errors = lines.outputs - lines.direct @ direct.T - sum(mode.response(lines.z, lines.drive) for mode in modes)
        counts = np.diff(edges)
        variances = np.add.reduceat(np.abs(errors) ** 2, edges[:-1]) / counts[:, None] + NOISE_FLOOR**2
        variances = np.repeat(variances + self.even * variances.mean(axis=0), counts, axis=0)
        if self.peaks:
            variances = self._peaked(np.abs(errors) ** 2 + NOISE_FLOOR**2, variances)
        cost = 2 * np.sum(np.log(variances) + (np.abs(errors) ** 2 + NOISE_FLOOR**2) / variances - 1)
        theta = np.concatenate([*(mode.numbers for mode in modes), direct.ravel()])
        return ModalModel(theta, modes, direct, errors, np.sqrt(2 / variances), float(cost))

    def _peaked(self, squares: Array, levels: Array) -> Array:
        """The likeliest variances that are a level in each group plus the peaks, by multiplicative updates."""
        edges = self.lines.group_edges
        shapes = np.abs(self.lines.z[:, None] - np.array(self.peaks)) ** -2.0
        heights, floor = shapes.T @ levels / np.square(shapes).sum(axis=0)[:, None] / 2, levels / 2
        for _ in range(NOISE_UPDATES):
            precision = 1 / (floor + shapes @ heights)
            excess = squares * precision**2
            heights = heights * (shapes.T @ excess) / (shapes.T @ precision)
            changes = np.add.reduceat(excess, edges[:-1]) / np.add.reduceat(precision, edges[:-1])
            floor = floor * np.repeat(changes, np.diff(edges), axis=0)
        return np.asarray(floor + shapes @ heights)

    def unpacked(self, theta: Array) -> tuple[tuple[Mode, ...], Array]:
        modes, first = [], 0
        for mode in self.template:
            modes.append(mode.having(theta[first : first + len(mode.numbers)]))
            first += len(mode.numbers)
        return tuple(modes), theta[first:].reshape(self.lines.outputs.shape[1], -1)

    def evaluate(self, theta: Array, near: ModalModel | None = None) -> ModalModel:
        return self.model(*self.unpacked(theta))

    def linearise(self, model: ModalModel, batches: int = 1) -> Linearisation:
        """Each batch takes its lines from all over the band, since each mode shows in only a part of it."""
        lines, size, outputs = self.lines, len(model.theta) + 1, len(model.direct)
        grams, chunk = np.zeros((batches, size, size)), batches * max(CHUNK_VALUES // (size * outputs * batches), 1)
        for first in range(0, len(lines), chunk):
            own = slice(first, first + chunk)
            columns = [mode.slopes(lines.z[own], lines.drive[own]) for mode in model.modes]
            columns.append(
                np.einsum("ij,lk->lijk", np.eye(outputs), lines.direct[own]).reshape(-1, outputs, model.direct.size)
            )
            table = np.concatenate([*columns, model.errors[own, :, None]], axis=2) * model.weights[own, :, None]
            for batch in range(batches):
                flat = table[batch::batches].reshape(-1, size)
                real = np.vstack([flat.real, flat.imag])
                grams[batch] += real.T @ real
        return Linearisation(grams)

    def refined(self, modes: tuple[Mode, ...], direct: Array, iterations: int) -> ModalModel:
        problem = replace(self, template=modes)
        start = problem.model(modes, direct)
        low, high, first = np.full(len(start.theta), -np.inf), np.full(len(start.theta), np.inf), 0
        for mode in modes:
            low[first], high[first] = self.slowest, FASTEST_DECAY
            if mode.swings:
                angle = first + len(mode.numbers) // 2
                low[angle], high[angle] = self.slowest, np.pi
            first += len(mode.numbers)
        return minimise(problem, start, iterations=iterations, tolerance=0.05, bounds=(low, high)).point

    @property
    def slowest(self) -> float:
        """The least rate per sample: a record cannot tell a slower one from none."""
        return 0.01 / self.lines.rows
