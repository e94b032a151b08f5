"""Models that are linear in past measurements and inputs, seen as systems and as loops."""

from typing import Literal

import numpy as np

from certidyn.data.arrays import Array
from certidyn.regression.layout import Layout, Term


def lagged_terms(
    kind: Literal["measured", "input"], names: tuple[str, ...], lags: list[range], lead: int = 0
) -> list[Term]:
    """The terms for each channel over its range of lags, newest first. Labels count time from `lead` rows back."""
    terms = [
        Term(
            f"{names[channel]}[t{f'-{lag - lead}' if lag > lead else ''}]",
            kind,
            "A" if kind == "measured" else "B",
            channel,
            lag,
        )
        for channel, span in enumerate(lags)
        for lag in span
    ]
    return sorted(terms, key=lambda term: term.lag)


def selector(layout: Layout, kind: str, channels: int, point: complex) -> Array:
    """The (terms, channels) map from a signal's z-transform at `point` to that of the terms."""
    matrix = np.zeros((len(layout.terms), channels), type(point))
    for index in layout.positions(kind):
        matrix[index, layout.terms[index].channel] = point ** -layout.terms[index].lag
    return matrix


def shift_register(layout: Layout, used: Array, inputs: int) -> tuple[Array, Array, Array, Array, Array]:
    """A state that stores the past measurements and inputs that the `used` terms need.

    Returns (shift, from_inputs, from_measured, to_terms, direct), with state[t+1] = shift state[t] + from_inputs u[t]
    + from_measured y[t] and z[t] = to_terms state[t] + direct u[t], the constant aside. The newest measurements
    come first in the state.
    """
    depth = {("measured", channel): 1 for channel in range(len(layout.targets))}
    for term in (term for term, use in zip(layout.terms, used, strict=True) if use and term.lag):
        depth[term.kind, term.channel] = max(depth.get((term.kind, term.channel), 0), term.lag)
    slots = [(kind, channel, lag) for (kind, channel), most in depth.items() for lag in range(1, most + 1)]
    slots.sort(key=lambda slot: (slot[0] == "input", slot[2], slot[1]))
    position, size = {slot: index for index, slot in enumerate(slots)}, len(slots)
    shift = np.zeros((size, size))
    entry = {"input": np.zeros((size, inputs)), "measured": np.zeros((size, len(layout.targets)))}
    for (kind, channel, lag), index in position.items():
        if lag == 1:
            entry[kind][index, channel] = 1
        else:
            shift[index, position[kind, channel, lag - 1]] = 1
    to_terms, direct = np.zeros((len(layout.terms), size)), np.zeros((len(layout.terms), inputs))
    for index, term in enumerate(layout.terms):
        if (term.kind, term.channel, term.lag) in position:
            to_terms[index, position[term.kind, term.channel, term.lag]] = 1
        elif term.kind == "input" and not term.lag:
            direct[index, term.channel] = 1
    return shift, entry["input"], entry["measured"], to_terms, direct
