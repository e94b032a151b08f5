"""Gaussian regressions among which a hidden Markov chain switches."""

import math
from typing import NamedTuple

import numpy as np

from certidyn.data.arrays import Array
from certidyn.regression.spans import cache_spans
from certidyn.systems.modes import stationary_distribution

LEAST_LOG_DENSITY = -600.0  # below the likeliest mode's, so that no row is impossible


class Mixture(NamedTuple):
    """In mode i, the targets are `coefficients[i]` times the terms, plus noise of covariance `covariances[i]`.

    The methods take rows as `columns`, (terms + targets, rows). The chain is stationary at each row marked in `starts`.
    """

    coefficients: Array
    covariances: Array
    transition: Array

    @property
    def residual_maps(self) -> Array:
        """For each mode, the matrix that takes a row to its residual."""
        identity = np.broadcast_to(np.eye(self.covariances.shape[1]), self.covariances.shape)
        return np.concatenate([-self.coefficients, identity], axis=2)

    def log_densities(self, columns: Array) -> Array:
        """The log of the density of each row's targets in each mode, (modes, rows)."""
        roots = np.linalg.cholesky(self.covariances)
        logs = np.empty((len(roots), columns.shape[1]))
        maps = np.linalg.solve(roots, self.residual_maps) * math.sqrt(0.5)
        peaks = -0.5 * np.log(2 * math.pi * roots.diagonal(axis1=1, axis2=2) ** 2).sum(axis=1, keepdims=True)
        for span in cache_spans(columns.shape[1], min(len(columns), 16)):
            whitened = maps @ columns[:, span]
            np.subtract(peaks, np.einsum("mij,mij->mj", whitened, whitened), out=logs[:, span])
        return logs

    def filter(self, columns: Array, starts: Array) -> tuple[Array, float]:
        """The chances of each row's mode given the rows up to it, (modes, rows), and the log-likelihood."""
        from certidyn.families.jump.chain_kernels import forward

        weights, level = self.log_densities(columns), 0.0
        for span in cache_spans(*weights.shape[::-1]):
            own = weights[:, span]
            peaks = own.max(axis=0)
            own -= peaks
            np.exp(np.maximum(own, LEAST_LOG_DENSITY, out=own), out=own)
            level += float(peaks.sum())
        transition = np.array(self.transition, order="C")
        return weights, forward(weights, starts, transition, stationary_distribution(transition)) + level

    def smooth(self, columns: Array, starts: Array, edges: Array | None = None) -> tuple[Array, Array, float]:
        """The chances given all rows, the expected switches in each batch between `edges`, and the log-likelihood."""
        from certidyn.families.jump.chain_kernels import backward

        weights, log_likelihood = self.filter(columns, starts)
        edges = np.array([0, len(starts)]) if edges is None else edges
        return weights, backward(weights, starts, np.array(self.transition, order="C"), edges), log_likelihood
