"""The structure for a nonlinear model of outputs on their own past and the inputs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from certidyn.data.arrays import Array, as_count, as_floats, assign
from certidyn.data.errors import InputError, unknown_name
from certidyn.data.trajectory import Channels
from certidyn.estimation.structure import Regression
from certidyn.families.arx.structure import ARX, PerInput
from certidyn.families.lagged.program import FUNCTIONS, windows
from certidyn.families.lagged.system import evaluate_terms
from certidyn.families.narx.system import NARXSystem
from certidyn.families.narx.terms import Product, compile_products, factors_of, nonlinear_products, product_label
from certidyn.families.state_space.structure import Focus, as_focus
from certidyn.regression.layout import Layout, Rows, Term
from certidyn.systems.structure import check_size

HIGHEST_DEGREE = 9


@dataclass(frozen=True, eq=False, init=False)
class NARX(Regression):
    """An ARX model, plus products of its lagged channels up to `degree` and the named `functions` of each.

    With the lags, the delay and `degree` all given, every such term is fitted. Otherwise `fit` chooses what is left
    as None, and fills in `terms` with the nonlinear terms that it keeps. `focus` says whether the one-step
    "prediction" error or the free-run "simulation" error is minimised. `limits` holds the lowest and the highest
    output, each one number or one per output, for a plant that saturates.
    """

    can_saturate = True

    output_lags: int | None
    input_lags: PerInput
    delay: PerInput
    degree: int | None
    functions: tuple[str, ...]
    terms: tuple[Product, ...] | None
    focus: Focus | None
    limits: Array | None
    offset: bool

    def __init__(
        self,
        output_lags: int | None = None,
        input_lags: int | Sequence[int] | None = None,
        delay: int | Sequence[int] | None = None,
        *,
        degree: int | None = None,
        functions: str | Sequence[str] = (),
        terms: Sequence[Product] | None = None,
        focus: Focus | None = None,
        limits: ArrayLike | None = None,
        offset: bool = True,
    ) -> None:
        degree = None if degree is None else as_count(degree, "degree", 1)
        if degree is not None and degree > HIGHEST_DEGREE:
            raise InputError(f"degree is {degree}; the limit is {HIGHEST_DEGREE}. Use a lower one, or functions.")
        functions = tuple(dict.fromkeys([functions] if isinstance(functions, str) else functions))
        for name in functions:
            if name not in FUNCTIONS:
                raise unknown_name("function", str(name), FUNCTIONS)
        ends = None if limits is None else as_floats(limits, "limits")
        if ends is not None and (ends.ndim not in (1, 2) or len(ends) != 2 or not (ends[0] < ends[1]).all()):
            raise InputError(f"limits is {ends.tolist()}; it needs a low end and then a higher one, such as (0, 10).")
        assign(self, **vars(ARX(output_lags, input_lags, delay, offset=offset)), degree=degree, functions=functions)
        assign(self, terms=None if terms is None else tuple(terms), focus=as_focus(focus), limits=ends)

    @property
    def linear(self) -> ARX:
        """The linear part."""
        return ARX(self.output_lags, self.input_lags, self.delay, offset=self.offset)

    def describe(self) -> str:
        shown = [self.linear.describe().removeprefix("ARX").strip(" ()"), ", ".join(self.functions)]
        shown += [f"degree {self.degree}" if self.degree else "", f"focus {self.focus}" if self.focus else ""]
        shown += [] if self.terms is None else [f"{len(self.terms)} nonlinear terms"]
        return f"NARX ({', '.join(filter(None, shown))})" if any(shown) else "NARX"

    @property
    def is_streamable(self) -> bool:
        return self.focus != "simulation"

    def for_streaming(self) -> "NARX":
        return replace(self, focus=self.focus or "prediction")

    def is_complete(self, channels: Channels) -> bool:
        """Whether nothing is left to choose."""
        return self.linear.is_complete(channels) and (self.degree is not None or self.terms is not None)

    def nonlinear_terms(self, channels: Channels) -> tuple[Product, ...]:
        if not self.is_complete(channels):
            raise InputError("Only fit can choose lags and terms. Give NARX its lags, delay and degree here.")
        if self.terms is not None:
            return self.terms
        variables = [factor for product in factors_of(self.linear.layout(channels).terms) for factor in product]
        degree = self.degree or 1
        check_size(math.comb(len(variables) + degree, degree) + len(variables) * len(self.functions), 1)
        return tuple(nonlinear_products(variables, degree, self.functions))

    def layout(self, channels: Channels) -> Layout:
        products, linear = self.nonlinear_terms(channels), self.linear.layout(channels)
        sizes = {"measured": len(channels.measured), "input": len(channels.inputs)}
        for factor in (factor for product in products for factor in product):
            if not (0 <= factor.channel < sizes[factor.kind] and (factor.kind == "measured") <= factor.lag):
                raise InputError(f"The term {factor} is not among this log's past outputs and inputs. Leave terms out.")
        labels = (product_label(product, channels.measured, channels.inputs) for product in products)
        terms = linear.terms + tuple(Term(label, "feature", "N") for label in labels)
        check_size(len(terms), len(linear.targets))
        history = max([linear.history, *(factor.lag for product in products for factor in product)])
        return replace(linear, terms=terms, known=np.full((len(linear.targets), len(terms)), np.nan), history=history)

    def rows(self, layout: Layout, measured: Array, inputs: Array, modes: Array | None) -> Rows:
        rows, history = super().rows(layout, measured, inputs, modes), layout.history
        products = self.nonlinear_terms(Channels(layout.targets, ("",) * inputs.shape[1], False))
        program = compile_products(products, measured.shape[1], inputs.shape[1], history)
        table = np.hstack([windows(measured, inputs, history)[:-1], inputs[history:]])
        rows.table[:, len(layout.terms) - len(products) : len(layout.terms)] = evaluate_terms(program, table)
        return rows

    def system(self, layout: Layout, coefficients: Array, noise_cov: Array, channels: Channels) -> NARXSystem:
        ends = np.array([-np.inf, np.inf]) if self.limits is None else self.limits
        if ends.size not in (2, 2 * len(coefficients)):
            raise InputError(f"limits has shape {ends.shape}; give each end as one number, or as one per output.")
        return NARXSystem(
            products=(*factors_of(layout.terms), *self.nonlinear_terms(channels)),
            coefficients=np.array(coefficients),
            limits=ends.reshape(2, -1) * np.ones(len(coefficients)),
            inputs=len(channels.inputs),
            noise_cov=np.array(noise_cov),
            dt=channels.dt,
            warmup=layout.history,
        )
