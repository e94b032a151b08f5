"""The one route from the residuals of an iterative fit to the checks."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from certidyn.data.arrays import Array
from certidyn.estimation.rows import Part, parts_of, summed
from certidyn.guarantees.checks.gathering import Gathering
from certidyn.guarantees.checks.rules import FALSE_ALARM_RATE, RULES, Check, Rule, run_checks
from certidyn.guarantees.noise import Noise
from certidyn.regression.layout import CONSTANT, Layout, Term
from certidyn.regression.least_squares import solve, solve_free
from certidyn.regression.spans import joined_tables

# For a model whose form was given. These have a third of all the shares, so each has three times its own.
FORM_RULES = {
    name: rule._replace(share=3 * rule.share, cure=cure)
    for name, rule, cure in (
        ("whiteness", RULES["whiteness"], ""),
        ("past inputs", RULES["past inputs"], ""),
        ("slow inputs", RULES["slow inputs"]._replace(share=0.1), ""),
        ("nonlinearity", RULES["nonlinearity"], ""),
        (
            "missing terms",
            RULES["known entries"]._replace(
                finding="The residuals{of} have a level or follow the signals, so the model misses a term."
            ),
            "",
        ),
        *((name, RULES[name], RULES[name].cure) for name in ("changing variance", "heavy tails", "stated noise")),
    )
}


def check_residuals(
    residuals: Array,
    states: Array,
    inputs: Array,
    names: Sequence[str],
    noise: Noise,
    rules: Mapping[str, Rule] = FORM_RULES,
    *,
    predictions: Array | None = None,
) -> tuple[Check, ...]:
    """The checks on the `residuals` of channels with these `names`, which a right model leaves as white noise.

    `states` and `inputs` are signals that a row's own noise cannot affect; all are (rows, any). `predictions` that are
    linear in those signals allow the checks on the readings themselves. A residual is NaN where its reading is
    missing. Each channel is then checked on its own rows, and the worst outcome of each check is kept.
    """
    if np.isnan(residuals).any():
        shared, found = (
            {name: rule._replace(share=rule.share / len(names)) for name, rule in rules.items()},
            list[Check](),
        )
        for channel, rows in enumerate(~np.isnan(residuals.T)):
            own = np.ix_(rows, [channel])
            stated = Noise(None if noise.covariance is None else noise.covariance[np.ix_([channel], [channel])])
            predicted = None if predictions is None else predictions[own]
            found += check_residuals(
                residuals[own], states[rows], inputs[rows], [names[channel]], stated, shared, predictions=predicted
            )
        found.sort(key=lambda check: (check.passed, check.p_value), reverse=True)
        return tuple({check.name: check for check in found}.values())
    terms = [CONSTANT, *(Term("", "measured", "A", index, 1) for index in range(states.shape[1]))]
    terms += [Term("", "input", "B", index, 1) for index in range(inputs.shape[1])]
    known = np.full((len(names), len(terms)), 0.0 if predictions is None else np.nan)
    targets = residuals if predictions is None else predictions + residuals
    columns = (np.broadcast_to(1.0, len(states)), states, inputs, targets)
    return check_table(Layout(tuple(terms), tuple(names), known, 1), columns, noise, rules)


def check_table(
    layout: Layout, columns: Sequence[Array], noise: Noise, rules: Mapping[str, Rule] = RULES
) -> tuple[Check, ...]:
    """For the table whose `columns` stand side by side, each (rows,) or (rows, any). It is never built whole."""
    count = len(columns[0])
    if count <= layout.width:
        return ()
    parts = parts_of(layout, count)
    spans = [range(*part.span(count)) for part in parts]

    def tables(part: Part) -> Iterator[Array]:
        return joined_tables(columns, spans[part.number])

    statistics = summed(tables, layout, parts)
    gathering = Gathering(list(map(len, spans)), layout, statistics, solve_free(statistics, len(layout.terms)))
    evidence = gathering.evidence(lambda number: tables(parts[number]))
    return run_checks(evidence, layout, solve(statistics, layout), noise, FALSE_ALARM_RATE, rules)
