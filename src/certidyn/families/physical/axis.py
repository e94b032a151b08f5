"""A motor or an axis: an inertia with viscous and Coulomb friction."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from certidyn.data.arrays import Array, assign
from certidyn.data.errors import InputError, unknown_name
from certidyn.data.functions import UserFunction
from certidyn.data.gaps import interpolated
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.options import Options
from certidyn.estimation.results.result import Result
from certidyn.families.grey_box.fit import fit_grey_box
from certidyn.families.grey_box.structure import GreyBox
from certidyn.families.physical.ready import ReadyModel
from certidyn.systems.parameters import Guesses, Parameter, as_parameters

CREEP = 0.005  # of the top speed
NEAR = 1.2  # the least averaging whose misfit is within this factor of the best is taken
SPAN_SHARES = (1 / 2000, 1 / 500, 1 / 120, 1 / 30)  # of a stretch


def position_rates(x: Array, u: Array, p: Any) -> list[float]:
    return [x[1], (u[0] - p.viscous * x[1] - p.coulomb * np.tanh(x[1] / p.creep) - p.offset) / p.inertia]


def speed_rate(x: Array, u: Array, p: Any) -> list[float]:
    return [(u[0] - p.viscous * x[0] - p.coulomb * np.tanh(x[0] / p.creep) - p.offset) / p.inertia]


EQUATIONS = {
    "position": UserFunction("certidyn.axis_position", position_rates),
    "speed": UserFunction("certidyn.axis_speed", speed_rate),
}


@dataclass(frozen=True, eq=False, init=False)
class Axis(ReadyModel):
    """inertia dv/dt = force - viscous v - coulomb sign(v) - offset, for one input, the force or torque.

    The sensor `measures` the "position" or the "speed"; left out, the log decides. The sign is rounded off below the
    speed `creep`. If the axis moves one way only, `coulomb` holds the offset too. `parameters` and `noise` are as for
    `GreyBox`, and no guess is needed.
    """

    measures: str | None
    parameters: tuple[Parameter, ...]
    noise: str | None

    def __init__(self, measures: str | None = None, *, parameters: Guesses = (), noise: str | None = None) -> None:
        if measures is not None and measures not in EQUATIONS:
            raise unknown_name("measurement", str(measures), EQUATIONS)
        assign(self, measures=measures, parameters=as_parameters(parameters, "parameters"))
        assign(self, noise=GreyBox(speed_rate, (), noise=noise).noise)
        self.check_names(("inertia", "viscous", "coulomb", "offset", "creep"))

    def describe(self) -> str:
        return "axis model"

    def fit(self, runs: Sequence[Trajectory], options: Options) -> Result:
        parts = self.stretches(runs, [1], "one position or speed, and one force or torque")
        names = [self.measures] if self.measures else list(EQUATIONS)
        balances = {(name, share): _balance(parts, name, share) for share in SPAN_SHARES for name in names}
        near = NEAR * min(balance[0] for balance in balances.values())
        measures, share = next(key for key, balance in balances.items() if balance[0] <= near)
        misfit, (inertia, viscous, coulomb, offset), speeds = balances[measures, share]
        if math.isinf(misfit):
            raise InputError(
                f"{runs[0].names[0]} does not speed up with {runs[0].input_names[0]}. Check that the two have the same "
                "sign, and that the force varies."
            )
        top, force = np.abs(speeds).max(), max(np.nanmax(np.abs(part.drive)) for part in parts)
        is_one_way = min(speeds.max(), -speeds.min()) < 0.05 * top
        if is_one_way:
            coulomb += offset * np.sign(speeds.mean())
        # A sharper sign would need many more steps of the integrator.
        creep = max(CREEP * top, abs(coulomb) / inertia * runs[0].dt / 16)
        guesses = {
            "inertia": (inertia, 1e-3 * inertia, np.inf),
            "viscous": (max(viscous, 0.01 * force / top), 0, np.inf),
            "coulomb": (max(coulomb, 0.01 * force), -np.inf if is_one_way else 0, np.inf),
            "offset": (0, 0, 0)
            if is_one_way
            else (math.copysign(max(abs(offset), 0.01 * force), offset), -np.inf, np.inf),
            "creep": (creep,) * 3,
        }
        speed = {"speed": math.copysign(max(abs(speeds[0]), 0.05 * top), speeds[0])}
        initial = {"position": 0.0} | speed if measures == "position" else speed
        # Under an unlogged force or a controller, a free run turns at the wrong times, so the readings correct it.
        settings: dict[str, Any] = {"noise": self.noise, "corrected": self.noise != "none", "restarts": 0}
        model = GreyBox(EQUATIONS[measures], self.with_given(guesses), initial=initial, **settings)
        return fit_grey_box(model, runs, options)


def _balance(parts: list[Trajectory], measures: str, share: float) -> tuple[float, Array, Array]:
    """The balance of forces, averaged over a `share` of each stretch: its misfit, its coefficients and the speeds."""
    rows = []
    for part in parts:
        span, values = max(round(share * len(part)), 1), interpolated(part.measured, len(part))[:, 0]
        speed = np.diff(_smoothed(values, span)) / part.dt if measures == "position" else _smoothed(values, span)
        force = _smoothed(part.drive[:-1, 0], span)
        force = (force[1:] + force[:-1]) / 2 if measures == "position" else force
        middle = (speed[1:] + speed[:-1]) / 2
        columns = np.diff(speed) / part.dt, middle, np.sign(middle), np.ones(len(middle)), force
        rows.append(np.column_stack([_smoothed(column, span) for column in columns]))
    table = np.vstack(rows)
    sizes = np.linalg.norm(table, axis=0) + 1e-300
    coefficients = np.linalg.lstsq(table[:, :4] / sizes[:4], table[:, 4], rcond=1e-8)[0] / sizes[:4]
    misfit = np.std(table[:, 4] - table[:, :4] @ coefficients) / (np.std(table[:, 4]) + 1e-300)
    return float(misfit) if coefficients[0] > 0 else math.inf, coefficients, table[:, 1]


def _smoothed(values: Array, span: int) -> Array:
    sums = np.cumsum(np.append(0, values - values[0]))
    return np.asarray(values[0] + (sums[span:] - sums[:-span]) / span)
