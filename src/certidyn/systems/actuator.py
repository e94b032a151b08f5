"""A faulty actuator between a logged command and the plant."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from certidyn.data.arrays import Array, assign
from certidyn.data.trajectory import Trajectory, unchecked

Fault = Literal["stiction", "backlash", "dead zone", "rate limit", "saturation"]


@dataclass(frozen=True)
class Actuator:
    """A fault of this `kind` on the input of this `index`. Its `values` are in that input's units:

    stiction: how far the command gets from the stuck valve, and by how much the valve then jumps.
    backlash: how far the valve trails the command, which is half the play.
    dead zone: half its width, and its centre.
    rate limit: the fastest move in a unit of time.
    saturation: the limit that cuts off the most, and the other one, which may be infinite.
    """

    kind: Fault
    index: int
    values: tuple[float, ...]

    def __post_init__(self) -> None:
        assign(self, values=tuple(map(float, self.values)))

    @property
    def size(self) -> float:
        """The first of the `values`."""
        return self.values[0]

    def positions(self, commands: ArrayLike, dt: float = 1.0) -> Array:
        """What the plant gets in each row. The actuator starts at its first command, and waits through missing ones."""
        from certidyn.systems.actuator_kernels import slew, stick

        signal = np.array(commands, float)
        match self.kind:
            case "stiction":
                return np.asarray(stick(signal, self.size, self.values[1]))
            case "backlash":
                return np.asarray(stick(signal, self.size, 0.0))
            case "dead zone":
                return np.asarray(signal - np.clip(signal - self.values[1], -self.size, self.size))
            case "rate limit":
                return np.asarray(slew(signal, self.size * dt))
        return np.clip(signal, min(self.values), max(self.values))

    def passed(self, inputs: Array, dt: float) -> Array:
        """A table of all inputs, with positions in place of this one's commands."""
        table = inputs.copy()
        table[:, self.index] = self.positions(inputs[:, self.index], dt)
        table.setflags(write=False)
        return table


def behind(actuator: Actuator | None, runs: Iterable[Trajectory]) -> list[Trajectory]:
    """The runs as the plant saw them."""
    if actuator is None:
        return list(runs)
    return [run if run.inputs is None else unchecked(run, inputs=actuator.passed(run.inputs, run.dt)) for run in runs]
