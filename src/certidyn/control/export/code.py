"""A controller as C99 or as IEC 61131-3 structured text."""

import math
import re
from typing import Any

import numpy as np

from certidyn.control.pid.controller import PID, filter_weights
from certidyn.control.running import Running
from certidyn.data.arrays import Array

LANGUAGES = {".c": "C99", ".h": "the header of that C", ".st": "IEC 61131-3 structured text"}
LARGEST = 1e308  # stands for an infinite limit


def source_code(controller: Running, ending: str, name: str) -> str:
    """The text of a file with this ending, whose identifiers begin with as much of `name` as an identifier may hold."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("certidyn.control.export"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"real": _real, "comment": _comment}
    kind, values = ("pid", _pid(controller)) if isinstance(controller, PID) else ("linear", _linear(controller))
    template = environment.get_template(f"{kind}.{'st' if ending == '.st' else 'c'}.jinja")
    return template.render(
        values, name=_identifier(name), controller=controller, channels=controller.channels, is_header=ending == ".h"
    )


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
    low, high = (-math.inf, math.inf) if pid.limits is None else pid.limits[:, 0]
    return {
        "has_integral": math.isfinite(pid.ti),
        "loads": loads,
        "low": low,
        "high": high,
        "rest": (idle[0], idle[places.measured[0]] + idle[places.setpoint[0]]),
        "level": np.clip(pid.input_levels[0], low, high),
    }


def _linear(controller: Running) -> dict[str, Any]:
    law, moved = controller.law, len(controller.channels.manipulated)
    maps = {"idle": law.idle, "start": law.start, "output": np.vstack(list(law.output)), "update": law.update}
    low, high = np.full((2, moved), [[-np.inf], [np.inf]]) if controller.limits is None else controller.limits
    return {
        "maps": {name: _by_rows(matrix) for name, matrix in maps.items()},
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


def _by_rows(matrix: Array) -> dict[str, list[Any]]:
    """The entries that are not zero, with their columns and where each row begins. No array of C may be empty."""
    rows, columns = np.nonzero(matrix)
    begins = np.searchsorted(rows, np.arange(len(matrix) + 1))
    return {"begins": begins.tolist(), "columns": columns.tolist() or [0], "values": [*matrix[rows, columns]] or [0.0]}


def _real(value: float) -> str:
    """A literal that both languages read back to the same bits."""
    size = float(np.clip(value, -LARGEST, LARGEST))
    return np.format_float_scientific(size, trim="0").upper() if size and not 1e-4 <= abs(size) < 1e15 else repr(size)


def _comment(text: str) -> str:
    """Text that cannot end a comment, start a directive or splice a line in either language."""
    return re.sub(r"[^A-Za-z0-9 _.,:;+\-=%()\[\]/']", lambda found: f"<U+{ord(found[0]):04X}>", text)


def _identifier(name: str) -> str:
    words = "_".join(re.findall("[A-Za-z0-9]+", name))[:24].rstrip("_")
    return words if words[:1].isalpha() else f"loop_{words}".rstrip("_")
