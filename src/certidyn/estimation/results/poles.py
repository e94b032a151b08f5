"""The time constants and modes of a linear fit, and how the poles of one system answer to those of another."""

from dataclasses import dataclass

import numpy as np

from certidyn.data.arrays import Array, Frozen
from certidyn.guarantees.interval import Interval
from certidyn.systems.linear_system import LinearSystem

SMALLEST_POLE = 1e-6  # anything faster is a delay, not a time constant


@dataclass(frozen=True, eq=False)
class TimeConstants(Interval):
    """One time constant per real pole or complex pair, slowest first; infinite for a pole that does not decay.

    `damping` and `period` belong to those of the `poles` that oscillate, in the same order.
    """

    poles: Array
    damping: Interval
    period: Array


@dataclass(frozen=True, eq=False)
class Modes(Frozen):
    """The oscillating modes, by rising natural `frequency` in cycles per unit of time, with their `damping` ratios.

    `shape` is (modes, outputs): how far each output swings in phase with the one that swings most, which has 1. Its
    bounds are large-sample ones.
    """

    frequency: Interval
    damping: Interval
    shape: Interval

    def __len__(self) -> int:
        return len(self.frequency.value)


def decay_times(moduli: Array, dt: float) -> Array:
    """The time constants of poles with these moduli; infinite for those that do not decay."""
    with np.errstate(divide="ignore"):
        return np.where(moduli < 1, -dt / np.log(moduli), np.inf)


def rates_of(poles: Array) -> Array:
    """The continuous-time poles, per sample."""
    return np.log(np.where(poles == 0, 1e-300, poles).astype(complex))


def swing_of(poles: Array) -> Array:
    """The natural frequency in cycles per sample, and the damping ratio, of each pole."""
    rates = rates_of(poles)
    return np.array([np.abs(rates) / (2 * np.pi), -rates.real / np.maximum(np.abs(rates), 1e-300)])


def matched_moduli(own: Array, other: Array, slowest: float) -> Array:
    """For each of one system's poles, the modulus of the other's pole that answers to it, or 0 if none does.

    Both lists run from the slowest, and stay in that order. Rates below `slowest` per sample count as alike.
    """
    own, other = (np.abs(poles[np.abs(poles) > SMALLEST_POLE]) for poles in (own, other))
    if len(own) == len(other):
        return other
    first, second = (np.log(np.maximum(-np.log(moduli), slowest)) for moduli in (own, other))
    rows, columns = _assignment((first[:, None] - second) ** 2)
    matched = np.zeros(len(own))
    matched[np.sort(rows)] = other[np.sort(columns)]
    return matched


def matched_swings(swings: Array, other: Array) -> Array:
    """For each oscillating pole, the position among the other system's poles of the nearest, which may be real."""
    upper = np.flatnonzero(other.imag >= 0)
    gaps = np.abs(rates_of(swings)[:, None] - rates_of(other[upper]))
    nearest = gaps.argmin(axis=1)
    if len(set(nearest.tolist())) < len(nearest):
        rows, columns = _assignment(gaps**2)
        nearest[rows] = columns
    return np.asarray(upper[nearest])


def shapes_of(system: LinearSystem, swings: Array) -> Array:
    """The complex swing of each output in the system's modes that answer to these poles, (modes, outputs)."""
    plant = system.prompt
    if not plant.state_size:
        return np.full((len(swings), plant.output_size), np.nan)
    poles, motions = np.linalg.eig(plant.A)
    return np.asarray((plant.C @ motions[:, matched_swings(swings, poles)]).T)


def swing_in_discs(poles: Array, radii: Array, largest: Array) -> tuple[Array, Array]:
    """Bounds on `swing_of` over discs, from the annular sector that holds each."""
    moduli, angles = np.abs(poles), np.angle(poles)
    turn = np.where(radii < moduli, np.arcsin(np.minimum(radii / moduli, 1)), np.pi)
    inner, outer = np.clip([moduli - radii, largest], 1e-300, 1e300)
    corners = [
        swing_of(modulus * np.exp(1j * np.clip(angle, 0, np.pi)))
        for modulus in (inner, outer, np.clip(1, inner, outer))
        for angle in (angles - turn, angles + turn)
    ]
    return np.min(corners, axis=0), np.max(corners, axis=0)


def _assignment(costs: Array) -> tuple[Array, Array]:
    """The cheapest pairing of rows with columns. It is mostly plain to see, which spares the import."""
    rows, columns = costs.shape
    if 0 < rows <= columns and len(set(nearest := costs.argmin(axis=1).tolist())) == rows:
        return np.arange(rows), np.array(nearest)
    if 0 < columns < rows and len(set(nearest := costs.argmin(axis=0).tolist())) == columns:
        return np.sort(nearest), np.argsort(nearest)
    from scipy.optimize import linear_sum_assignment

    return linear_sum_assignment(costs)
