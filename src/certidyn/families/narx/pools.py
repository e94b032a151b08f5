"""The lags and the nonlinear terms that a NARX search chooses among."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from certidyn.data.errors import InputError
from certidyn.data.trajectory import Channels, Trajectory
from certidyn.families.narx.structure import NARX
from certidyn.families.narx.terms import Factor, factors_of, nonlinear_products

LAGS = (1, 2, 3, 4, 6, 8, 12, 16)
DEGREES = (2, 3)
USUAL_PRODUCTS, MOST_PRODUCTS = 300, 1200
MOST_LINEAR_TERMS = 100
ROWS_PER_TERM = 12


def pools_for(structure: NARX, runs: Sequence[Trajectory], delays: list[tuple[int, ...]]) -> list[NARX]:
    """For each choice of lags, delays and degree, the model that holds every nonlinear term to choose from."""
    channels, rows = runs[0].channels, sum(map(len, runs))
    width, centres = len(channels.measured) + len(channels.inputs), _centres(runs, structure.offset)
    longest = max((len(part) for run in runs for part in run.segments()), default=0)
    most = max(min(min(rows // ROWS_PER_TERM, MOST_LINEAR_TERMS) // width, longest // 2), 1)
    degrees = [structure.degree] if structure.degree else DEGREES
    degrees = [degree for degree in degrees if math.comb(width + degree, degree) <= MOST_PRODUCTS]
    if not degrees:
        raise InputError(f"{width} channels give over {MOST_PRODUCTS} products. Use a lower degree or fewer channels.")
    pools = {}
    for delay, lags, degree in itertools.product(
        dict.fromkeys(delays), [lags for lags in LAGS if lags <= most], degrees
    ):
        own = lags if structure.output_lags is None else structure.output_lags
        spans = tuple(lags + (one == 0) for one in delay) if structure.input_lags is None else structure.input_lags
        pool = replace(structure, output_lags=own, input_lags=spans, delay=delay, degree=degree)
        variables = [
            replace(one, centre=centres[one.kind][one.channel])
            for product in factors_of(pool.linear.layout(channels).terms)
            for one in product
        ]
        terms = nonlinear_products(_newest(variables, delay, degree, width), degree, structure.functions)
        pools[pool.describe()] = replace(pool, terms=tuple(terms))
    return list(pools.values())


def union(pools: list[NARX], channels: Channels) -> NARX:
    """The model that holds every pool's terms."""
    delays = np.array([pool.linear.per_input("delay", channels) or () for pool in pools], int)
    ends = delays + np.array([pool.linear.per_input("input_lags", channels) or () for pool in pools], int)
    return replace(
        pools[0],
        output_lags=max(pool.output_lags or 0 for pool in pools),
        input_lags=tuple(ends.max(axis=0) - delays.min(axis=0)),
        delay=tuple(delays.min(axis=0)),
        terms=tuple(dict.fromkeys(product for pool in pools for product in pool.terms or ())),
    )


def _newest(variables: list[Factor], delays: tuple[int, ...], degree: int, fewest: int) -> list[Factor]:
    """As many of the newest variables as keeps their products few."""
    ranked = sorted(variables, key=lambda one: one.lag - (1 if one.kind == "measured" else delays[one.channel]))
    while len(ranked) > fewest and math.comb(len(ranked) + degree, degree) > USUAL_PRODUCTS:
        ranked.pop()
    return sorted(ranked, key=lambda one: (one.kind != "measured", one.lag, one.channel))


def _centres(runs: Sequence[Trajectory], offset: bool) -> dict[str, list[float]]:
    """Products of centred signals are far less dependent. The centres are rounded, so that they print exactly."""
    tables = {"measured": [run.measured for run in runs], "input": [run.drive for run in runs]}
    return {
        kind: [
            round(float(np.nanmean(values)), -math.floor(math.log10(np.nanstd(values) or 1))) if offset else 0.0
            for values in np.vstack(parts).T
        ]
        for kind, parts in tables.items()
    }
