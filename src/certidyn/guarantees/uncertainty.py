"""What a fit leaves unknown, as the systems that the data allows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np

from certidyn.data.arrays import Array, Frozen
from certidyn.data.errors import InputError
from certidyn.guarantees.approximate import ORTHOGONAL_RUN, even_weights, student_stretch

Drawn = TypeVar("Drawn")
DRAWS_OUTSIDE = 20  # an interval has enough draws for this many to fall outside it


@dataclass(frozen=True, eq=False)
class Form(Generic[Drawn]):
    """One form of model that the data allows, with the probability `weight`.

    `at` gives the system at a vector of `size` coordinates, which are independent and standard Gaussian under the
    uncertainty. At zero it gives this form's estimate. `freedom` is that of the estimate of its spread.
    """

    weight: float
    size: int
    at: Callable[[Array], Drawn]
    freedom: int


class Uncertainty(Frozen, ABC, Generic[Drawn]):
    """A large-sample law of the true system. A kind of uncertainty writes `forms` and `after`."""

    confidence: float
    # Quantiles beyond this level take too many draws, so the draws are stretched to stand for them.
    most_level: ClassVar[float] = 0.99
    # Whether the spread comes from fitting parts of the log again, rather than from a likelihood.
    is_resampled: ClassVar[bool] = False

    @abstractmethod
    def forms(self) -> list[Form[Drawn]]:
        """The forms, likeliest first. Their weights sum to 1."""

    @abstractmethod
    def after(self, growth: float) -> Self:
        """This uncertainty once there is `growth` times as much information of the same kind."""

    def form_of(self, system: Drawn) -> Form[Drawn] | None:
        """The form whose estimate is this system, state for state, if the kind of uncertainty can tell."""
        return None

    @property
    def freedom(self) -> int:
        """The degrees of freedom of the residuals."""
        return min(form.freedom for form in self.forms())

    def sample(self, count: int, rng: np.random.Generator) -> list[Drawn]:
        """Distinct systems in random order, with each form in proportion to its weight."""
        forms, level = self.forms(), self.confidence
        systems = []
        for form, share in zip(forms, apportion(forms, count, rng.random()), strict=True):
            stretch = student_stretch(form.freedom, level, level)
            systems += [form.at(point) for point in stretch * rng.standard_normal((share, form.size))]
        return [systems[index] for index in rng.permutation(count)]

    def interval(self, quantity: Callable[[Drawn], Any]) -> tuple[Array, Array]:
        """Bounds on each entry of `quantity(system)`, one entry at a time. They are the same on every call.

        A value may be infinite. One that is NaN counts as beyond both ends.
        """
        lows, highs = [], []
        for systems in self.ensembles:
            values = _values(quantity, systems)
            outside = int(len(values) * (1 - self._level) / 2 - 0.5)
            lows.append(np.sort(np.where(np.isnan(values), -np.inf, values), axis=0)[outside])
            highs.append(np.sort(np.where(np.isnan(values), np.inf, values), axis=0)[-1 - outside])
        return np.min(lows, axis=0), np.max(highs, axis=0)

    @cached_property
    def ensembles(self) -> list[list[Drawn]]:
        """The draws behind every interval, which is the widest over these lists: opposite pairs from a fixed seed."""
        forms, rng = self.forms(), np.random.default_rng(0)
        pairs, systems = max(round(DRAWS_OUTSIDE / 2 / (1 - self._level)), ORTHOGONAL_RUN), []
        for form, share in zip(forms, apportion(forms, pairs, 0.5), strict=True):
            stretch = student_stretch(form.freedom, self.confidence, self._level)
            for first in range(0, share, ORTHOGONAL_RUN):
                points = stretch * even_weights(rng, min(share - first, ORTHOGONAL_RUN), form.size)
                systems += [form.at(point) for point in (*points, *-points)]
        return [systems]

    @property
    def _level(self) -> float:
        return min(self.confidence, self.most_level)


@dataclass(frozen=True, eq=False)
class Rivals(Uncertainty[Any]):
    """A mixture of uncertainties, which may be about different structures. The `weights` need not sum to 1."""

    members: tuple[Uncertainty, ...]
    weights: Array
    confidence: float

    def forms(self) -> list[Form[Any]]:
        forms = [
            replace(form, weight=form.weight * float(share))
            for member, share in zip(self.members, self.weights / self.weights.sum(), strict=True)
            for form in member.forms()
        ]
        return sorted(forms, key=lambda form: -form.weight)

    def form_of(self, system: Any) -> Form[Any] | None:
        return next(filter(None, (member.form_of(system) for member in self.members)), None)

    def after(self, growth: float) -> "Rivals":
        """The weights stay, since it is not known which rival the new data will favour."""
        return replace(self, members=tuple(member.after(growth) for member in self.members))


def apportion(forms: Sequence[Form[Drawn]], count: int, phase: float) -> list[int]:
    """Share `count` draws among forms by systematic sampling, which starts at a `phase` between 0 and 1."""
    ends = np.cumsum([0, *(form.weight for form in forms)])
    return [int(share) for share in np.diff(np.floor(count * (ends / ends[-1]) + phase))]


def _values(quantity: Callable[[Drawn], Any], systems: Sequence[Drawn]) -> Array:
    with np.errstate(all="ignore"):
        values = [real_value(quantity(system)) for system in systems]
    if len(shapes := {value.shape for value in values}) > 1:
        raise InputError(
            f"The function gave the shapes {' and '.join(map(str, sorted(shapes)[:2]))} on systems that the data "
            "allows, which may differ in order. Return a quantity of one shape, such as a gain or a response."
        )
    return np.array(values)


def real_value(value: Any) -> Array:
    """What a function of a system returned, as real numbers."""
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise InputError(
            f"The function returned values of type {array.dtype}, and an interval needs real numbers. For complex "
            "ones, return the magnitude, the phase or the real and imaginary parts."
        )
    return array.astype(float, copy=False)
