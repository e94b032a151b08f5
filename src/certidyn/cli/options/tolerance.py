"""The options that say how accurate a model must be."""

from dataclasses import dataclass
from typing import Annotated

from certidyn.cli.options.groups import panel
from certidyn.data.errors import InputError
from certidyn.experiment.monitor.tolerance import Tolerance

_goal = panel("Tolerance: all that are given must be met")


@dataclass(frozen=True, kw_only=True)
class ToleranceOptions:
    tolerance: Annotated[float | None, _goal("--tolerance", "EPS", "The spectral-norm error of [A B].")] = None
    gain: Annotated[str | None, _goal("--gain", "SHARE", "The error of the gains, such as 10% or 0.1.")] = None
    time_constants: Annotated[str | None, _goal("--time-constants", "SHARE", "The error of the time constants.")] = None
    entry: Annotated[list[str] | None, _goal("--entry", "NAME=EPS", "Such as 'B[0,1]=0.02'. Repeat for more.")] = None

    def criterion(self) -> Tolerance | None:
        if all(value in (None, []) for value in vars(self).values()):
            return None
        entries = {
            name: share(limit, "--entry") or 0 for name, _, limit in (text.rpartition("=") for text in self.entry or ())
        }
        return Tolerance(
            self.tolerance,
            entries=entries,
            gain=share(self.gain, "--gain"),
            time_constants=share(self.time_constants, "--time-constants"),
        )


def share(text: str | None, flag: str) -> float | None:
    """A number, or a percentage such as 10%."""
    try:
        return None if text is None else float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        raise InputError(f"{flag} has {text!r} where it needs a number, such as 0.1 or 10%.") from None
