"""The stages of the search, and the share of the budget at which each ends."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from certidyn.data.errors import InputError
from certidyn.families.nonlinear_state_space.search.candidate import Candidate
from certidyn.families.nonlinear_state_space.search.consensus import consensus
from certidyn.families.nonlinear_state_space.search.race import ITERATIONS, WORTHWHILE, Race

CLIMBED = 0.25
SHORT_EVOLVED, SHORT_FINISHED = 0.68, 0.82
LONG_EXPLORED, LONG_EVOLVED = 0.45, 0.75
MOST_MEMBERS, FEWEST_MEMBERS = 9, 3
WORST_MEMBER = 2.0  # times the leader's score
WORST_RIVAL = 1.2  # on a long record, likewise


class Choice(NamedTuple):
    """The `chosen` network, and `rivals` that the record supports about as well. All have starts for every piece.

    `held_out` is the typical error of the networks behind the choice, and `linear` that of the best linear start.
    """

    race: Race
    chosen: Candidate
    rivals: list[Candidate]
    held_out: float
    linear: float


def choose(races: Sequence[Race]) -> Choice:
    """The `races` differ in their dead times. The one that leads after the climb through the orders goes on."""
    for number, race in enumerate(races, 1):
        race.climb_orders(CLIMBED * number / math.sqrt(len(races)))
    race = min(races, key=lambda one: one.least)
    if not race.linear:
        raise InputError(
            "No stable linear model was found to start from. Record longer runs or give a lower order. If the plant "
            "is unstable, fit StateSpace, NARX or GreyBox."
        )
    is_short = race.is_short
    if is_short:
        race.evolve(SHORT_EVOLVED)
    else:
        race.evolve(max(LONG_EXPLORED, race.budget.spent + 0.1))
        race.widen(LONG_EVOLVED)
        race.evolve(LONG_EVOLVED)
    linear, leaders = race.best_linear, race.leaders[:MOST_MEMBERS]
    members = [one for one in leaders if one.score <= (WORST_MEMBER if is_short else WORST_RIVAL) * leaders[0].score]
    members = [one for one in members if one.held_out < WORTHWHILE * linear.held_out]
    # Among many networks, a few beat the linear start by luck.
    if not members or (len(members) == 1 < len(leaders) and members[0].held_out > linear.held_out / 1.2):
        return Choice(race, race.finished(linear, 10), [], linear.held_out, linear.held_out)
    held_out = float(np.median([one.held_out for one in members]))
    if not is_short:
        rows = len(race.whole.signals)
        chosen = race.finished(members[0], race.budget.affordable(members[0].network, rows, 0.95, 2 * ITERATIONS))
        return Choice(race, chosen, [], members[0].held_out, linear.held_out)
    members = [
        race.finished(one, 15) for rank, one in enumerate(members) if not rank or race.budget.spent < SHORT_FINISHED
    ]
    chosen = members[0]
    if len(members) >= FEWEST_MEMBERS:
        pupil = race.scored(consensus(members, race), race.whole)
        if math.isfinite(pupil.score) and pupil.held_out < linear.held_out:
            chosen = replace(pupil, held_out=held_out)
    return Choice(race, chosen, [one for one in members if one is not chosen], held_out, linear.held_out)
