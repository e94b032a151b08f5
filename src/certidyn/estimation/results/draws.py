"""Systems near a fit's estimate, for following the effect of its uncertainty on any quantity."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from certidyn.data.arrays import Array
from certidyn.guarantees.uncertainty import Form, Uncertainty, apportion
from certidyn.systems.system import System

DRAWS = 48
DRAW_STEP, AXIS_STEP = 1e-2, 1e-3  # of the way to a random draw, and of a standard error along one coordinate


@dataclass(frozen=True)
class Draws:
    """A system of one form, and systems `near` it: a small `step` along each of some directions of the uncertainty.

    Effects are extrapolated from these. Whole draws would leave the curved valley of coefficients that the data allows,
    and so overstate how little is known of the response.
    """

    centre: System
    near: list[System]
    step: float = DRAW_STEP

    @classmethod
    def along_axes(cls, form: Form[Any], point: Array | None = None) -> "Draws":
        """A step along each coordinate of a form, from its estimate or from another point."""
        point = np.zeros(form.size) if point is None else point
        return cls(form.at(point), [form.at(point + step) for step in AXIS_STEP * np.eye(form.size)], AXIS_STEP)

    def linearise(self, quantity: Callable[[Any], Array]) -> tuple[Array, Array]:
        """A quantity at the centre, and its derivatives along the directions, which make up one last axis."""
        value = np.asarray(quantity(self.centre))
        changes = np.reshape([quantity(system) - value for system in self.near], (len(self.near), *value.shape))
        return value, np.moveaxis(changes, 0, -1) / self.step


def draws_of(uncertainty: Uncertainty | None) -> list[Draws]:
    """Random directions from a fixed seed, shared among the forms by their weights."""
    forms, rng = uncertainty.forms() if uncertainty else [], np.random.default_rng(0)
    return [
        Draws(form.at(np.zeros(form.size)), [form.at(DRAW_STEP * z) for z in rng.standard_normal((share, form.size))])
        for form, share in zip(forms, apportion(forms, DRAWS, 0.5) if forms else [], strict=True)
        if share
    ]


def longest_warmup(system: System, draws: Sequence[Draws]) -> int:
    return max([system.warmup, *(one.warmup for form in draws for one in (form.centre, *form.near))])
