"""Turn the settings of `Features` into named terms."""

import itertools
import math
from collections import Counter
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from certidyn.data.arrays import Array, as_matrix, as_vector
from certidyn.data.errors import InputError, unknown_name
from certidyn.data.functions import UserFunction
from certidyn.families.features.lifting import Lifting, written_features
from certidyn.regression.layout import CONSTANT, Term
from certidyn.systems.structure import check_size

Product = tuple[int, ...]


@dataclass(frozen=True, eq=False, init=False)
class FeatureSettings:
    """The settings of `Features`, which explains them."""

    degree: int
    harmonics: int
    period: Array
    centres: Array | int | None
    width: Array | None
    functions: tuple[UserFunction, ...]
    of: tuple[str, ...] | None
    about: dict[str, float]
    delays: int
    lifted_delays: int
    inputs: str
    schedule: str | None
    schedule_degree: int
    offset: bool
    placed: bool


class Variable(NamedTuple):
    name: str
    kind: Literal["measured", "input"]
    channel: int
    lag: int

    @property
    def label(self) -> str:
        return f"{self.name}[t{f'-{self.lag}' if self.lag else ''}]"

    @property
    def is_present_input(self) -> bool:
        return self.kind == "input" and not self.lag


class Catalogue:
    """The terms of some features for a log with these channels. Factors are numbered as in `Lifting`."""

    def __init__(self, features: FeatureSettings, measured: tuple[str, ...], inputs: tuple[str, ...]) -> None:
        self.features, self.targets, delays = features, len(measured), features.delays
        check_size((len(measured) + len(inputs)) * (delays + 1), self.targets)
        self.variables = [
            Variable(name, "measured", i, lag) for lag in range(delays + 1) for i, name in enumerate(measured)
        ]
        self.variables += [
            Variable(name, "input", i, lag) for lag in (*range(1, delays + 1), 0) for i, name in enumerate(inputs)
        ]
        for name in (*(features.of or ()), *features.about, *([features.schedule] if features.schedule else [])):
            if name not in measured + inputs:
                raise unknown_name("channel", name, measured + inputs)
        self.arguments = [
            self._position(name, lag) for lag in range(features.lifted_delays + 1) for name in features.of or measured
        ]

    def build(self) -> tuple[Lifting, tuple[Term, ...]]:
        """The features in numeric form, and the term that each is."""
        features, count, size = self.features, len(self.variables), len(self.arguments)
        if isinstance(features.centres, int):
            raise InputError("Only fit can place centres. Give Features their positions here.")
        centres = (
            np.empty((0, size)) if features.centres is None else as_matrix(features.centres, "centres", None, size)
        )
        check_size(math.comb(size + features.degree, size) + 2 * size * features.harmonics + len(centres), self.targets)
        about = np.array([features.about.get(variable.name, 0.0) for variable in self.variables])
        frequencies = np.outer(
            range(1, features.harmonics + 1), 2 * np.pi / self._per_argument(features.period, "period")
        )
        widths = _spacing(centres) if features.width is None else self._per_argument(features.width, "width")
        labels = self._factor_labels(about, frequencies, len(centres))
        parts = self._parts(range(1 + 2 * count, len(labels)))
        check_size(len(parts), self.targets)
        terms, products = [], np.zeros((len(parts), max(map(len, parts))), dtype=int)
        for index, (product, part) in enumerate(parts.items()):
            factors = [factor + count * (factor <= count and len(product) > 1) for factor in product]
            products[index, : len(factors)] = factors
            label = "*".join(labels[one] + f"^{power}" * (power > 1) for one, power in Counter(factors).items())
            if len(product) == 1 and product[0] <= count:
                variable = self.variables[product[0] - 1]
                terms.append(Term(label, variable.kind, part, variable.channel, variable.lag + 1))
            else:
                terms.append(Term(label, "feature", part, index, 1) if product else CONSTANT)
        arrays = about, np.array(self.arguments), frequencies, centres, widths
        return Lifting(features.delays, *arrays, features.functions, products), tuple(terms)

    def _position(self, name: str, lag: int) -> int:
        return next(index for index, one in enumerate(self.variables) if (one.name, one.lag) == (name, lag))

    def _per_argument(self, value: Array, name: str) -> Array:
        copies = self.features.lifted_delays + 1
        return np.tile(as_vector(value, name, len(self.arguments) // copies), copies)

    def _factor_labels(self, about: Array, frequencies: Array, centres: int) -> list[str]:
        plain = [variable.label for variable in self.variables]
        labels = [
            "1",
            *plain,
            *(f"({name}{-level:+.12g})" if level else name for name, level in zip(plain, about, strict=True)),
        ]
        arguments = [plain[index] for index in self.arguments]
        labels += [
            f"{wave}({'' if rate == 1 else f'{rate:.6g}*'}{name})"
            for rates in frequencies
            for rate, name in zip(rates, arguments, strict=True)
            for wave in ("sin", "cos")
        ]
        listed = ",".join(arguments) if len(arguments) <= 3 else f"{arguments[0]},..."
        labels += [f"rbf{index}({listed})" for index in range(centres)]
        for function in self.features.functions:
            width = written_features(function, np.ones((2, len(arguments)))).shape[1]
            labels += [f"{function.name}({listed})" + f"[{index}]" * (width > 1) for index in range(width)]
        return labels

    def _parts(self, others: range) -> dict[Product, str]:
        """Each distinct product of factors, with the name of the matrix that its coefficients belong to."""
        features, arguments = self.features, sorted(index + 1 for index in self.arguments)
        present = [index + 1 for index, variable in enumerate(self.variables) if variable.is_present_input]
        lifted: list[Product] = [(index + 1,) for index in range(len(self.variables) - len(present))]
        for degree in range(2, features.degree + 1):
            lifted += itertools.combinations_with_replacement(arguments, degree)
        lifted += [(factor,) for factor in others]
        parts: dict[Product, str] = {(): ""} if features.offset else {}
        parts |= dict.fromkeys(lifted, "A") | {(factor,): "B" for factor in present}
        if features.inputs == "bilinear":
            for (number, factor), product in itertools.product(enumerate(present, 1), lifted):
                parts.setdefault(tuple(sorted((*product, factor))), f"A{number}")
        if features.schedule is not None:
            check_size(len(parts) + features.schedule_degree, self.targets)
            factor = self._position(features.schedule, 0) + 1
            for power, (product, part) in itertools.product(range(1, features.schedule_degree + 1), parts.items()):
                name = f"{part or 'offset'}*{features.schedule}" + f"^{power}" * (power > 1)
                parts.setdefault(tuple(sorted(product + (factor,) * power)), name)
                check_size(len(parts), self.targets)
        return parts


def _spacing(centres: Array) -> Array:
    """For each argument, the typical distance from a centre to its nearest neighbour."""
    scale = centres.std(axis=0) if len(centres) else np.ones(centres.shape[1])
    if not scale.all():
        raise InputError("The centres do not spread over every channel, so they suggest no width. Give width.")
    if not len(centres):
        return scale
    unit = centres / scale
    return np.asarray(scale * np.mean([np.partition(np.linalg.norm(unit - one, axis=1), 1)[1] for one in unit]))
