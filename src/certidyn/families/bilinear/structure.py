"""The structure for a bilinear model of measured states."""

from dataclasses import dataclass, replace

import numpy as np

from certidyn.data.arrays import Array, as_flag, assign
from certidyn.data.errors import InputError
from certidyn.data.trajectory import Channels
from certidyn.estimation.results.result import Result
from certidyn.estimation.structure import Regression
from certidyn.families.bilinear.result import BilinearResult
from certidyn.families.bilinear.system import BilinearSystem
from certidyn.families.linear.structure import Linear
from certidyn.regression.layout import Layout, Rows, Term
from certidyn.systems.structure import check_size, require_states


@dataclass(frozen=True, eq=False, kw_only=True)
class Bilinear(Regression):
    """x[t+1] = (A[0] + sum_k u_k[t] A[k]) x[t] + B u[t] + offset + w[t], for a log whose states are measured.

    `input_term=False` leaves out B u, and `offset=False` the offset. With neither, this is Algorithm 1 of Sattar's
    thesis. The certificate's `radii` bound each matrix on its own, as "A0", "A1" and so on.
    """

    needs_states = True

    input_term: bool = True
    offset: bool = True

    def __post_init__(self) -> None:
        assign(self, input_term=as_flag(self.input_term, "input_term"), offset=as_flag(self.offset, "offset"))

    @property
    def result_type(self) -> type[Result]:
        return BilinearResult

    def describe(self) -> str:
        return "bilinear state model" + ("" if self.input_term else " without B u")

    def layout(self, channels: Channels) -> Layout:
        require_states(channels, "Bilinear", 'Features(delays=2, inputs="bilinear")')
        size, inputs = len(channels.measured), len(channels.inputs)
        if not inputs:
            raise InputError("A bilinear model needs inputs, and this log has none. Name them, or fit Linear.")
        check_size(size * (inputs + 1) + inputs * self.input_term + self.offset, size)
        linear = Linear(offset=bool(self.offset)).layout(channels)
        states, drives = ([linear.terms[index] for index in linear.positions(kind)] for kind in ("measured", "input"))
        terms = [*linear.terms[: linear.has_constant], *(replace(term, part="A0") for term in states)]
        terms += [
            Term(f"{drive.label}*{state.label}", "feature", f"A{drive.channel + 1}", size * drive.channel + index, 1)
            for drive in drives
            for index, state in enumerate(states)
        ]
        terms += drives if self.input_term else []
        return replace(linear, terms=tuple(terms), known=np.full((size, len(terms)), np.nan))

    def rows(self, layout: Layout, measured: Array, inputs: Array, modes: Array | None) -> Rows:
        rows, size = super().rows(layout, measured, inputs, modes), measured.shape[1]
        first, table = int(layout.has_constant), rows.table
        for channel in range(inputs.shape[1]):
            products = table[:, first + size * (channel + 1) :][:, :size]
            np.multiply(table[:, first : first + size], inputs[: len(table), channel, None], out=products)
        return rows

    def system(self, layout: Layout, coefficients: Array, noise_cov: Array, channels: Channels) -> BilinearSystem:
        stacked = coefficients[:, layout.positions("measured") + layout.positions("feature")]
        return BilinearSystem(
            np.hsplit(stacked, len(channels.inputs) + 1),
            coefficients[:, layout.positions("input")] if self.input_term else None,
            offset=coefficients[:, 0] if self.offset else 0,
            noise_cov=noise_cov,
            dt=channels.dt,
        )
