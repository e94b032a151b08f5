"""The options of the state-space and NARX models."""

from dataclasses import dataclass
from typing import Annotated

from certidyn.cli.models.choice import OFFSET, Argument, ModelChoice, option
from certidyn.cli.models.linear import LAGS
from certidyn.families.lagged.program import FUNCTIONS
from certidyn.families.narx.structure import NARX
from certidyn.families.nonlinear_state_space.structure import NonlinearStateSpace
from certidyn.families.state_space.structure import NoisyStates, StateSpace

_FOCUS = {"focus": Argument("focus", lambda text, flag: text.lower())}
_STATE_SPACE = {
    "order": Argument("order"),
    "delay": LAGS["delay"],
    "stable": Argument("stable", lambda given, flag: given),
    "drift": Argument("drift", lambda given, flag: given),
}
_NARX = {
    "narx_degree": Argument("degree"),
    "narx_functions": Argument("functions", lambda text, flag: [name.strip() for name in text.split(",")]),
    "saturation": Argument("limits"),
}
_NETWORK = {
    "order": Argument("order"),
    "delay": LAGS["delay"],
    "units": Argument("units"),
    "seconds": Argument("seconds"),
    "restart_seed": Argument("rng"),
}
MODELS = {
    "statespace": ModelChoice(StateSpace, _STATE_SPACE | _FOCUS | OFFSET),
    "noisy-states": ModelChoice(NoisyStates, OFFSET),
    "narx": ModelChoice(NARX, LAGS | _NARX | _FOCUS | OFFSET),
    "nonlinear-statespace": ModelChoice(NonlinearStateSpace, _NETWORK),
}


@dataclass(frozen=True, kw_only=True)
class OutputOptions:
    order: Annotated[str | None, option("--order", "N", "States of a state-space model.")] = None
    focus: Annotated[str | None, option("--focus", "GOAL", "Minimise the error of 'prediction' or 'simulation'.")] = (
        None
    )
    stable: Annotated[bool, option("--stable", None, "Keep a state-space model stable.")] = False
    drift: Annotated[bool, option("--drift", None, "Give a state-space model a drifting load.")] = False
    units: Annotated[str | None, option("--units", "N", "Tanh units of a nonlinear state-space model.")] = None
    seconds: Annotated[str | None, option("--seconds", "S", "The time budget of its search.")] = None
    narx_degree: Annotated[str | None, option("--narx-degree", "N", "The highest degree of NARX's terms.")] = None
    narx_functions: Annotated[
        str | None, option("--narx-functions", "F[,F]", f"More terms for NARX: {', '.join(FUNCTIONS)}.")
    ] = None
    saturation: Annotated[str | None, option("--saturation", "LOW,HIGH", "Where NARX's outputs saturate.")] = None
