"""The structure for a nonlinear plant whose state is hidden."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from certidyn.data.arrays import Array, as_count, as_flag, as_positive, assign
from certidyn.data.errors import InputError
from certidyn.data.trajectory import Channels
from certidyn.families.arx.structure import PerInput, for_each_input
from certidyn.families.nonlinear_state_space.system import NetworkSystem
from certidyn.families.state_space.structure import StateSpace, shifts
from certidyn.regression.layout import Layout, Term
from certidyn.systems.structure import Structure


@dataclass(frozen=True, eq=False, init=False)
class NonlinearStateSpace(Structure):
    """[x[t+1]; y[t]] = M [z; tanh(W z)] with z = [x[t]; u[t]; 1]: a linear model of `order` states, plus tanh `units`.

    `fit` minimises the free-run error, and chooses on held-out rows whatever is left as None. Each sample of `delay`
    beyond 1 moves an input one sample later. `warmup` rows set the state of a free run.

    `seconds` is the time budget, which by default grows with the rows from 9 s to a minute. The search counts its work
    and does not read the clock, so that the same call gives the same model, and a slow machine takes longer.
    `rng` seeds the random starts. `progress` shows a bar, by default on a terminal or in a notebook.
    """

    order: int | None
    units: int | None
    delay: PerInput
    warmup: int | None
    seconds: float | None
    rng: int
    progress: bool | None
    skips_readings = True
    can_saturate = True

    def __init__(
        self,
        order: int | None = None,
        units: int | None = None,
        *,
        delay: int | Sequence[int] | None = None,
        warmup: int | None = None,
        seconds: float | None = None,
        rng: int = 0,
        progress: bool | None = None,
    ) -> None:
        linear = StateSpace(order, delay=delay)
        assign(
            self,
            order=linear.order,
            units=None if units is None else as_count(units, "units"),
            delay=linear.delay,
            warmup=None if warmup is None else as_count(warmup, "warmup", 1),
            seconds=None if seconds is None else as_positive(seconds, "seconds"),
            rng=as_count(rng, "rng"),
            progress=None if progress is None else as_flag(progress, "progress"),
        )

    @property
    def kept(self) -> tuple[str, ...]:
        return "centre", "scale", "limits", "anchors"

    def describe(self) -> str:
        settings = {"order": self.order, "units": self.units, "delay": self.delay if np.any(self.delay) else None}
        shown = ", ".join(f"{name} {value}" for name, value in settings.items() if value is not None)
        return f"nonlinear state space ({shown})" if shown else "nonlinear state space"

    def delays(self, channels: Channels) -> tuple[int, ...] | None:
        return for_each_input(self.delay, "delay", channels)

    def layout(self, channels: Channels) -> Layout:
        """One row that holds M and then W, which act on standardised signals."""
        terms = tuple(
            Term(f"{name}[{row},{column}]", "feature", name)
            for name, shape in zip("MW", self._shapes(channels), strict=True)
            for row, column in np.ndindex(shape)
        )
        return Layout(terms, ("weights",), np.full((1, len(terms)), np.nan), 1, target_time="")

    def system(self, layout: Layout, coefficients: Array, noise_cov: Array, channels: Channels) -> NetworkSystem:
        (outer, inner), outputs = self._shapes(channels), len(channels.measured)
        M, W = np.split(coefficients.ravel(), [outer[0] * outer[1]])
        moved = tuple(shifts(self.delays(channels) or (0,) * len(channels.inputs)))
        return NetworkSystem(
            M=M.reshape(outer),
            W=W.reshape(inner),
            shifts=moved,
            centre=np.zeros(len(moved) + outputs),
            scale=np.ones(len(moved) + outputs),
            limits=np.outer([-np.inf, np.inf], np.ones(outputs)),
            anchors=np.zeros((1, outer[0] - outputs)),
            noise_cov=noise_cov,
            dt=channels.dt,
            warmup=self.warmup or max(moved) + outer[0],
        )

    def _shapes(self, channels: Channels) -> tuple[tuple[int, int], tuple[int, int]]:
        if self.order is None or self.units is None:
            raise InputError("Only fit can choose a size. Give NonlinearStateSpace its order and units here.")
        size = self.order + len(channels.inputs) + 1
        return (self.order + len(channels.measured), size + self.units), (self.units, size)
