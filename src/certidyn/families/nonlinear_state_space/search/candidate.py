"""A network under training."""

import math
from dataclasses import dataclass, replace

import numpy as np

from certidyn.data.arrays import Array
from certidyn.families.nonlinear_state_space.free_run_error import FreeRunError, Trial
from certidyn.families.nonlinear_state_space.network import Network
from certidyn.regression.solvers.levenberg import minimise

ANCHORS = 32
FIRST_REACH = 0.3


@dataclass(frozen=True, eq=False)
class Candidate:
    """A network whose states have unit variance, with the `starts` of some pieces and `anchors`, states it visited.

    `steps` is how far each state moves in a sample, and `noise` each output's error in training. `lineage` is shared
    by the networks that grew from one random start. `held_out` is the error on rows that it was not trained on, and
    `score` ranks it.
    """

    network: Network
    starts: Array
    anchors: Array
    steps: Array
    noise: Array
    ridge: float = 1.0
    lineage: int = 0
    held_out: float = math.inf
    score: float = math.inf

    @classmethod
    def of(cls, network: Network, starts: Array) -> "Candidate":
        """A network that has not been run yet."""
        return cls(network, starts, starts, np.ones(network.order), np.ones(len(network.M) - network.order))

    @property
    def sizes(self) -> Array:
        """The units in which a step of theta is measured. A weight on a slow state has a large effect."""
        M = np.ones(self.network.M.shape)
        M[: self.network.order] = np.sqrt(self.steps)[:, None]
        return np.append(M, np.ones(self.network.W.size))

    @property
    def charges(self) -> Array:
        """The ridge on each entry of theta. It falls most on what the units add to the state, in its own steps."""
        network, ridge = self.network, self.ridge
        M = np.full(network.M.shape, min(3 * ridge, 1.0))
        M[: network.order] = ridge / self.steps[:, None]
        M[:, : network.W.shape[1]] = 0.1
        return np.append(M, np.full(network.W.size, min(3 * ridge, max(ridge / 2, 1.0))))

    def descended(self, problem: FreeRunError, iterations: int) -> tuple["Candidate", float, int]:
        """The candidate after some steps downhill, its cost, and how many steps it took."""
        point, steps, _ = minimise(
            problem,
            problem.trial(self.network, self.starts),
            iterations=iterations,
            tolerance=0.5 + 1e-4 * problem.counted.sum(),
            units=self.sizes,
            reach=FIRST_REACH,
        )
        return self.at(point) if math.isfinite(point.cost) else self, point.cost, steps

    def at(self, point: Trial) -> "Candidate":
        """In the basis in which the states are uncorrelated and of unit variance, and their steps are uncorrelated."""
        states = point.table[:, : point.network.order]
        centre = states.mean(axis=0)
        values, vectors = np.linalg.eigh((states - centre).T @ (states - centre) / len(states))
        root = vectors * np.sqrt(np.maximum(values, 1e-8 * values[-1] + 1e-20))
        moves = np.diff(states, axis=0) @ np.linalg.inv(root).T
        squares, turn = np.linalg.eigh(moves.T @ moves / len(moves))
        root = root @ turn
        visited = states[np.linspace(0, len(states) - 1, ANCHORS).astype(int)]
        starts, anchors = (np.linalg.solve(root, (part - centre).T).T for part in (point.starts, visited))
        return replace(
            self,
            network=point.network.in_basis(centre, root),
            starts=starts,
            anchors=anchors,
            steps=np.sqrt(squares.clip(1e-8, 1)),
            noise=point.noise,
        )
