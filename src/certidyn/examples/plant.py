"""A simulated plant of six loops, as its historian would export half a day of it."""

from typing import NamedTuple

import numpy as np

from certidyn.data.arrays import Array

ROWS, DT = 4320, 10


class _Loop(NamedTuple):
    """A lag and a dead time, in rows, under a PI controller. The valve sticks until its command is a `band` away."""

    gain: float
    lag: float
    delay: int
    kp: float
    ti: float
    level: float
    band: float = 0.0
    has_steps: bool = False
    manual_from: int = ROWS

    def run(self, rng: np.random.Generator, load: Array) -> dict[str, Array]:
        rows = np.arange(ROWS)
        setpoints = 6.0 * self.gain * self.has_steps * ((rows > 1200) & (rows < 3000))
        load, noise = load + 0.01 * rng.standard_normal(ROWS).cumsum(), 0.05 * self.gain * rng.standard_normal(ROWS)
        readings, commands, valve = np.zeros((3, ROWS))
        output = command = position = error = 0.0
        for row in range(ROWS):
            readings[row] = output + noise[row]
            before, error = error, setpoints[row] - readings[row]
            command += self.kp * (error - before + error / self.ti) * (row < self.manual_from)
            position = command if abs(command - position) > self.band else position
            commands[row], valve[row] = command, position
            output += (self.gain * (valve[max(row - self.delay, 0)] + load[row]) - output) / self.lag
        tags = {"SP": setpoints + self.level, "PV": readings + self.level, "OP": commands + 50}
        modes = np.where(rows < self.manual_from, "AUTO", "MAN")
        return {ending: np.char.mod("%.3f", values) for ending, values in tags.items()} | {"MODE": modes}


LOOPS = {
    "FIC101": _Loop(1.2, 3, 1, 0.3, 4, 80, band=2.0),
    "TIC102": _Loop(0.8, 15, 4, 1.3, 15, 140),
    "TIC103": _Loop(1.5, 20, 5, 0.15, 25, 95, has_steps=True),
    "PIC104": _Loop(-0.5, 8, 2, -2.6, 8, 12, has_steps=True),
    "AIC105": _Loop(0.6, 12, 5, 1.6, 12, 7),
    "FIC106": _Loop(2.0, 4, 1, 0.4, 4, 60, manual_from=2500),
}


def plant_log() -> str:
    """The flow of the first loop is the load of the second."""
    rng, load = np.random.default_rng(1), np.zeros(ROWS)
    columns = {"time": (np.datetime64("2025-03-03T06:00:00") + DT * np.arange(ROWS)).astype(str)}
    for name, loop in LOOPS.items():
        tags = loop.run(rng, load * (name == "TIC102"))
        load = tags["PV"].astype(float) - loop.level
        columns |= {f"{name}.{ending}": values for ending, values in tags.items()}
    lines = map(",".join, zip(*columns.values(), strict=True))
    return "\n".join(["# Simulated data, not a measurement", ",".join(columns), *lines, ""])
