"""The options of the ready physical models."""

from dataclasses import dataclass
from typing import Annotated

from certidyn.cli.models.choice import Argument, ModelChoice, option
from certidyn.cli.models.lifted import as_names, as_text
from certidyn.cli.models.transfer_function import parse_limits
from certidyn.families.physical.axis import Axis
from certidyn.families.physical.thermal import Thermal

_SHARED = {"fix": Argument("parameters", parse_limits), "noise": Argument("noise", as_text)}
MODELS = {
    "axis": ModelChoice(Axis, {"measures": Argument("measures", as_text)} | _SHARED),
    "thermal": ModelChoice(Thermal, {"nodes": Argument("nodes"), "gains": Argument("gains", as_names)} | _SHARED),
}


@dataclass(frozen=True, kw_only=True)
class PhysicalOptions:
    measures: Annotated[str | None, option("--measures", "WHAT", "What an axis's sensor reads: position or speed.")] = (
        None
    )
    nodes: Annotated[str | None, option("--nodes", "N", "The nodes of a thermal network: 1, 2 or 3.")] = None
    gains: Annotated[
        str | None, option("--gains", "NAMES", "The inputs that heat a thermal network, such as sunshine.")
    ] = None
