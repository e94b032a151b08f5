"""What the user leaves open for one output, and what each form must earn."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from certidyn.data.arrays import Array
from certidyn.families.transfer_function.form import NoiseForm, OutputForm, PathForm, lags_of
from certidyn.families.transfer_function.likelihood import slowness
from certidyn.families.transfer_function.record import OutputRecord

MOST_CHOSEN_LAGS = 5  # beyond these, only resonances are added
MOST_POLES = 16

# Prices are in deviance: a form that costs 2 more is less likely by a factor of e until the data says otherwise.
PRICE = 3.0  # of each number that is fitted
LAG_DISCOUNT = 1.0  # on a second and a third lag with no zero beside it, since every real plant has some
UNUSUAL = 5.0  # of a start away from rest, each further state of the disturbance, and an integrator beside a lag or two
EFFECT_PRICE = 10.0  # of a path that acts at all: noise alone fits one of the many lags and delays that are tried
SLOW_PRICE = 6.0  # times the square of `slowness`, which lets an integrator win where the record cannot tell
RESONANCE_PRICE = 10.0  # of a light resonance, which can be tuned to whatever peak the noise happens to have
DIP_PRICE, MOST_DIP_PRICE = 10.0, 25.0  # real noise has no notch in its spectrum, but one record of it always has some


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

    A direct term is never chosen in a `closed_loop`, where it would fit the controller. With `holds_noise`, the
    disturbance keeps the values that a fit starts from. `iterations` limits the steps of each fit.
    """

    paths: tuple[PathChoices, ...]
    noises: tuple[NoiseForm, ...]
    at_rest: bool | None
    closed_loop: bool
    iterations: int
    holds_noise: bool = False

    @property
    def unstated(self) -> "Choices":
        """The same choices with every order left to the data."""
        return replace(self, paths=tuple(PathChoices(None, None, None, own.delays) for own in self.paths))

    def distance(self, form: OutputForm) -> int:
        """Zero for a form that may be returned, and otherwise about the number of moves to one."""
        noise = min(abs(one.zeros - form.noise.zeros) + abs(one.sums - form.noise.sums) for one in self.noises)
        paths = sum(own.distance(path) for own, path in zip(self.paths, form.paths, strict=True))
        return paths + noise + (self.at_rest == form.moving and not form.paths[0].unstable)

    def price(self, form: OutputForm, record: OutputRecord, shape: Array | None = None) -> float:
        """What is added to a form's deviance. Without its `shape`, this is the least that it can be."""
        starts = len(record.edges) * sum(path.states + 1 for path in form.paths) if form.moving else 0
        total = PRICE * (form.size + starts) + UNUSUAL * (form.moving + max(form.noise.zeros - 1, 0))
        for path, own in zip(form.paths, self.paths, strict=True):
            if not path.idle:
                total += EFFECT_PRICE - LAG_DISCOUNT * min(max(path.poles - path.zeros - 1, 0), 2)
            if own.integrators is None and path.integrators:
                total += UNUSUAL * (path.integrators - 1 + bool(path.zeros))
        if shape is None:
            return total
        values = shape.tolist()
        total += SLOW_PRICE * sum(slowness(values[span][:-1], record) ** 2 for span in form.spans[:-1])
        total += RESONANCE_PRICE * sum(_sharpness(shape[span][:-1]) for span in form.spans[:-1])
        if form.noise.poles:
            total += min(DIP_PRICE * form.noise.dip(values[form.spans[-1]]) ** 2, MOST_DIP_PRICE)
        return total


def _sharpness(denominator: Array) -> float:
    """The sum over the resonances of a share that grows from 0 to 1 as their damping falls from 0.7 to 0.2."""
    dampings = [lag.real / abs(lag) for lag in lags_of(denominator).tolist() if lag.imag > 0]
    return sum(min(max((0.7 - damping) / 0.5, 0), 1) for damping in dampings)
