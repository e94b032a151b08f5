"""A heated body or room as a network of one to three nodes (Bacher and Madsen, "Identifying suitable models for the
heat dynamics of buildings").
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from certidyn.data.arrays import Array, as_count, assign
from certidyn.data.errors import InputError
from certidyn.data.functions import UserFunction
from certidyn.data.gaps import filled
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.options import Options
from certidyn.estimation.results.iterative import IterativeResult
from certidyn.estimation.results.response_summary import response_sections
from certidyn.estimation.results.result import Result
from certidyn.estimation.results.sections import Section
from certidyn.families.grey_box.fit import fit_best
from certidyn.families.grey_box.structure import GreyBox
from certidyn.families.physical.ready import ReadyModel
from certidyn.systems.parameters import Guesses, Parameter, as_parameters

# In each equation x[0] is the measured temperature, u[0] the power, and u[1] the ambient temperature if logged.


def body(x: Array, u: Array, p: Any) -> list[float]:
    outside = p.ambient + (u[1] if len(u) > 1 else 0.0)
    return [(u[0] - p.loss * (x[0] - outside)) / p.capacity]


def body_and_heater(x: Array, u: Array, p: Any) -> list[float]:
    outside = p.ambient + (u[1] if len(u) > 1 else 0.0)
    return [(x[1] - p.loss * (x[0] - outside)) / p.capacity, (u[0] - x[1]) / p.heater_lag]


def body_and_wall(x: Array, u: Array, p: Any) -> list[float]:
    outside = p.ambient + (u[1] if len(u) > 1 else 0.0)
    inner, outer = p.loss * (x[0] - x[1]) / p.inner_share, p.loss * (x[1] - outside) / (1 - p.inner_share)
    return [(u[0] - inner) / p.capacity, (inner - outer) / p.wall_capacity]


def body_wall_and_heater(x: Array, u: Array, p: Any) -> list[float]:
    outside = p.ambient + (u[1] if len(u) > 1 else 0.0)
    inner, outer = p.loss * (x[0] - x[1]) / p.inner_share, p.loss * (x[1] - outside) / (1 - p.inner_share)
    return [(x[2] - inner) / p.capacity, (inner - outer) / p.wall_capacity, (u[0] - x[2]) / p.heater_lag]


EQUATIONS = {
    nodes: UserFunction(f"certidyn.thermal_{function.__name__}", function)
    for nodes, function in {
        (): body,
        ("heater",): body_and_heater,
        ("wall",): body_and_wall,
        ("wall", "heater"): body_wall_and_heater,
    }.items()
}
OWN_PARAMETERS = {"wall": ("wall_capacity", "inner_share"), "heater": ("heater_lag",)}


@dataclass(frozen=True, eq=False, repr=False)
class ThermalResult(IterativeResult):
    """The network is linear, so it prints its time constants too."""

    def family_sections(self) -> list[Section]:
        linear = [] if self.uncertainty is None else response_sections(self.linearise())
        return [*super().family_sections(), *(section for section in linear if section.code == "time constants")]


@dataclass(frozen=True, eq=False, init=False)
class Thermal(ReadyModel):
    """A measured body of some `capacity`, which loses `loss` times its excess over the ambient temperature.

    The first input is the heating power. A second is the ambient temperature, to which `ambient` is then added;
    without one, `ambient` is that temperature. Further `nodes` are a wall of `wall_capacity`, with the `inner_share`
    of the resistance between it and the body, and a heater that passes on its power with a `heater_lag`. Left out,
    the nodes are chosen by BIC. `parameters` and `noise` are as for `GreyBox`, and no guess is needed.
    """

    nodes: int | None
    parameters: tuple[Parameter, ...]
    noise: str | None

    def __init__(self, nodes: int | None = None, *, parameters: Guesses = (), noise: str | None = None) -> None:
        nodes = None if nodes is None else as_count(nodes, "nodes", 1)
        assign(self, nodes=nodes, parameters=as_parameters(parameters, "parameters"))
        assign(self, noise=GreyBox(body, (), noise=noise).noise)
        self.check_names(("loss", "capacity", "ambient", *OWN_PARAMETERS["wall"], *OWN_PARAMETERS["heater"]))
        if not self._networks:
            raise InputError(f"nodes is {nodes}; it must be 1, 2 or 3, and enough for the parameters that are given.")

    def describe(self) -> str:
        return "thermal model"

    def fit(self, runs: Sequence[Trajectory], options: Options) -> Result:
        parts = self.stretches(runs, [1, 2], "one temperature, the heating power and perhaps the ambient temperature")
        parts = [filled(part)[0] for part in parts]
        result = fit_best([self._grey_box(network, parts) for network in self._networks], runs, options)
        return ThermalResult(**{field.name: getattr(result, field.name) for field in fields(result)})

    @property
    def _networks(self) -> list[tuple[str, ...]]:
        named = {node for node, names in OWN_PARAMETERS.items() for one in self.parameters if one.name in names}
        return [nodes for nodes in EQUATIONS if self.nodes in (None, len(nodes) + 1) and named <= set(nodes)]

    def _grey_box(self, network: tuple[str, ...], parts: list[Trajectory]) -> GreyBox:
        loss, capacity, ambient = _one_node(parts)
        first, dt, has_wall = parts[0], parts[0].dt, "wall" in network
        lag, own = capacity / loss, capacity / 4 if has_wall else capacity
        guesses = {
            "loss": (loss, 0, np.inf),
            "capacity": (own, min(loss * dt / 10, own / 2), np.inf),
            "ambient": (0, 0, 0) if len(first.input_names) > 1 else (ambient, -np.inf, np.inf),
        }
        initial = {"body": 0.0}
        if has_wall:
            guesses |= {"wall_capacity": (capacity, 1e-3 * capacity, np.inf), "inner_share": (0.3, 0.01, 0.99)}
            initial["wall"] = first.measured[0, 0]
        if "heater" in network:
            guesses["heater_lag"] = (max(lag / 30, dt), dt / 4, np.inf)
            initial["heat_flow"] = float(np.nanmean(first.drive[:, 0]))
        return GreyBox(EQUATIONS[network], self.with_given(guesses), initial=initial, noise=self.noise, restarts=2)


def _one_node(parts: list[Trajectory]) -> tuple[float, float, float]:
    """The loss, the capacity and the ambient temperature of one node, from the heat balance since each first row."""
    tables, is_logged = [], len(parts[0].input_names) > 1
    for part in parts:
        temperature, inputs = part.measured[:, 0], part.drive[:-1]
        excess = temperature[:-1] - (inputs[:, 1] if is_logged else 0)
        flows = np.column_stack([inputs[:, 0], -excess, np.full(len(inputs), 0.0 if is_logged else 1.0)])
        table = np.column_stack([np.cumsum(flows, axis=0) * part.dt, temperature[1:]])
        tables.append(table - table.mean(axis=0))
    table = np.vstack(tables)
    sizes = np.linalg.norm(table[:, :3], axis=0) + 1e-300
    heating, cooling, level = np.linalg.lstsq(table[:, :3] / sizes, table[:, 3], rcond=1e-8)[0] / sizes
    if not heating > 0:
        raise InputError(
            f"{parts[0].names[0]} does not rise with {parts[0].input_names[0]}. Give the heating power as the first "
            "input, with cooling negative, and record a log in which it varies."
        )
    if not cooling > 0:  # the log is too short to show the loss
        return 0.2 / heating / (len(table) * parts[0].dt), 1 / heating, float(parts[0].measured[0, 0])
    return cooling / heating, 1 / heating, level / cooling
