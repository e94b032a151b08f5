"""What the user leaves open for one output."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from certidyn.families.transfer_function.form import OutputForm, PathForm, Start
from certidyn.systems.disturbance import WHITE, DisturbanceForm

MOST_CHOSEN_LAGS = 5  # beyond these, only resonances are added
MOST_POLES = 16


class PathChoices(NamedTuple):
    """None leaves a count to the data. The delay lies between `delays`, in samples."""

    poles: int | None
    zeros: int | None
    integrators: int | None
    delays: tuple[float, float]

    def distance(self, path: PathForm) -> int:
        """How many poles, zeros and integrators a path lacks or has too many."""
        pairs = zip(self[:3], path[:3], strict=True)
        return sum(abs(stated - own) for stated, own in pairs if stated is not None)


@dataclass(frozen=True)
class Choices:
    """`noises` holds the disturbance models that are allowed, and `at_rest` says how stretches start, if known.

    A direct term is never chosen in a `closed_loop`, where it would fit the controller. `iterations` limits
    the steps of each fit.
    """

    paths: tuple[PathChoices, ...]
    noises: tuple[DisturbanceForm, ...]
    at_rest: bool | None
    closed_loop: bool
    iterations: int
    has_lead_in: bool = False
    is_controlled: bool = False

    @property
    def unstated(self) -> "Choices":
        """The same choices with every order left to the data."""
        return replace(self, paths=tuple(PathChoices(None, None, None, own.delays) for own in self.paths))

    @property
    def starts(self) -> tuple[Start, ...]:
        """No one makes a step in the first row and then waits only briefly for the next."""
        if self.at_rest is not None:
            return (Start.AT_REST if self.at_rest else Start.MOVING,)
        return (Start.AT_REST, Start.MOVING) if self.has_lead_in else tuple(Start)

    def distance(self, form: OutputForm) -> int:
        """Zero for a form that may be returned, and otherwise about the number of moves to one."""
        noise = form.noise.tones * (self.noises == (WHITE,))
        noise += min(abs(one.zeros - form.noise.zeros) + abs(one.sums - form.noise.sums) for one in self.noises)
        paths = sum(own.distance(path) for own, path in zip(self.paths, form.paths, strict=True))
        return paths + noise + (form.start not in self.starts and not form.paths[0].unstable)
