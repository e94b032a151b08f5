"""The terms of a NARX model: products of lagged channels, and simple functions of them."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from certidyn.data.arrays import Array
from certidyn.regression.layout import Term

# "sqrt" and "drag" keep the sign: they are sign(v) sqrt|v| and v |v|. The kernels know each by its position.
FUNCTIONS = ("abs", "sign", "sqrt", "drag", "tanh", "sin", "cos")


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


class Program(NamedTuple):
    """Products as arrays, for the kernels.

    The window of a target holds its `history` past measurements, newest first, then as many past inputs, then the
    present input. Factor i is `functions[i]` of window[sources[i]] - centres[i], and each row of `members` lists the
    factors of one product, filled up with -1.
    """

    sources: Array
    functions: Array
    centres: Array
    members: Array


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
    sources = [
        (one.lag - 1) * outputs + one.channel
        if one.kind == "measured"
        else history * outputs + (one.lag - 1) % (history + 1) * inputs + one.channel
        for one in factors
    ]
    functions = [FUNCTIONS.index(factor.function) if factor.function else -1 for factor in factors]
    centres = np.array([factor.centre for factor in factors], float)
    return Program(np.array(sources, np.int64), np.array(functions, np.int64), centres, members)


def windows(measured: Array, inputs: Array, history: int) -> Array:
    """The past measurements and inputs, newest first, at each row from `history` on and after the last."""
    count = max(len(measured) - history + 1, 0)
    lags = range(1, history + 1)
    return np.hstack([signal[history - lag : history - lag + count] for signal in (measured, inputs) for lag in lags])
