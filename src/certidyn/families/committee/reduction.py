"""The smallest system that follows a large one on the logged inputs, by balanced truncation."""

from typing import NamedTuple

import numpy as np

from certidyn.data.arrays import Array
from certidyn.families.state_space.signals import Signals
from certidyn.families.state_space.structure import MOST_STATES
from certidyn.guarantees.noise import covariance_root
from certidyn.systems.linear_system import LinearSystem


class Realisation(NamedTuple):
    """A stable x[t+1] = A x[t] + B u[t], seen through C, with the first state of each stretch in a row of `starts`."""

    A: Array
    B: Array
    C: Array
    starts: Array

    @classmethod
    def joined(cls, parts: list["Realisation"], *, shares_output: bool) -> "Realisation":
        """Systems with the same inputs, whose outputs are added up or else stand side by side."""
        from scipy.linalg import block_diag

        A, B, C, starts = zip(*parts, strict=True)
        return cls(block_diag(*A), np.vstack(B), np.hstack(C) if shares_output else block_diag(*C), np.hstack(starts))

    def states(self, signals: Signals) -> Array:
        from certidyn.systems.kernels import propagate

        offset, pairs = np.zeros(len(self.A)), zip(self.starts, signals.edges, strict=True)
        return np.vstack(
            [propagate(self.A, self.B, offset, start, signals.inputs[a : b - 1]) for start, (a, b) in pairs]
        )

    def reduced(self, signals: Signals, allowed: Array) -> "Realisation":
        """The lowest order whose free run departs from this one's by no more than is `allowed` for each output.

        The states that matter are those that the logged inputs reach, or that white inputs would.
        """
        states = self.states(signals)
        response = states @ self.C.T
        reached = states.T @ states / len(states) + LinearSystem(self.A, self.B).gramian(len(states), input_cov=1)
        seen = LinearSystem(self.A.T, self.C.T / allowed).gramian(len(states), input_cov=1)
        reached, seen = covariance_root(reached), covariance_root(seen)
        left, values, right = np.linalg.svd(seen.T @ reached)
        rank = max(int(np.sum(values > 1e-10 * values[0])), 1)
        scales = np.sqrt(values[:rank]) + 1e-150
        into, back = (seen @ left[:, :rank] / scales).T, reached @ right[:rank].T / scales
        A, B, C, starts = into @ self.A @ back, into @ self.B, self.C @ back, self.starts @ into.T
        best, least = self, np.inf
        for order in range(1, min(rank, MOST_STATES) + 1):
            if np.abs(np.linalg.eigvals(A[:order, :order])).max() < 1:
                trial = Realisation(A[:order, :order], B[:order], C[:, :order], starts[:, :order])
                departure = np.max(np.std(trial.states(signals) @ trial.C.T - response, axis=0) / allowed)
                if departure < least:
                    best, least = trial, departure
                if departure < 1:
                    break
        return best
