"""The uncertainty of a committee: its members, each with the scatter of its fits when a block is left out."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from certidyn.data.arrays import Array, Frozen
from certidyn.families.committee.committee import Committee, Panel
from certidyn.families.committee.members import BLOCKS
from certidyn.families.committee.modes import matrices, state_count
from certidyn.guarantees.uncertainty import Form, Uncertainty
from certidyn.systems.disturbance import Disturbance, joined
from certidyn.systems.linear_system import DelayedSystem, LinearSystem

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

    def system(self, modes: LinearSystem, B: Array, D: Array, level: Array) -> LinearSystem:
        """The plant that has the A and C of some `modes`, joined with the disturbance."""
        entry = {"B": B, "D": D, "offset": -B @ self.levels, "output_offset": level - D @ self.levels}
        settings = {"noise_cov": self.noise_cov, "dt": self.dt, "warmup": self.warmup, "at_rest": True}
        plant = modes.unchecked(**entry, **settings, K=np.zeros(modes.C.T.shape))
        vars(plant).update(poles=modes.poles, whole_split=modes.whole_split)  # the same, and costly to find again
        core, inputs = joined(plant, self.disturbance), len(self.shifts)
        return DelayedSystem(core, range(inputs), self.shifts, inputs) if any(self.shifts) else core


@dataclass(frozen=True, eq=False)
class CommitteeDraws(Uncertainty[LinearSystem]):
    """Equally likely `choices` of one member for each output."""

    choices: tuple[tuple[Member, ...], ...]
    surroundings: Surroundings
    confidence: float
    is_resampled = True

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
        """A draw differs from its members' own system only in how the inputs enter, so it shares that one's poles."""
        inputs, own = len(self.surroundings.levels), self._plants[members]
        drawn = [
            one.coefficients + weights @ one.root
            for one, weights in zip(members, point.reshape(len(members), -1), strict=True)
        ]
        tables = [coefficients[:-1].reshape(-1, inputs) for coefficients in drawn]
        B, D = own.B * np.vstack([table[:-1] for table in tables]), np.array([table[-1] for table in tables])
        return self.surroundings.system(own, B, D, np.array([coefficients[-1] for coefficients in drawn]))

    @cached_property
    def _plants(self) -> dict[tuple[Member, ...], LinearSystem]:
        """For each choice, the plant in which every coefficient is 1."""
        from scipy.linalg import block_diag

        plants = {}
        for members in self.choices:
            poles = [one.poles @ [1, 1j] for one in members]
            A, B, C, _ = zip(*(matrices(own, np.ones((state_count(own) + 1, 1))) for own in poles), strict=True)
            plants[members] = LinearSystem(block_diag(*A), np.vstack(B), block_diag(*C))
        return plants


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
