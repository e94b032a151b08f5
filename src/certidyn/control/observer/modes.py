"""The chances of the modes of a system that switches, from one row to the next."""

from typing import Any

import numpy as np

from certidyn.data.arrays import Array


class ModeChances:
    """`table` has a row for each mode: its chance in the last step, and the state to which it would have led.

    Those states are NaN after a row with a missing reading. A system without modes counts as having one.
    """

    def __init__(self, system: Any) -> None:
        self.system = system
        self.table = np.full((len(system.modes), 1 + system.state_size), np.nan)
        self.table[:, 0] = system.stationary_distribution if system.modes else 1

    def indices(self, modes: Array | None, rows: int) -> Array:
        """The position of each row's mode, or -1 where it is not known."""
        return np.full(rows, -1) if modes is None or self.system.has_hidden_modes else self.system.indices(modes)

    def take(self, readings: Array, index: int) -> Array:
        """The chances in the step from a row, whose readings show which mode led to it."""
        if not self.system.modes:
            return np.ones(1)
        chances, errors = self.table[:, 0], readings - self.table[:, 1:]
        if index >= 0:
            chances[:] = np.arange(len(chances)) == index
            return chances
        if np.isfinite(errors).all():
            covariances = self.system.mode_noise_cov
            distances = np.einsum("mi,mij,mj->m", errors, np.linalg.pinv(covariances), errors)
            deviances = distances + np.linalg.slogdet(covariances)[1] - 2 * np.log(chances + 1e-300)
            chances[:] = np.exp((deviances.min() - deviances) / 2) if np.isfinite(deviances).all() else chances
        chances[:] = chances @ self.system.transition / chances.sum()
        return chances

    def noise(self, following: Array, readings: Array) -> Array:
        """The covariance of the next state, given the one `following` under each mode. It keeps those."""
        chances = self.table[:, 0]
        self.table[:, 1:] = following if np.isfinite(readings).all() else np.nan
        apart = following - chances @ following
        return np.asarray(np.tensordot(chances, self.system.mode_noise_cov, 1) + apart.T * chances @ apart)
