"""A linear model as MATLAB's variables, or as a table of step responses."""

import io
import math
from contextlib import suppress
from typing import Any

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.data.trajectory import Channels
from certidyn.systems.conversions import SECONDS
from certidyn.systems.linear_system import LinearSystem

SETTLED = 1e-3  # of a response's whole move
LONGEST_DECAY = 25  # slowest time constants, in which even ten equal lags have settled


def mat_file(system: LinearSystem, channels: Channels, levels: Array | None) -> bytes:
    """The sampled plant, and the continuous one where there is one. Time is in seconds if the log's unit is known."""
    from scipy.io import savemat

    plant, seconds = system.plant, SECONDS.get(channels.time_unit, 1.0)
    variables: dict[str, Any] = {name: getattr(plant, name) for name in ("A", "B", "C", "D", "offset", "output_offset")}
    variables |= {"Ts": plant.dt * seconds, "TimeUnit": "seconds" if channels.time_unit in SECONDS else ""}
    names = {"InputName": channels.inputs, "OutputName": channels.measured, "Disturbances": channels.disturbances}
    variables |= {key: np.array(own, object).reshape(-1, 1) for key, own in names.items()}
    if levels is not None:
        variables |= dict(zip(("y0", "u0"), np.split(levels, [len(channels.measured)]), strict=True))
    with suppress(InputError):  # a sampled model need not have a continuous counterpart
        rates = system.to_continuous()
        variables |= {"Ac": rates.A / seconds, "Bc": rates.B / seconds, "Cc": rates.C, "Dc": rates.D}
        variables["IODelay"] = rates.delay * seconds
    file = io.BytesIO()
    savemat(file, variables, do_compression=True, oned_as="column")
    return file.getvalue()


def settled_steps(system: LinearSystem, most: int) -> int:
    """The steps until every step response has settled, or ramps steadily. Above `most`, the count is rough."""
    slowest = np.abs(system.poles[system.poles != 1]).max(initial=0.5)
    steps = system.plant.state_size + math.ceil(-LONGEST_DECAY / math.log(slowest))
    if steps > most:
        return steps
    pulses = system.impulse_response(steps)
    remaining = np.abs(np.cumsum((pulses - pulses[-1])[::-1], axis=0))[::-1]
    return int(np.flatnonzero((remaining > SETTLED * remaining.max(axis=0)).any(axis=(1, 2))).max(initial=0)) + 2


def step_table(responses: dict[str, Array], channels: Channels, dt: float) -> tuple[list[str], Array]:
    """The header and the rows for some responses of shape (steps, outputs, inputs), by the ending of their names."""
    names, columns = [], []
    for output, input in np.ndindex(len(channels.measured), len(channels.inputs)):
        for ending, response in responses.items():
            names.append(f"{channels.measured[output]} from {channels.inputs[input]}{ending}")
            columns.append(response[:, output, input])
    time = f"time ({channels.time_unit})" if channels.time_unit else "time"
    return [time, *names], np.column_stack([dt * np.arange(len(columns[0])), *columns])
