"""The options that set the confidence and state what is known of the noise."""

from dataclasses import dataclass
from typing import Annotated, Any

from certidyn.cli.options.groups import panel
from certidyn.cli.options.values import numbers

_bound = panel("Error bound")


@dataclass(frozen=True, kw_only=True)
class BoundOptions:
    confidence: Annotated[float, _bound("--confidence", "P", "How often the bound must hold; 0.95 by default.")] = 0.95
    noise_cov: Annotated[str | None, _bound("--noise-cov", "VARIANCE", "The process noise, if it is known.")] = None
    sensor_noise: Annotated[str | None, _bound("--sensor-noise", "SD[,SD]", "The most noise on each sensor.")] = None
    input_noise: Annotated[str | None, _bound("--input-noise", "SD[,SD]", "The most noise on each logged input.")] = (
        None
    )

    def arguments(self) -> dict[str, Any]:
        """These options as the keyword arguments of `fit`."""
        names = ("noise_cov", "sensor_noise", "input_noise")
        return {"confidence": self.confidence} | {
            name: numbers(getattr(self, name), "--" + name.replace("_", "-")) for name in names
        }
