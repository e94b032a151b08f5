"""The terms of a NARX model: products of lagged channels, and simple functions of them."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from certidyn.families.lagged.program import Program, Reading
from certidyn.regression.layout import Term


@dataclass(frozen=True)
class Factor:
    """A channel `lag` rows before the target, less `centre`, and passed through `function` if one is named."""

    kind: Literal["measured", "input"]
    channel: int
    lag: int
    centre: float = 0.0
    function: str = ""

    def label(self, names: Sequence[str]) -> str:
        text = f"{names[self.channel]}[t{f'-{self.lag}' if self.lag else ''}]"
        text += f"{-self.centre:+.12g}" if self.centre else ""
        return f"{self.function}({text})" if self.function or self.centre else text


Product = tuple[Factor, ...]


def factors_of(terms: Sequence[Term]) -> list[Product]:
    """The constant and the lagged channels of a layout, as products."""
    return [
        (Factor(term.kind, term.channel, term.lag),) if term.kind == "measured" or term.kind == "input" else ()
        for term in terms
        if term.kind != "feature"
    ]


def nonlinear_products(variables: Sequence[Factor], degree: int, functions: Sequence[str]) -> list[Product]:
    """Every monomial of degree 2 to `degree`, and each function of each variable in its own units."""
    monomials = [
        product
        for power in range(2, degree + 1)
        for product in itertools.combinations_with_replacement(variables, power)
    ]
    return monomials + [(Factor(one.kind, one.channel, one.lag, 0.0, name),) for name in functions for one in variables]


def product_label(product: Product, outputs: Sequence[str], inputs: Sequence[str]) -> str:
    return "*".join(
        factor.label(outputs if factor.kind == "measured" else inputs) + (f"^{power}" if power > 1 else "")
        for factor, power in Counter(product).items()
    )


def compile_products(products: Sequence[Product], outputs: int, inputs: int, history: int) -> Program:
    factors = {factor: index for index, factor in enumerate(dict.fromkeys(itertools.chain(*products)))}
    members = np.full((len(products), max([1, *map(len, products)])), -1)
    for row, product in zip(members, products, strict=True):
        row[: len(product)] = [factors[factor] for factor in product]
    readings = [
        Reading((one.lag - 1) * outputs + one.channel, one.centre, one.function)
        if one.kind == "measured"
        else Reading(history * outputs + (one.lag - 1) % (history + 1) * inputs + one.channel, one.centre, one.function)
        for one in factors
    ]
    return Program.of(readings, members, history * (outputs + inputs) + inputs)
