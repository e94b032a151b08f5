"""Grow NARX models term by term, by what each term takes off the one-step error."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.trajectory import Channels, Trajectory
from certidyn.estimation.rows import statistics_of
from certidyn.families.narx.structure import NARX
from certidyn.families.narx.system import NARXSystem
from certidyn.families.narx.terms import Product, factors_of
from certidyn.regression.least_squares import solve_free
from certidyn.regression.statistics import Statistics, column_norms, qr_root

SIZES = (0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96)  # the numbers of nonlinear terms that are tried
DEPENDENT = 1e-6  # what is left of a term, once those already chosen are taken out
NEARLY_DEPENDENT = 1e-3


def growing_models(
    pool: NARX, channels: Channels, statistics: Statistics, labels: Sequence[Product], most: int
) -> Iterator[tuple[int, NARX, NARXSystem]]:
    """The least-squares fits inside `pool` for each of the `SIZES` up to `most`, after that size.

    `statistics` belong to a larger model with the given `labels`.
    """
    linear, position = factors_of(pool.layout(channels).terms), {label: index for index, label in enumerate(labels)}
    products, targets = [*linear, *(pool.terms or ())], np.arange(len(labels), len(statistics.root))
    columns, root = np.array([position[product] for product in products]), statistics.root
    chosen = list(range(len(linear)))
    for size in (size for size in SIZES if size <= most):
        known = len(chosen)
        chosen = _forward(root[:, columns], root[:, targets] / statistics.spread[targets], chosen, len(linear) + size)
        if size and len(chosen) == known:
            return
        structure = replace(pool, terms=tuple(products[index] for index in chosen[len(linear) :]), focus="prediction")
        own = replace(statistics, root=qr_root(root[:, np.append(columns[chosen], targets)]))
        coefficients, noise_cov = solve_free(own, len(chosen)).coefficients, np.zeros((len(targets),) * 2)
        yield size, structure, structure.system(structure.layout(channels), coefficients, noise_cov, channels)


def independent_terms(structure: NARX, runs: Sequence[Trajectory]) -> NARX:
    """The structure without the nonlinear terms that the others reproduce on these runs. The most useful stay."""
    channels = runs[0].channels
    layout, products = structure.layout(channels), structure.nonlinear_terms(channels)
    statistics, size = statistics_of(structure, layout, runs), len(layout.terms)
    linear = size - len(products)
    targets = statistics.root[:, size:] / statistics.spread[size:]
    chosen = _forward(statistics.root[:, :size], targets, list(range(linear)), size, NEARLY_DEPENDENT)
    return replace(structure, terms=tuple(products[index - linear] for index in sorted(chosen[linear:])))


def _forward(columns: Array, targets: Array, chosen: list[int], count: int, least: float = DEPENDENT) -> list[int]:
    """`chosen` and more terms, up to `count` in all, by orthogonal least squares."""
    rest, chosen = columns / np.maximum(column_norms(columns), 1e-300), list(chosen)
    floor = np.full(rest.shape[1], 1e-13)
    for step in range(count):
        if step == len(chosen):
            left = column_norms(rest)
            gains = np.square(targets.T @ rest).sum(axis=0) / np.maximum(left, floor) ** 2 * (left > floor)
            if not gains.any():
                break
            chosen.append(int(gains.argmax()))
        if (length := np.linalg.norm(rest[:, chosen[step]])) > floor[chosen[step]]:
            unit = rest[:, chosen[step]] / length
            rest, targets = rest - np.outer(unit, unit @ rest), targets - np.outer(unit, unit @ targets)
        if step == 0:  # the constant has now taken the levels out
            floor = np.maximum(least * column_norms(rest), floor)
    return chosen
