"""The options of the transfer-function models."""

import re
from dataclasses import dataclass
from typing import Annotated

from certidyn.cli.models.choice import ITERATIONS, OFFSET, Argument, ModelChoice, option
from certidyn.cli.options.values import numbers
from certidyn.data.errors import InputError
from certidyn.families.grey_box.structure import GreyBox
from certidyn.families.transfer_function.structure import TransferFunction


def parse_limits(text: str, flag: str) -> dict[str, tuple[float, ...]]:
    """A known value for each name, or a range written LOW:HIGH."""
    limits: dict[str, tuple[float, ...]] = {}
    for entry in re.findall(r"(?:\[[^\]]*\]|[^,])+", text):
        name, _, value = entry.rpartition("=")
        ends = [numbers(end, flag) for end in value.split(":")]
        if not name or len(ends) > 2:
            raise InputError(f"{flag} is {text!r}; it needs entries such as dead_time=0 or gain=1:3.")
        limits[name.strip()] = (min(max(0.0, ends[0]), ends[-1]), ends[0], ends[-1])
    return limits


_SHARED = {
    "fix": Argument("parameters", parse_limits),
    "dead_time": Argument("delay"),
    "noise": Argument("noise", lambda text, flag: text.split(",")),
    "input_before": Argument("input_before"),
}
_ORDERS = {"poles": Argument("poles"), "zeros": Argument("zeros"), "integrators": Argument("integrator")}
MODELS = {
    "tf": ModelChoice(TransferFunction, _ORDERS | _SHARED | ITERATIONS | OFFSET),
    "fopdt": ModelChoice(GreyBox.first_order, _SHARED | ITERATIONS | OFFSET),
    "sopdt": ModelChoice(GreyBox.second_order, _SHARED | ITERATIONS | OFFSET),
}


@dataclass(frozen=True, kw_only=True)
class TransferFunctionOptions:
    poles: Annotated[str | None, option("--poles", "N[,N]", "Poles of a transfer function, integrators aside.")] = None
    zeros: Annotated[str | None, option("--zeros", "N[,N]", "Zeros of a transfer function.")] = None
    integrators: Annotated[str | None, option("--integrators", "N[,N]", "0, 1 or 2 integrators.")] = None
    dead_time: Annotated[str | None, option("--dead-time", "TIME[,TIME]", "A known dead time, in the log's unit.")] = (
        None
    )
    noise: Annotated[str | None, option("--noise", "KIND", "The disturbance: none, arma or drift.")] = None
    input_before: Annotated[
        str | None, option("--input-before", "LEVEL[,LEVEL]", "The inputs before a log that begins with its step.")
    ] = None
    fix: Annotated[
        str | None, option("--fix", "NAME=VALUE,...", "Known or bounded parameters, such as dead_time=0,gain=1:3.")
    ] = None
