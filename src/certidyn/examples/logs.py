"""The example logs by name: what each holds, and the roles of its columns."""

from collections.abc import Callable
from typing import NamedTuple

from certidyn.examples import rigs
from certidyn.examples.plant import plant_log


class Example(NamedTuple):
    truth: str
    roles: dict[str, str]
    text: Callable[[], str]
    command: str = "fit"


def _as_text(rig: Callable[[], rigs.Columns]) -> Callable[[], str]:
    def text() -> str:
        columns = rig()
        lines = (",".join(f"{value:.7g}" for value in row) for row in zip(*columns.values(), strict=True))
        return "\n".join(["# Simulated data, not a measurement", ",".join(columns), *lines, ""])

    return text


def _heater_text() -> str:
    from certidyn.examples.heater import heater_log  # it samples its plant, which no other command should wait for

    return heater_log()


EXAMPLES = {
    "heater": Example(
        "a heater that warms a plate, which warms a block",
        {"states": "plate,block", "inputs": "heater"},
        _heater_text,
    ),
    "step-test": Example(
        "steps on a heat exchanger with a gain of 0.8, lags of 60 and 15 s and a dead time of 17 s",
        {"outputs": "temperature", "inputs": "valve"},
        _as_text(rigs.step_test),
    ),
    "closed-loop": Example(
        "the heat exchanger of step-test under a PI controller with kp = 0.6 and ti = 150 s, while its load drifts",
        {"outputs": "temperature", "inputs": "valve", "setpoints": "setpoint"},
        _as_text(rigs.closed_loop),
    ),
    "servo-axis": Example(
        "a slide of 5 kg with a viscous friction of 40 N s/m and a Coulomb friction of 8 N",
        {"outputs": "position", "inputs": "force"},
        _as_text(rigs.servo_axis),
    ),
    "resonances": Example(
        "a sweep on a beam with modes at 4, 7.5 and 12 Hz, which are damped by 2, 3 and 1.5%",
        {"outputs": "tip,middle", "inputs": "force"},
        _as_text(rigs.resonances),
    ),
    "building": Example(
        "a house that loses 0.15 kW per degree, and stores 1 kWh per degree inside and 8 in its walls",
        {"outputs": "inside", "inputs": "power", "disturbances": "outside"},
        _as_text(rigs.building),
    ),
    "column": Example(
        "Wood and Berry's distillation column, whose reflux, steam and feed move the methanol at both ends",
        {"outputs": "top,bottom", "inputs": "reflux,steam", "disturbances": "feed"},
        _as_text(rigs.column),
    ),
    "dryer": Example(
        "a dryer whose product is sampled twice an hour. The steam's gain goes from -0.2 to -0.14 at minute 3600",
        {"outputs": "moisture", "inputs": "steam", "disturbances": "feed"},
        _as_text(rigs.dryer),
    ),
    "valve": Example(
        "a valve whose flow settles at 30^(opening / 100) with a lag of 5 s",
        {"outputs": "flow", "inputs": "opening"},
        _as_text(rigs.valve),
    ),
    "plant": Example(
        "six loops, of which one has a sticking valve that upsets another, one is sluggish and one is left in manual",
        {},
        plant_log,
        "survey",
    ),
}
