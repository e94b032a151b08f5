"""The modes of a structure that an unknown random force shakes, by Whittle's likelihood on Fourier lines.

The outputs are taken for white noise behind a sum of modes H, so that their spectrum is H H^H.
"""

import math
from dataclasses import dataclass

import numpy as np
import scipy

from certidyn.data.arrays import Array
from certidyn.data.notes import Note
from certidyn.estimation.lines import NIL, Lines
from certidyn.families.state_space.modal import ModalSum, real_pair
from certidyn.guarantees.checks.rules import FALSE_ALARM_RATE, Check
from certidyn.regression.solvers.levenberg import minimise
from certidyn.regression.solvers.predictor import Linearisation, Predictor

MOST_BINS, MOST_SENSORS = 3000, 8
NARROWEST = 4  # lines under a peak that is looked for
PATIENCE = 2  # modes in a row that earn nothing
CHECKED_PARTS = 50
UNEVEN = Note("whiteness", "Within the band, the spectrum differs from the model's. Narrow the band to the modes.")


@dataclass(frozen=True, eq=False)
class AmbientPoint:
    """`response` is H in each bin, and `whitened` is the measured spectrum with H taken out."""

    modes: ModalSum
    response: Array
    whitened: Array
    cost: float

    @property
    def theta(self) -> Array:
        return self.modes.theta


@dataclass(frozen=True, eq=False)
class AmbientProblem(Predictor[AmbientPoint]):
    """`spectra` holds the mean of Y Y^H over each `count` neighbouring lines, of which `lines` has the middle one."""

    lines: Lines
    spectra: Array
    count: int

    @classmethod
    def of(cls, lines: Lines) -> "AmbientProblem":
        count, size = -(-len(lines) // MOST_BINS), lines.outputs.shape[1]
        outputs = lines.outputs - lines.leakage @ (lines.leakage.conj().T @ lines.outputs).real
        used = len(lines) // count * count
        binned, angles = outputs[:used].reshape(-1, count, size), lines.angles[:used].reshape(-1, count).mean(axis=1)
        spectra = binned.swapaxes(1, 2) @ binned.conj() / count + NIL**2 * np.eye(size)
        return cls(Lines.of_experiments(angles, binned[:, :1], binned[:, :1, :0]), spectra, count)

    def score(self, point: AmbientPoint) -> float:
        """BIC."""
        return point.cost + math.log(2 * self.count * self.lines.outputs.size) * len(point.theta)

    def at(self, modes: ModalSum) -> AmbientPoint:
        residues = modes.c[:, :, None] * modes.b[:, None]
        halves = np.array([residues, residues.conj()])
        response = modes.direct + np.tensordot(modes.fractions(self.lines), halves, ((0, 1), (0, 1)))
        sizes = np.linalg.slogdet(response)[1]
        if not np.isfinite(sizes).all():
            return AmbientPoint(modes, response, self.spectra, math.inf)
        inverse = np.linalg.inv(response)
        whitened = inverse @ self.spectra @ inverse.conj().swapaxes(1, 2)
        cost = 2 * self.count * (2 * sizes.sum() + np.einsum("lii->", whitened).real)
        return AmbientPoint(modes, response, whitened, float(cost))

    def evaluate(self, theta: Array, near: AmbientPoint | None = None) -> AmbientPoint:
        assert near is not None
        with np.errstate(over="ignore", invalid="ignore"):  # a wild draw has no finite cost
            return self.at(near.modes.having(theta))

    def linearise(self, point: AmbientPoint, batches: int = 1) -> Linearisation:
        """Fisher's scoring, as least squares on the whitened spectrum. There is one batch."""
        modes, (bins, size, _) = point.modes, self.spectra.shape
        fractions, unit = modes.fractions(self.lines), np.eye(size)
        c, b, poles = modes.c[:, None, :, None], modes.b[:, None, None], self.lines.poles(modes.rates)
        residues = np.concatenate([poles[:, None, None, None] * c * b, c * unit[:, None], unit[:, :, None] * b], axis=1)
        shapes = np.repeat(fractions[:, :, None], 1 + 2 * size, axis=2)
        shapes[:, :, 0] *= fractions
        halves = shapes[..., None, None] * np.array([residues, residues.conj()])[:, :, :, None]
        direct = np.broadcast_to(np.eye(size * size).reshape(-1, 1, size, size), (size * size, bins, size, size))
        slopes = np.concatenate([real_pair(halves)[modes.free], direct]).transpose(1, 2, 3, 0)
        slopes = (np.linalg.inv(point.response) @ slopes.reshape(bins, size, -1)).reshape(slopes.shape)
        table = np.concatenate([slopes + slopes.conj().swapaxes(1, 2), (point.whitened - unit)[..., None]], axis=3)
        # The real part of a Hermitian matrix is orthogonal to the imaginary one, so their sum keeps all products.
        return Linearisation.of(math.sqrt(self.count) * (table.real + table.imag).reshape(-1, table.shape[3]))

    def refined(self, modes: ModalSum, iterations: int = 15, tolerance: float = 1.0) -> AmbientPoint:
        limits = modes.bounds(self.lines)
        return minimise(
            self, self.at(modes), iterations=iterations, tolerance=tolerance, bounds=limits, damping=1e-3
        ).point

    def best(self, order: int | None, most: int) -> AmbientPoint:
        """The model of the `order` given, or else the best of up to `most` states. It has at least one."""
        size = self.spectra.shape[1]
        level = np.linalg.cholesky(self.spectra.real.mean(axis=0) + 1e-6 * np.eye(size))
        point = self.at(ModalSum(np.empty((0, 1 + 2 * size), complex), np.empty(0, bool), np.empty(0, int), level))
        best, misses = None, 0
        while (room := (order or most) - point.modes.order) > 0 and misses < PATIENCE:
            trials = [self.refined(modes, 4) for modes in self._extended(point, room)]
            point = self.refined(min(trials, key=self.score).modes)
            point = point if order else self._pruned(point)
            is_better = best is None or order or self.score(point) < self.score(best) - 1
            best, misses = (point, 0) if is_better else (best, misses + 1)
        assert best is not None
        return self.refined(best.modes, 40, 0.05)

    def check(self, point: AmbientPoint) -> Check:
        """Whether the whitened power of some stretch of lines is further from 1 than chance would take it."""
        parts = np.array_split(np.einsum("lii->l", point.whitened).real, min(CHECKED_PARTS, len(self.spectra)))
        freedom = self.count * self.spectra.shape[1] * np.array([len(part) for part in parts])
        below = scipy.special.gammainc(freedom, self.count * np.array([part.sum() for part in parts]))
        chance = min(2 * len(parts) * float(np.minimum(below, 1 - below).min()), 1)
        return Check("whiteness", chance > FALSE_ALARM_RATE, chance, True, "" if chance > FALSE_ALARM_RATE else UNEVEN)

    def _extended(self, point: AmbientPoint, room: int) -> list[ModalSum]:
        """The modes with a real pole more, and with a pair more where the whitened spectrum peaks most."""
        angles, size = self.lines.angles, self.spectra.shape[1]
        lag = point.modes.with_mode(complex(-angles[len(angles) // 4]), 1e-3 * point.modes.direct[0], np.ones(size), 0)
        sums, peaks = np.cumsum(np.concatenate([0 * point.whitened[:1], point.whitened]), axis=0), []
        width = max(NARROWEST // self.count, 2)
        while room > 1 and width < len(angles) // 2:
            starts = np.arange(0, len(angles) - width, width // 2)
            values, vectors = np.linalg.eigh((sums[starts + width] - sums[starts]) / width)
            best, excess = values[:, -1].argmax(), max(values[:, -1].max(), 1.1)
            peaks.append((width * (excess - 1 - math.log(excess)), starts[best], width, excess, vectors[best, :, -1]))
            width *= 2
        if not peaks:
            return [lag]
        _, first, width, excess, direction = max(peaks, key=lambda peak: peak[0])
        middle = first + width // 2
        rate = complex((angles[first] - angles[first + width]) / 2, angles[middle])
        c = point.response[middle] @ direction
        pivot = int(np.abs(c).argmax())
        b = direction.conj() * (math.sqrt(excess) - 1) * (self.lines.points[middle] - np.exp(rate)) * c[pivot]
        return [lag, point.modes.with_mode(rate, b, c / c[pivot], pivot)]

    def _pruned(self, point: AmbientPoint) -> AmbientPoint:
        """Without an earlier mode that the latest has made needless. Only the weakest, by Wald's test, is tried."""
        modes, root, evidence = point.modes, self.linearise(point).inverse_root, []
        for places in modes.places.swapaxes(0, 1)[:-1, :, 1 : -len(modes.direct)]:
            own = places[places >= 0]
            evidence.append(np.sum(np.linalg.lstsq(root[:, own].T, point.theta[own], 1e-12)[0] ** 2))
        if not evidence:
            return point
        smaller = self.refined(modes.only(np.arange(len(modes)) != np.argmin(evidence)), 8)
        return self._pruned(smaller) if self.score(smaller) < self.score(point) else point
