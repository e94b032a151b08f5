"""The uncertainty of a committee: its members, each with the scatter of its fits when a block is left out."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from certidyn.data.arrays import Array, Frozen
from certidyn.families.committee.committee import Committee, Panel
from certidyn.families.committee.members import BLOCKS
from certidyn.families.committee.modes import matrices
from certidyn.guarantees.uncertainty import Form, Uncertainty
from certidyn.systems.delays import DelayedSystem
from certidyn.systems.disturbance import Disturbance
from certidyn.systems.linear_system import LinearSystem

FORMS = 16  # so many members of each output stand for all


@dataclass(frozen=True, eq=False)
class Member(Frozen):
    """One fit of one output. `poles` has a row of the real and the imaginary part for each mode.

    The `coefficients` are in the log's units: a row of inputs for each state, then the direct term, and last the
    level. The rows of `root`, summed with standard Gaussian weights, give their error.
    """

    poles: Array
    coefficients: Array
    root: Array


@dataclass(frozen=True, eq=False)
class Surroundings(Frozen):
    """What a committee's plant and all its members share. They act on the inputs less their `levels`, `shifts` late."""

    levels: Array
    shifts: tuple[int, ...]
    disturbance: Disturbance | None
    noise_cov: Array
    dt: float
    warmup: int

    def system(self, A: Array, B: Array, C: Array, D: Array, level: Array) -> LinearSystem:
        """A plant, joined with the disturbance."""
        own, outputs = len(A), len(C)
        extra = self.disturbance or Disturbance(np.empty((0, 0)), np.empty((outputs, 0)), np.empty((0, outputs)))
        size = own + len(extra.A)
        whole, driven, gain = np.zeros((size, size)), np.zeros((size, B.shape[1])), np.zeros((size, outputs))
        whole[:own, :own], whole[own:, own:], driven[:own], gain[own:] = A, extra.A, B, extra.K
        core = LinearSystem(
            whole,
            driven,
            np.hstack([C, extra.C]),
            D,
            offset=-driven @ self.levels,
            output_offset=level - D @ self.levels,
            K=gain,
            noise_cov=self.noise_cov,
            dt=self.dt,
            warmup=self.warmup,
            disturbance_size=size - own,
            at_rest=True,
        )
        inputs = len(self.shifts)
        return DelayedSystem(core, range(inputs), self.shifts, inputs) if any(self.shifts) else core


@dataclass(frozen=True, eq=False)
class CommitteeDraws(Uncertainty[LinearSystem]):
    """Equally likely `choices` of one member for each output."""

    choices: tuple[tuple[Member, ...], ...]
    surroundings: Surroundings
    confidence: float

    @classmethod
    def of(cls, committee: Committee, surroundings: Surroundings, confidence: float) -> "CommitteeDraws":
        rng = np.random.default_rng(0)
        columns = [_chosen(panel, output, rng) for output, panel in enumerate(committee.panels)]
        return cls(tuple(zip(*columns, strict=True)), surroundings, confidence)

    def forms(self) -> list[Form[LinearSystem]]:
        """Several members' scatter is pooled, so it has more degrees of freedom than one member's blocks."""
        size, weight = BLOCKS * len(self.choices[0]), 1 / len(self.choices)
        return [Form(weight, size, partial(self._at, members), 2 * BLOCKS) for members in self.choices]

    def after(self, growth: float) -> Self:
        """The members stay as far apart, since it is not known which the new data will favour."""
        share = 1 / math.sqrt(growth)
        choices = tuple(tuple(replace(one, root=share * one.root) for one in members) for members in self.choices)
        return replace(self, choices=choices)

    def _at(self, members: tuple[Member, ...], point: Array) -> LinearSystem:
        from scipy.linalg import block_diag

        parts, levels, inputs = [], [], len(self.surroundings.levels)
        for one, weights in zip(members, point.reshape(len(members), -1), strict=True):
            coefficients = one.coefficients + weights @ one.root
            parts.append(matrices(one.poles @ [1, 1j], coefficients[:-1].reshape(-1, inputs)))
            levels.append(coefficients[-1])
        A, B, C, D = zip(*parts, strict=True)
        return self.surroundings.system(block_diag(*A), np.vstack(B), block_diag(*C), np.vstack(D), np.array(levels))


def _chosen(panel: Panel, output: int, rng: np.random.Generator) -> list[Member]:
    """Members in proportion to their weights, with the heaviest first."""
    signals, weights = panel.blocks.signals, panel.weights.ravel()
    inputs, ranked = signals.inputs.shape[1], np.argsort(-weights)
    picks = ranked[np.searchsorted(np.cumsum(weights[ranked]), (np.arange(FORMS) + 0.5) / FORMS)]
    members = []
    for pick in [picks[0], *rng.permutation(picks[1:])]:
        index, fit = np.unravel_index(pick, panel.weights.shape)
        poles, fitted = panel.sets[index].poles, panel.sets[index].coefficients[fit].T
        units = (
            np.append(np.resize(1 / signals.scale[:inputs], fitted.shape[1] - 1), 1) * signals.scale[inputs + output]
        )
        whole, *left_out = fitted * units
        root = math.sqrt((BLOCKS - 1) / BLOCKS) * (left_out - whole)
        whole[-1] += signals.centre[inputs + output]
        members.append(Member(np.column_stack([poles.real, poles.imag]), whole, root))
    return members
