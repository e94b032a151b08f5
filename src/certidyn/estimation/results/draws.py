"""Draws from a fit's uncertainty, for following its effect on a simulation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from certidyn.guarantees.uncertainty import Uncertainty, apportion
from certidyn.systems.system import System

DRAWS = 48
DRAW_STEP = 0.01


@dataclass(frozen=True)
class Draws:
    """The estimate of one form of model, and systems a `DRAW_STEP` of the way to its draws.

    Effects are extrapolated from these. Whole draws would leave the curved valley of coefficients that the data allows,
    and so overstate how little is known of the response.
    """

    centre: System
    near: list[System]


def draws_of(uncertainty: Uncertainty | None) -> list[Draws]:
    forms, rng = uncertainty.forms() if uncertainty else [], np.random.default_rng(0)
    return [
        Draws(form.at(np.zeros(form.size)), [form.at(DRAW_STEP * z) for z in rng.standard_normal((share, form.size))])
        for form, share in zip(forms, apportion(forms, DRAWS, 0.5) if forms else [], strict=True)
        if share
    ]


def longest_warmup(system: System, draws: Sequence[Draws]) -> int:
    return max([system.warmup, *(one.warmup for form in draws for one in (form.centre, *form.near))])
