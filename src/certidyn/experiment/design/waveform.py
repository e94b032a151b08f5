"""From a spectrum to one period of a signal that can be played."""

import math

import numpy as np

from certidyn.data.arrays import Array
from certidyn.experiment.design.ascent import ascend, soft_maximum
from certidyn.experiment.design.problem import DesignProblem, Grid
from certidyn.experiment.design.spectrum import Spectrum, improve, spread_lines

KEPT_SHARE = 0.985  # of the spectrum's criterion, at which the period is long enough
MOST_STRETCH = 64


def separate(problem: DesignProblem, grid: Grid, spectrum: Spectrum) -> tuple[Grid, Array, Array]:
    """One sinusoid per line, on the shortest multiple of the period that loses little: (grid, lines, amplitudes)."""
    wanted = KEPT_SHARE * problem.criterion.value(problem.information(grid, spectrum.lines, spectrum.amplitudes))
    most = min(problem.most_count, MOST_STRETCH * grid.count, (problem.limits.steps or math.inf) / problem.limits.hold)
    lines, amplitudes = _paired(grid, spectrum)
    options, fine = [], grid
    while True:
        placed, moved = _placed(fine, lines * (fine.count // grid.count), amplitudes, problem.limits.amplitude)
        moved /= math.sqrt(fine.load(placed, moved))
        value = problem.criterion.value(problem.information(fine, placed, moved))
        is_last = 2 * fine.count > most
        if value < wanted and (is_last or value > 0.8 * wanted):
            polished = improve(problem, fine, placed, moved, 100, 25, [])
            polished[fine.is_real(placed)] = _real(polished[fine.is_real(placed)])
            polished /= math.sqrt(fine.load(placed, polished))
            if (better := problem.criterion.value(problem.information(fine, placed, polished))) > value:
                value, moved = better, polished
        options.append((value, fine, placed, moved))
        if value >= wanted or is_last:
            return max(options, key=lambda option: option[0])[1:]
        fine = problem.grid(2 * fine.count)


def with_probes(
    problem: DesignProblem, grid: Grid, lines: Array, amplitudes: Array, share: float, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Move a `share` of the budget to free lines across the band, enough for a model of twice the order."""
    free = np.setdiff1d(grid.lines[~grid.is_real(grid.lines)], lines)
    if not share or not len(free):
        return lines, amplitudes
    probes = probe_lines(free, problem.terms + problem.inputs)
    added = problem.limits.amplitude * np.exp(2j * np.pi * rng.random((len(probes), problem.inputs)))
    added *= math.sqrt(share / grid.load(probes, added))
    lines, amplitudes = np.append(lines, probes), np.vstack([math.sqrt(1 - share) * amplitudes, added])
    return lines, amplitudes / math.sqrt(grid.load(lines, amplitudes))


def probe_lines(lines: Array, terms: int) -> Array:
    return spread_lines(lines, max(10, terms))


def synthesise(count: int, lines: Array, amplitudes: Array) -> Array:
    """One period, (count, inputs), of sinusoids on distinct lines. Each has the power |amplitude|^2."""
    coefficients = np.zeros((count // 2 + 1, amplitudes.shape[1]), complex)
    coefficients[lines] = amplitudes / _weights(count)[lines]
    return np.fft.irfft(coefficients, count, axis=0)


def analyse(values: Array) -> Array:
    """The amplitudes on all lines of one period: the inverse of `synthesise`, and `len(values)` times its adjoint's."""
    return np.fft.rfft(values, axis=0) * _weights(len(values))


def flattest(count: int, lines: Array, amplitudes: Array, rng: np.random.Generator, effort: int = 12) -> Array:
    """One period of these sinusoids, shifted in phase for a low peak.

    It lowers ever higher norms of the signal, from Schroeder's phases or from random ones where those are better.
    """
    unit = np.linalg.norm(amplitudes, axis=0)
    scaled = amplitudes / np.maximum(unit, 0.3 * unit.max())
    is_free = 2 * lines % count > 0

    def turned(phases: Array) -> Array:
        return np.exp(1j * phases * is_free)[:, None]

    def objective(phases: Array, exponent: float) -> tuple[float, Array]:
        shifted = scaled * turned(phases)
        values = synthesise(count, lines, shifted)
        peak, slope = soft_maximum(values**2, exponent)
        pulled = analyse(2 * count * slope * values)[lines]
        return -math.log(peak), is_free * (pulled.conj() * shifted).imag.sum(axis=1)

    powers = np.sum(np.abs(scaled) ** 2, axis=1)
    delays = np.maximum(lines[:, None] - lines, 0) @ powers if len(lines) < 2000 else np.cumsum(np.cumsum(powers))
    starts = 2 * np.pi * (1 - delays / powers.sum() % 1), 2 * np.pi * rng.random(len(lines))
    phases = max(starts, key=lambda start: objective(start, 4)[0])
    for exponent in (4, 32):
        phases = ascend(lambda point: objective(point, exponent), phases, effort)  # noqa: B023
    return synthesise(count, lines, amplitudes * turned(phases))


def _weights(count: int) -> Array:
    return np.where(2 * np.arange(count // 2 + 1) % count, math.sqrt(2), 1)[:, None] / count


def _real(amplitudes: Array) -> Array:
    """The real vector nearest to each complex one, up to a phase."""
    return (amplitudes * np.exp(-0.5j * np.angle(np.sum(amplitudes**2, axis=1, keepdims=True)))).real


def _paired(grid: Grid, spectrum: Spectrum) -> tuple[Array, Array]:
    """Lines without phase carry real directions. A neighbouring line can take two of them, as cosine and sine."""
    is_real = grid.is_real(spectrum.lines)
    lines, amplitudes = list(spectrum.lines[~is_real]), list(spectrum.amplitudes[~is_real])
    for line in np.unique(spectrum.lines[is_real]):
        here = spectrum.amplitudes[spectrum.lines == line]
        _, sizes, directions = np.linalg.svd(np.vstack([here.real, here.imag]), full_matrices=False)
        first, *others = (sizes[:, None] * directions)[sizes > 1e-5 * sizes[0]]
        pairs = [cosine + 1j * sine for cosine, sine in zip(others[::2], [*others[1::2], 0], strict=False)]
        lines += [line] * (1 + len(pairs))
        amplitudes += [first + 0j, *pairs]
    return np.array(lines), np.array(amplitudes)


def _placed(grid: Grid, lines: Array, amplitudes: Array, unit: Array) -> tuple[Array, Array]:
    """Give each sinusoid the nearest free line, strongest first. Only a real one may take a line without phase."""
    free, placed = np.ones(len(grid.lines), bool), np.full(len(lines), -1)
    has_phase = ~grid.is_real(grid.lines)
    for index in np.argsort(-np.linalg.norm(amplitudes / unit, axis=1), kind="stable"):
        usable = free & has_phase if amplitudes[index].imag.any() else free
        if usable.any():
            nearest = np.argmin(np.where(usable, np.abs(grid.lines - lines[index]), grid.count))
            free[nearest], placed[index] = False, grid.lines[nearest]
    return placed[placed >= 0], amplitudes[placed >= 0]
