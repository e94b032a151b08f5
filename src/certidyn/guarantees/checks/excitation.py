"""Say, in channel names, which combination of terms the data varies least."""

import math
from typing import NamedTuple

import numpy as np

from certidyn.data.arrays import Array
from certidyn.regression.layout import Layout
from certidyn.regression.least_squares import Solution
from certidyn.regression.statistics import Statistics


class WeakDirection(NamedTuple):
    """A unit combination of standardised terms, and its root mean square: 1 for independent terms, 0 for dependent."""

    terms: list[int]
    weights: Array
    strength: float

    def is_rounding(self, layout: Layout) -> bool:
        """Whether the terms may be dependent but for the rounding of a file.

        The lags of a smooth signal are always close to dependent, so they must come far closer.
        """
        channels = {(layout.terms[index].kind, layout.terms[index].channel) for index in self.terms}
        return self.strength < (1e-3 if len(channels) == len(self.terms) else 1e-5)

    def describe(self, layout: Layout) -> str:
        parts = [
            f"{weight:+.2f} {layout.terms[term].label}"
            for term, weight in zip(self.terms, self.weights.tolist(), strict=True)
        ]
        return " ".join(parts[:6]).lstrip("+") + (" ..." if len(parts) > 6 else "")

    def cure(self, layout: Layout) -> str:
        """Why these terms cannot be told apart, and what to change."""
        terms = [layout.terms[index] for index in self.terms]
        names = ", ".join(term.label for term in terms[:8])
        kinds = {term.kind for term in terms}
        channels = {(term.kind, term.channel) for term in terms}
        if len(terms) == 1:
            return f"{names} does not vary, so its effect cannot be measured. Vary that channel, or leave it out."
        if kinds == {"input"} and len(channels) == 1:
            return (
                f"{names} move together: the input has too few frequencies for these lags. Use a richer input, "
                "such as random steps, or fewer lags."
            )
        if len(kinds) == 1:
            return (
                f"{names} move together, so their effects cannot be told apart. Leave out a duplicated channel, "
                "vary the channels independently, or use fewer lags."
            )
        return (
            f"{names} move together, so their effects cannot be told apart. That happens under feedback with no "
            "added excitation, and with an input of too few frequencies. Add an independent random signal to the input."
        )


def weakest_direction(layout: Layout, statistics: Statistics, solutions: list[Solution]) -> WeakDirection | None:
    """The least excited direction among the terms that have unknown coefficients, if any has."""
    weakest, skip = None, int(layout.has_constant)
    for group, solution in zip(layout.groups, solutions, strict=True):
        terms = group.terms[skip:]
        if not len(terms):
            continue
        standard = solution.root[skip:, skip:] / (statistics.spread[terms] * math.sqrt(max(statistics.count, 1)))
        if not solution.is_determined:
            fixed = (statistics.high == statistics.low)[terms] & (bool(skip) | (statistics.high[terms] == 0))
            if fixed.any():
                return WeakDirection([int(terms[np.argmax(fixed)])], np.ones(1), 0.0)
        _, values, directions = np.linalg.svd(standard)
        if weakest is None or values[-1] < weakest.strength:
            order = (-np.abs(directions[-1])).argsort(kind="stable")
            weights = directions[-1, order] * np.sign(directions[-1, order[0]])
            large = np.abs(weights) > (0.1 if values[-1] > 1e-4 else 0.003) * weights[0]
            weakest = WeakDirection(terms[order[large]].tolist(), weights[large], float(values[-1]))
    return weakest
