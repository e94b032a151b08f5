"""A heated body or room as a network of one to three nodes (Bacher and Madsen, "Identifying suitable models for the
heat dynamics of buildings").
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from certidyn.data.arrays import Array, as_count, assign
from certidyn.data.errors import InputError, unknown_name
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

# In each equation x[0] is the measured temperature, u[0] the power, and u[1] the ambient temperature if logged. Any
# parameters beyond the network's own scale as many last inputs, which are gains of heat. Numba compiles each equation
# on its own, so they share no helper.


def body(x: Array, u: Array, p: Any) -> list[float]:
    gains, heat = len(p) - 3, u[0]
    for back in range(1, gains + 1):
        heat = heat + p[-back] * u[-back]
    outside = p.ambient + (u[1] if len(u) > 1 + gains else 0.0)
    return [(heat - p.loss * (x[0] - outside)) / p.capacity]


def body_and_heater(x: Array, u: Array, p: Any) -> list[float]:
    gains, heat = len(p) - 4, x[1]
    for back in range(1, gains + 1):
        heat = heat + p[-back] * u[-back]
    outside = p.ambient + (u[1] if len(u) > 1 + gains else 0.0)
    return [(heat - p.loss * (x[0] - outside)) / p.capacity, (u[0] - x[1]) / p.heater_lag]


def body_and_wall(x: Array, u: Array, p: Any) -> list[float]:
    gains, heat = len(p) - 5, u[0]
    for back in range(1, gains + 1):
        heat = heat + p[-back] * u[-back]
    outside = p.ambient + (u[1] if len(u) > 1 + gains else 0.0)
    inner, outer = p.loss * (x[0] - x[1]) / p.inner_share, p.loss * (x[1] - outside) / (1 - p.inner_share)
    return [(heat - inner) / p.capacity, (inner - outer) / p.wall_capacity]


def body_wall_and_heater(x: Array, u: Array, p: Any) -> list[float]:
    gains, heat = len(p) - 6, x[2]
    for back in range(1, gains + 1):
        heat = heat + p[-back] * u[-back]
    outside = p.ambient + (u[1] if len(u) > 1 + gains else 0.0)
    inner, outer = p.loss * (x[0] - x[1]) / p.inner_share, p.loss * (x[1] - outside) / (1 - p.inner_share)
    return [(heat - inner) / p.capacity, (inner - outer) / p.wall_capacity, (u[0] - x[2]) / p.heater_lag]


EQUATIONS = {
    nodes: UserFunction(f"certidyn.thermal_{function.__name__}", function)
    for nodes, function in {
        (): body,
        ("heater",): body_and_heater,
        ("wall",): body_and_wall,
        ("wall", "heater"): body_wall_and_heater,
    }.items()
}
MOST_GAINS = 8
LEAST_GAIN = 0.05  # of the heating power: a first guess also sets the size of the steps from it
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

    `gains` names the last inputs, such as sunshine, that heat the body directly. Each has a parameter `gain[name]`, the
    power per unit of it. Left out, they are all inputs after the second.
    """

    nodes: int | None
    gains: tuple[str, ...] | None
    parameters: tuple[Parameter, ...]
    noise: str | None

    def __init__(
        self,
        nodes: int | None = None,
        *,
        gains: str | Sequence[str] | None = None,
        parameters: Guesses = (),
        noise: str | None = None,
    ) -> None:
        nodes = None if nodes is None else as_count(nodes, "nodes", 1)
        assign(self, nodes=nodes, parameters=as_parameters(parameters, "parameters"))
        assign(self, noise=GreyBox(body, (), noise=noise).noise)
        assign(self, gains=None if gains is None else tuple(map(str, np.ravel(gains))))
        self._check_names([one.name for one in self.parameters if one.name.startswith("gain[")])
        if not self._networks:
            raise InputError(f"nodes is {nodes}; it must be 1, 2 or 3, and enough for the parameters that are given.")

    def describe(self) -> str:
        return "thermal model"

    def fit(self, runs: Sequence[Trajectory], options: Options) -> Result:
        needs = f"one temperature, the heating power, perhaps the ambient temperature, and up to {MOST_GAINS} gains"
        parts = [filled(part)[0] for part in self.stretches(runs, range(1, 3 + MOST_GAINS), needs)]
        gains = [f"gain[{name}]" for name in self._gains_among(runs[0].input_names)]
        self._check_names(gains)
        result = fit_best([self._grey_box(network, parts, gains) for network in self._networks], runs, options)
        return ThermalResult(**{field.name: getattr(result, field.name) for field in fields(result)})

    @property
    def _networks(self) -> list[tuple[str, ...]]:
        named = {node for node, names in OWN_PARAMETERS.items() for one in self.parameters if one.name in names}
        return [nodes for nodes in EQUATIONS if self.nodes in (None, len(nodes) + 1) and named <= set(nodes)]

    def _check_names(self, gains: list[str]) -> None:
        self.check_names(("loss", "capacity", "ambient", *OWN_PARAMETERS["wall"], *OWN_PARAMETERS["heater"], *gains))

    def _gains_among(self, inputs: tuple[str, ...]) -> tuple[str, ...]:
        if self.gains is None:
            return inputs[2:]
        for name in self.gains:
            if name not in inputs:
                raise unknown_name("input", name, inputs)
        others = len(inputs) - len(set(self.gains))
        if others not in (1, 2) or set(inputs[others:]) != set(self.gains):
            raise InputError(
                f"The gains are {self.gains} among the inputs {inputs}. Give the heating power first, then any ambient "
                "temperature, and then the gains, and name all of those."
            )
        return inputs[others:]

    def _grey_box(self, network: tuple[str, ...], parts: list[Trajectory], gains: list[str]) -> GreyBox:
        is_logged = len(parts[0].input_names) - len(gains) > 1
        loss, capacity, ambient, powers = _one_node(parts, is_logged)
        first, dt, has_wall = parts[0], parts[0].dt, "wall" in network
        lag, own = capacity / loss, capacity / 4 if has_wall else capacity
        guesses = {
            "loss": (loss, 0, np.inf),
            "capacity": (own, min(loss * dt / 10, own / 2), np.inf),
            "ambient": (0, 0, 0) if is_logged else (ambient, -np.inf, np.inf),
        }
        initial = {"body": 0.0}
        if has_wall:
            guesses |= {"wall_capacity": (capacity, 1e-3 * capacity, np.inf), "inner_share": (0.3, 0.01, 0.99)}
            initial["wall"] = first.measured[0, 0]
        if "heater" in network:
            guesses["heater_lag"] = (max(lag / 30, dt), dt / 4, np.inf)
            initial["heat_flow"] = float(np.nanmean(first.drive[:, 0]))
        sizes = np.sqrt(np.nanmean(np.vstack([part.drive for part in parts]) ** 2, axis=0))
        for name, power, size in zip(gains, powers, sizes[1 + is_logged :], strict=True):
            least = LEAST_GAIN * sizes[0] / (size or 1)
            guesses[name] = (math.copysign(max(abs(power), least), power), -np.inf, np.inf)
        return GreyBox(EQUATIONS[network], self.with_given(guesses), initial=initial, noise=self.noise, restarts=2)


def _one_node(parts: list[Trajectory], is_logged: bool) -> tuple[float, float, float, Array]:
    """The loss, the capacity, the ambient temperature and the gains of one node, from its heat balance."""
    tables = []
    for part in parts:
        temperature, inputs = part.measured[:, 0], part.drive[:-1]
        excess = temperature[:-1] - (inputs[:, 1] if is_logged else 0)
        constant = np.full(len(inputs), 0.0 if is_logged else 1.0)
        flows = np.column_stack([inputs[:, 0], -excess, constant, inputs[:, 1 + is_logged :]])
        table = np.column_stack([np.cumsum(flows, axis=0) * part.dt, temperature[1:]])
        tables.append(table - table.mean(axis=0))
    table = np.vstack(tables)
    sizes = np.linalg.norm(table[:, :-1], axis=0) + 1e-300
    rates = np.linalg.lstsq(table[:, :-1] / sizes, table[:, -1], rcond=1e-8)[0] / sizes
    heating, cooling, level = rates[:3]
    if not heating > 0:
        raise InputError(
            f"{parts[0].names[0]} does not rise with {parts[0].input_names[0]}. Give the heating power as the first "
            "input, with cooling negative, and record a log in which it varies."
        )
    if not cooling > 0:  # the log is too short to show the loss
        return (
            0.2 / heating / (len(table) * parts[0].dt),
            1 / heating,
            float(parts[0].measured[0, 0]),
            rates[3:] / heating,
        )
    return cooling / heating, 1 / heating, level / cooling, rates[3:] / heating
