"""A controller as C99 or as IEC 61131-3 structured text."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from certidyn.control.pid.controller import PID, filter_weights
from certidyn.control.pid.schedule import Schedule
from certidyn.control.running import Running
from certidyn.data.arrays import Array
from certidyn.data.trajectory import Channels
from certidyn.systems.conversions import SECONDS

LANGUAGES = {".c": "C99", ".h": "the header of that C", ".st": "IEC 61131-3 structured text"}
LARGEST = 1e30  # no reading is valid from here on, and it stands for an infinite limit; even single precision holds it


def source_code(controller: Running, ending: str, name: str) -> str:
    """The text of a file with this ending, whose identifiers begin with `name`."""
    if isinstance(controller, Schedule):
        kind, values = "pid", _schedule(controller)
    elif isinstance(controller, PID):
        kind, values = "pid", _pid(controller)
    else:
        kind, values = "linear", _linear(controller)
    return rendered(kind, ending, name, controller.dt, controller.channels, values | {"controller": controller})


def rendered(kind: str, ending: str, name: str, dt: float, channels: Channels, values: dict[str, Any]) -> str:
    """The template of this `kind`, filled with its own `values` and with what the shared macros need."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("certidyn.control.export"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"real": _real, "comment": _comment, "numbered": _numbered}
    template = environment.get_template(f"{kind}.{'st' if ending == '.st' else 'c'}.jinja")
    shared = {"name": _identifier(name), "channels": channels, "clock": _clock(dt, channels.time_unit)}
    return template.render(values | shared, largest=LARGEST, is_header=ending == ".h")


def _clock(dt: float, time_unit: str) -> dict[str, Any]:
    """The time between steps, in seconds if the log's unit is known."""
    scale, unit = (SECONDS[time_unit], "seconds") if time_unit in SECONDS else (1.0, "the log's units of time")
    period = f"{dt * scale:.9g} s" if time_unit in SECONDS else f"{dt:.9g} {time_unit or 'of ' + unit}"
    return {"scale": scale, "dt": dt * scale, "unit": unit, "period": period}


def _pid(pid: PID) -> dict[str, Any]:
    places, idle = pid.law.places, pid.law.idle[0]
    loads = [
        {
            "name": name,
            "settings": one,
            "wait": round(one.delay / pid.dt),
            "weights": filter_weights(1, one.lead, one.lag, pid.dt),
            "rest": idle[place],
        }
        for name, one, place in zip(pid.channels.disturbances, pid.feedforward, places.disturbances, strict=True)
    ]
    rest = idle[0], idle[places.measured[0]] + idle[places.setpoint[0]]
    return _loops(pid, [pid]) | {"loads": loads, "rest": rest, "tables": {}}


def _schedule(schedule: Schedule) -> dict[str, Any]:
    values, law = _loops(schedule, schedule.loops), schedule.law
    tables = {"at": schedule.at, **values["settings"], "rest_outputs": law.rest_outputs, "rest_inputs": law.rest_inputs}
    return values | {"loads": [], "tables": {key: list(table) for key, table in tables.items()}}


def _loops(controller: Running, loops: Sequence[PID]) -> dict[str, Any]:
    """What one loop and a schedule share. Each setting that they use has a value for each loop."""
    first, seconds = loops[0], SECONDS.get(controller.channels.time_unit, 1.0)
    has_integral = math.isfinite(first.ti)
    times = ["ti"] if has_integral else []
    times += ["td", "filter_time", "measurement_filter"] if first.measurement_filter else ["td", "filter_time"]
    settings = {"kp": [loop.kp for loop in loops]}
    settings |= {time: [seconds * getattr(loop, time) for loop in loops] for time in times}
    if has_integral:
        settings["unwinding"] = [loop.unwinding for loop in loops]
    low, high = (-math.inf, math.inf) if controller.limits is None else controller.limits[:, 0]
    return {
        "kind": first.tuned.settings.kind,
        "settings": settings,
        "setpoint_weight": first.setpoint_weight,
        "has_integral": has_integral,
        "has_filter": "measurement_filter" in settings,
        "low": low,
        "high": high,
        "level": np.clip(controller.input_levels[0], low, high),
    }


def _linear(controller: Running) -> dict[str, Any]:
    law, moved = controller.law, len(controller.channels.manipulated)
    maps = {"idle": law.idle, "start": law.start, "output": np.vstack(list(law.output)), "update": law.update}
    low, high = np.full((2, moved), [[-np.inf], [np.inf]]) if controller.limits is None else controller.limits
    return {
        "maps": {name: by_rows(matrix) for name, matrix in maps.items()},
        "at": {name: int(own[0]) if len(own) else 0 for name, own in law.places._asdict().items()},
        "size": law.update.shape[1],
        "states": len(law.update),
        "first": list(controller.first_signals(np.zeros(len(controller.channels.measured)))),
        "tracked": controller.tracked.tolist(),
        "modes": [str(mode) for mode in controller.system.modes],
        "low": list(low),
        "high": list(high),
        "level": list(np.clip(controller.input_levels[:moved], low, high)),
    }


def by_rows(matrix: Array) -> dict[str, list[Any]]:
    """The entries that are not zero, with their columns and where each row begins. No array of C may be empty."""
    rows, columns = np.nonzero(matrix)
    begins = np.searchsorted(rows, np.arange(len(matrix) + 1))
    return {"begins": begins.tolist(), "columns": columns.tolist() or [0], "values": [*matrix[rows, columns]] or [0.0]}


def _real(value: float) -> str:
    """A literal that both languages read back to the same bits."""
    size = math.copysign(LARGEST, value) if math.isinf(value) else float(value)
    return np.format_float_scientific(size, trim="0").upper() if size and not 1e-4 <= abs(size) < 1e15 else repr(size)


def _comment(text: str) -> str:
    """Text that cannot end a comment, start a directive or splice a line in either language."""
    return re.sub(r"[^A-Za-z0-9 _.,:;+\-=%()\[\]/']", lambda found: f"<U+{ord(found[0]):04X}>", text)


def _numbered(numbers: Iterable[int], stem: str) -> list[str]:
    return [f"{stem}{number}" for number in numbers]


def _identifier(name: str) -> str:
    """The whole name, with a letter of another alphabet as its code, so that two files have two sets of symbols."""
    spelled = "".join(f"u{ord(letter):04x}" if letter.isalnum() and not letter.isascii() else letter for letter in name)
    words = "_".join(re.findall("[A-Za-z0-9]+", spelled))
    return words if words[:1].isalpha() else f"loop_{words}".rstrip("_")
