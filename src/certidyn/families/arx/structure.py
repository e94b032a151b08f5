"""The structure for a linear model of outputs on their own past and the inputs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from certidyn.data.arrays import Array, as_count, as_flag, assign
from certidyn.data.errors import InputError
from certidyn.data.trajectory import Channels
from certidyn.estimation.structure import Regression
from certidyn.regression.layout import CONSTANT, Layout
from certidyn.systems.lagged import lagged_terms, shift_register
from certidyn.systems.linear_system import DelayedSystem, LinearSystem
from certidyn.systems.structure import MOST_TERMS, check_size

PerInput = int | tuple[int, ...] | None


@dataclass(frozen=True, eq=False, init=False)
class ARX(Regression):
    """y[t] = A_1 y[t-1] + ... + B_0 u[t-delay] + B_1 u[t-delay-1] + ... + offset + e[t].

    There are `output_lags` matrices A and `input_lags` matrices B. `input_lags` and `delay` may hold one number per
    input, and a delay of 0 is a direct term. `fit` chooses from the data whatever is left as None.

    The fitted system's state is the past outputs and then the past inputs, newest first. So the first rows of its
    A, B and offset hold these coefficients.
    """

    output_lags: int | None
    input_lags: PerInput
    delay: PerInput
    offset: bool
    linear_in = "outputs"

    def __init__(
        self,
        output_lags: int | None = None,
        input_lags: int | Sequence[int] | None = None,
        delay: int | Sequence[int] | None = None,
        *,
        offset: bool = True,
    ) -> None:
        output_lags = None if output_lags is None else as_count(output_lags, "output_lags")
        input_lags, delay = as_counts(input_lags, "input_lags"), as_counts(delay, "delay")
        assign(self, output_lags=output_lags, input_lags=input_lags, delay=delay, offset=as_flag(offset, "offset"))

    def describe(self) -> str:
        settings = {"output lags": self.output_lags, "input lags": self.input_lags, "delay": self.delay}
        shown = [f"{name} {value}" for name, value in settings.items() if value not in (None, ())]
        return f"ARX ({', '.join(shown)})" if shown else "ARX"

    def is_complete(self, channels: Channels) -> bool:
        """Whether nothing is left to choose."""
        return self.output_lags is not None and (not channels.inputs or None not in (self.input_lags, self.delay))

    def with_lags(self, lags: int) -> Self:
        defaults: dict[str, Any] = {"output_lags": lags, "input_lags": lags, "delay": 1}
        return replace(self, **{name: value for name, value in defaults.items() if getattr(self, name) is None})

    @property
    def call(self) -> str:
        return f"ARX({self.output_lags}, {self.input_lags}, {self.delay})"

    def per_input(self, name: str, channels: Channels) -> tuple[int, ...] | None:
        """The setting "input_lags" or "delay", with one number for each input."""
        return for_each_input(getattr(self, name), name, channels)

    def layout(self, channels: Channels) -> Layout:
        if self.output_lags is None or not self.is_complete(channels):
            raise InputError("Only fit can choose lags. Give ARX its output_lags, input_lags and delay here.")
        lengths, delays = (self.per_input(name, channels) or () for name in ("input_lags", "delay"))
        size, spans = len(channels.measured), [range(d, d + k) for d, k in zip(delays, lengths, strict=True)]
        check_size(size * self.output_lags + sum(lengths) + self.offset, size)
        if (stored := sum(span.stop for span in spans if span)) > MOST_TERMS:
            raise InputError(
                f"The delays and input lags span {stored} samples; the limit is {MOST_TERMS}. Decimate the log."
            )
        terms = lagged_terms("measured", channels.measured, [range(1, self.output_lags + 1)] * size)
        terms += lagged_terms("input", channels.inputs, spans)
        if not terms:
            raise InputError("This ARX model has no terms. Give it at least one output lag or input lag.")
        known = np.full((size, len(terms) + self.offset), np.nan)
        history = max(1, *(term.lag for term in terms))
        return Layout((CONSTANT,) * self.offset + tuple(terms), channels.measured, known, history)

    def system(self, layout: Layout, coefficients: Array, noise_cov: Array, channels: Channels) -> LinearSystem:
        used = np.abs(coefficients).max(axis=0) > 0
        is_input = np.array([term.kind == "input" for term in layout.terms])
        shift, _, K, to_terms, _ = shift_register(layout, used & ~is_input, len(channels.inputs))
        taps = [term for term, use in zip(layout.terms, used & is_input, strict=True) if use]
        C, D = coefficients @ to_terms, coefficients[:, used & is_input]
        level = coefficients[:, 0] if self.offset else np.zeros(len(C))
        core = LinearSystem(
            shift + K @ C,
            K @ D,
            C,
            D,
            offset=K @ level,
            output_offset=level,
            K=K,
            noise_cov=noise_cov,
            dt=channels.dt,
            warmup=max([1, *(term.lag for term, use in zip(layout.terms, used, strict=True) if use)]),
        )
        sources, lags = [term.channel for term in taps], [term.lag for term in taps]
        return DelayedSystem(core, sources, lags, len(channels.inputs), by_input=False) if channels.inputs else core


def for_each_input(value: PerInput, name: str, channels: Channels) -> tuple[int, ...] | None:
    """A setting with one number for each input."""
    count = len(channels.inputs)
    if isinstance(value, tuple) and len(value) != count:
        raise InputError(f"{name} has {len(value)} entries for {count} inputs; give one number, or one per input.")
    return (value,) * count if isinstance(value, int) else value


def as_counts(value: int | Sequence[int] | None, name: str) -> PerInput:
    """One whole number, or one per input if they differ."""
    if value is None:
        return None
    if np.ndim(value) == 0:
        return as_count(value, name)
    counts = tuple(as_count(count, name) for count in np.asarray(value).tolist())
    return counts[0] if len(set(counts)) == 1 else counts
