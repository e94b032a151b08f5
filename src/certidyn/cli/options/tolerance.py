"""The options that say how accurate a model must be."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

from certidyn.cli.options.groups import panel
from certidyn.cli.options.values import numbers
from certidyn.control.pid.safe_pid import SafePID
from certidyn.data.errors import InputError
from certidyn.experiment.monitor.tolerance import RELATIVE, Tolerance

_goal = panel("Tolerance: all that are given must be met")


@dataclass(frozen=True, kw_only=True)
class ToleranceOptions:
    tolerance: Annotated[float | None, _goal("--tolerance", "EPS", "The spectral-norm error of [A B].")] = None
    gain: Annotated[str | None, _goal("--gain", "SHARE", "The error of the gains, such as 10% or 0.1.")] = None
    time_constants: Annotated[str | None, _goal("--time-constants", "SHARE", "The error of the time constants.")] = None
    dead_time_error: Annotated[str | None, _goal("--dead-time-error", "SHARE", "The error of the dead times.")] = None
    frequency: Annotated[str | None, _goal("--frequency", "SHARE", "The error of the modes' frequencies.")] = None
    damping: Annotated[str | None, _goal("--damping", "SHARE", "The error of the modes' damping.")] = None
    response: Annotated[str | None, _goal("--response", "SHARE", "The error of the frequency response.")] = None
    response_band: Annotated[
        str | None, _goal("--response-band", "LOW,HIGH", "Where --response counts, in cycles per unit of time.")
    ] = None
    within: Annotated[
        list[str] | None, _goal("--within", "[NAME=]SHARE", "The error of a named parameter, or of all. Repeatable.")
    ] = None
    entry: Annotated[list[str] | None, _goal("--entry", "NAME=EPS", "Such as 'B[0,1]=0.02'. Repeat for more.")] = None
    pid_margin: Annotated[
        str | None,
        _goal("--pid-margin", "SHARE", "How far a tuned PI loop's peak sensitivity may rise."),
    ] = None
    pid_sensitivity: Annotated[
        float | None, _goal("--pid-sensitivity", "PEAK", "That loop's peak; 1.6 by default.")
    ] = None
    pid_derivative: Annotated[bool, _goal("--pid-derivative", None, "That loop has a derivative.")] = False
    pid_output: Annotated[str | None, _goal("--pid-output", "NAME", "The channel that it controls.")] = None
    pid_input: Annotated[str | None, _goal("--pid-input", "NAME", "The input that it moves.")] = None

    def criterion(self) -> Tolerance | None:
        given = {name: value for name, value in vars(self).items() if value not in (None, []) and value is not False}
        if not given:
            return None
        loop = {name.removeprefix("pid_"): value for name, value in given.items() if name.startswith("pid_")}
        kind: Any = Tolerance
        if loop and "margin" not in loop:
            raise InputError("The other --pid options describe the loop of --pid-margin. Give that too, such as 5%.")
        if loop:
            kind = partial(SafePID, excess=share(loop.pop("margin"), "--pid-margin") or 0.0, **loop)
        fields = {name: "dead_time_error" if name == "dead_time" else name for name in RELATIVE}
        shares: dict[str, Any] = {
            name: share(getattr(self, field), "--" + field.replace("_", "-")) for name, field in fields.items()
        }
        parameters = _by_name(self.within, "--within")
        return kind(
            radius=self.tolerance,
            entries=_by_name(self.entry, "--entry"),
            band=numbers(self.response_band, "--response-band"),
            parameters=parameters[""] if list(parameters) == [""] else parameters,
            **shares,
        )


def _by_name(texts: list[str] | None, flag: str) -> dict[str, float]:
    return {name: share(limit, flag) or 0 for name, _, limit in (text.rpartition("=") for text in texts or ())}


def share(text: str | None, flag: str) -> float | None:
    """A number, or a percentage such as 10%."""
    try:
        return None if text is None else float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        raise InputError(f"{flag} has {text!r} where it needs a number, such as 0.1 or 10%.") from None
