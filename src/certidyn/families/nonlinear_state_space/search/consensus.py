"""One network that behaves as most of several do.

On a short record, many networks fit equally well, and each goes its own way where the rows are few. Their median is
nearer the plant than a typical one of them. So a network is trained on the record together with that median's
response to rearranged inputs (Bucilua, Caruana and Niculescu-Mizil, "Model compression").
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from certidyn.families.nonlinear_state_space.search.candidate import Candidate
from certidyn.families.nonlinear_state_space.search.race import SHARPNESS, Race
from certidyn.families.nonlinear_state_space.search.sample import in_pieces

PUPILS, ITERATIONS, FEWEST_UNITS = 2, 30, 8
WEIGHT = 3.0  # of all the rearranged rows against the record, if the members agree on them


def consensus(members: Sequence[Candidate], race: Race) -> Candidate:
    """The members that are nearest the median go on to learn it, and the one that learns it best is returned."""
    sample, signals = race.whole, race.whole.signals
    inputs, edges = sample.rearranged
    tables, responses = zip(*map(sample.run_rearranged, members), strict=True)
    median = np.median(np.clip(responses, *sample.limits), axis=0)
    gaps = np.abs(np.clip(responses, *sample.limits) - median).mean(axis=2)
    error = np.median([one.held_out for one in members]) + 1e-12
    trust = 1 / (1 + np.median(gaps / error, axis=0) ** 2)
    pieces = in_pieces(replace(signals, inputs=inputs, outputs=median, edges=edges), sample.swing).edges
    problem = replace(
        sample.problem(np.zeros(1)),
        inputs=np.vstack([signals.inputs, inputs]),
        outputs=np.vstack([sample.measured, median]),
        edges=np.vstack([signals.edges, pieces + len(signals)]),
        counted=np.append(np.ones(len(signals)), WEIGHT * len(signals) / len(trust) * trust),
    )
    pupils = []
    for index in np.argsort(np.minimum(gaps, 1) @ trust)[:PUPILS]:
        member, network = members[index], members[index].network
        if race.units is None:
            network = network.with_units(max(FEWEST_UNITS - network.units, 0), np.mean(SHARPNESS), race.rng)
        starts = np.vstack([member.starts, tables[index][pieces[:, 0], : network.order]])
        pupil = replace(member, network=network, starts=starts, ridge=1.0)
        iterations = race.budget.affordable(network, len(problem.inputs), 1.1, ITERATIONS)
        pupil, cost, steps = pupil.descended(replace(problem, ridge=pupil.charges), iterations)
        race.budget.spend(network, len(problem.inputs), steps + 1)
        pupils.append((cost, pupil))
    best = min(pupils, key=lambda pair: pair[0])[1]
    return replace(best, starts=best.starts[: len(signals.edges)])
