"""The rate that a log must have to suit a model."""

from dataclasses import dataclass

from certidyn.data.errors import InputError
from certidyn.data.trajectory import SAMPLE_TIME_TOLERANCE
from certidyn.io.formats.options import option
from certidyn.io.parsing.timeline import unit_factor


class WrongRateError(InputError):
    """A log has another rate than a model. `suits_undecimated` says that it has the right one as it stands."""

    suits_undecimated = False


@dataclass(frozen=True)
class ModelRate:
    """A model's sample time, which is `decimation` times that of the runs that it was given."""

    dt: float
    unit: str
    decimation: int

    def check(self, label: str, dt: float, unit: str, decimate: int) -> None:
        """Refuse a log with steps of `dt`, unless they suit the model once `decimate` of them are averaged."""
        if self._suits(dt * decimate, unit):
            return
        found, needed = f"{dt:g} {unit}".rstrip(), f"{self.dt / self.decimation / decimate:g} {self.unit}".rstrip()
        error = WrongRateError(
            f"{label} is sampled every {found} and the model's log every {needed}. Give a log at the model's rate, or "
            f"bring this one to it with {option('resample')} and {option('dt')}."
        )
        error.suits_undecimated = self._suits(dt, unit)
        raise error

    def _suits(self, dt: float, unit: str) -> bool:
        step = dt * unit_factor(unit, self.unit)
        return any(abs(step / own - 1) <= SAMPLE_TIME_TOLERANCE for own in (self.dt, self.dt / self.decimation))
