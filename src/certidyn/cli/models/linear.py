"""The options of the linear and ARX models."""

from dataclasses import dataclass
from typing import Annotated

from certidyn.cli.models.choice import OFFSET, Argument, ModelChoice, option
from certidyn.families.arx.structure import ARX
from certidyn.families.linear.structure import Linear

LAGS = {name: Argument(name) for name in ("output_lags", "input_lags", "delay")}
MODELS = {
    "linear": ModelChoice(Linear, {"known_a": Argument("A"), "known_b": Argument("B")} | OFFSET),
    "arx": ModelChoice(ARX, LAGS | OFFSET),
}


@dataclass(frozen=True, kw_only=True)
class LinearOptions:
    output_lags: Annotated[str | None, option("--output-lags", "N", "Past outputs in the model.")] = None
    input_lags: Annotated[str | None, option("--input-lags", "N[,N]", "Lags of each input in the model.")] = None
    delay: Annotated[str | None, option("--delay", "N[,N]", "Samples before each input acts.")] = None
    known_a: Annotated[str | None, option("--known-a", "MATRIX", "Known entries of A, such as '?,0;1,?'.")] = None
    known_b: Annotated[str | None, option("--known-b", "MATRIX", "Known entries of B.")] = None
    no_offset: Annotated[bool, option("--no-offset", None, "Fit no constant term.")] = False
