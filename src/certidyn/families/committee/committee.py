"""The members of a committee with their weights, and the one plant that they make."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from certidyn.data.arrays import Array
from certidyn.families.committee.members import Blocks, Members
from certidyn.families.committee.modes import matrices
from certidyn.families.committee.reduction import Realisation
from certidyn.families.state_space.signals import Signals

SHARPNESS = 3.0  # a member's weight is its held-out squared error to minus this power
LEAST_WEIGHT = 0.01  # of a set of poles, below which it is left out
DEPARTURE = 0.15  # of the held-out error, by which the reduced plant may differ from the weighted sum


@dataclass(frozen=True, eq=False)
class Panel:
    """The members for one output: `weights` has a row for each of the `sets` of poles, and a column for each fit."""

    blocks: Blocks
    sets: list[Members]
    weights: Array

    @classmethod
    def weighed(cls, blocks: Blocks, sets: Sequence[Members]) -> "Panel":
        """The mean over the blocks is of logarithms, so that one wild block does not decide."""
        scores = np.array([np.log(one.errors).mean(axis=1) for one in sets])
        weights = np.exp(SHARPNESS * (scores.min() - scores))
        kept = np.flatnonzero(weights.sum(axis=1) >= LEAST_WEIGHT * weights.sum())
        return cls(blocks, [sets[index] for index in kept.tolist()], weights[kept] / weights[kept].sum())

    @cached_property
    def scores(self) -> Array:
        """For each block, the logarithm of a typical member's squared error where that block was held out."""
        return np.asarray(sum(weights @ np.log(one.errors) for one, weights in self._pairs))

    @property
    def error(self) -> float:
        return float(np.exp(self.scores.mean() / 2))

    def summed(self) -> tuple[Realisation, Array]:
        """The weighted sum of the members, and its direct term."""
        signals, parts, direct = self.blocks.signals, [], []
        firsts = signals.inputs[signals.edges[:, 0]]
        for one, weights in self._pairs:
            A, B, C, D = matrices(one.poles, (weights @ one.coefficients[:, :-1, 0]).reshape(-1, firsts.shape[1]))
            at_rest = firsts @ np.linalg.solve(np.eye(len(A)) - A, B).T
            parts.append(Realisation(A, B, C, at_rest + np.tensordot(weights, one.starts, 1)))
            direct.append(D)
        return Realisation.joined(parts, shares_output=True), np.sum(direct, axis=0)

    @property
    def _pairs(self) -> list[tuple[Members, Array]]:
        return list(zip(self.sets, self.weights, strict=True))


@dataclass(frozen=True, eq=False)
class Committee:
    """A panel for each output of some `signals`."""

    signals: Signals
    panels: list[Panel]

    @classmethod
    def of(cls, signals: Signals, pole_sets: Sequence[Array]) -> "Committee":
        panels = {}
        for blocks in Blocks.of(signals):
            for output, *sets in zip(blocks.outputs, *map(blocks.members, blocks.resolved(pole_sets)), strict=True):
                panels[output] = Panel.weighed(blocks, sets)
        return cls(signals, [panels[output] for output in sorted(panels)])

    @cached_property
    def plant(self) -> tuple[Realisation, Array]:
        """The reduced sum and its direct term, in the units of the signals. Each output is first reduced alone."""
        allowed = DEPARTURE * np.array([panel.error for panel in self.panels])
        sums, directs = zip(*(panel.summed() for panel in self.panels), strict=True)
        if len(sums) == 1:
            return sums[0].reduced(self.signals, allowed), directs[0]
        parts = [one.reduced(self.signals, allowed[[output]] / 3) for output, one in enumerate(sums)]
        return Realisation.joined(parts, shares_output=False).reduced(self.signals, allowed), np.vstack(directs)
