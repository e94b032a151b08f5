"""One network that behaves as most of several do.

On a short record, many networks fit equally well, and each goes its own way where the rows are few. Their median is
nearer the plant than a typical one of them. So a network is trained on the record together with that median's
response to rearranged inputs (Bucilua, Caruana and Niculescu-Mizil, "Model compression").
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from certidyn.data.arrays import Array
from certidyn.families.nonlinear_state_space.search.candidate import Candidate
from certidyn.families.nonlinear_state_space.search.race import SHARPNESS, Race
from certidyn.families.nonlinear_state_space.search.sample import in_pieces

FEWEST_MEMBERS = 3
PUPILS, ITERATIONS, FEWEST_UNITS = 2, 30, 8
WEIGHT = 3.0  # of all the rearranged rows against the record, if the members agree on them
LINEAR_VOTE = 4.0  # the power of the ratio of held-out errors
TRIMMED = 0.3  # of the votes, at each end


def consensus(members: Sequence[Candidate], linear: Candidate, race: Race) -> Candidate | None:
    """The members that are nearest the median go on to learn it, and the one that learns it best is returned.

    Each has one vote, since luck has a large part in their ranks. The `linear` model votes too, by how near it comes
    to their typical error. There is nothing to learn from so few members unless that vote counts.
    """
    sample, signals = race.whole, race.whole.signals
    inputs, edges = sample.rearranged
    error = np.median([one.held_out for one in members]) + 1e-12
    votes = np.append(np.ones(len(members)), (error / linear.held_out) ** LINEAR_VOTE)
    if len(members) < FEWEST_MEMBERS and votes[-1] <= TRIMMED * votes.sum():
        return None
    tables, runs = zip(*map(sample.run_rearranged, [*members, linear]), strict=True)
    responses = np.clip(runs, *sample.limits)
    median = _middle(responses, votes)
    gaps = np.abs(responses[:-1] - median).mean(axis=2)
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


def _middle(responses: Array, votes: Array) -> Array:
    """A weighted median over the first axis, which is smoothed by taking the mean of the middle votes."""
    order = responses.argsort(axis=0)
    shares = (votes / votes.sum())[order]
    above = shares.cumsum(axis=0)
    kept = above.clip(TRIMMED, 1 - TRIMMED) - (above - shares).clip(TRIMMED, 1 - TRIMMED)
    return np.asarray(np.average(np.take_along_axis(responses, order, axis=0), axis=0, weights=kept))
