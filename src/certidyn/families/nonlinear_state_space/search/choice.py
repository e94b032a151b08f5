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
MOST_MEMBERS = 9
WORST_MEMBER = 2.0  # times the leader's score
WORST_RIVAL = 1.2  # on a long record, likewise


class Choice(NamedTuple):
    """The `chosen` network, and `rivals` that the record supports about as well. All have starts for every piece.

    `held_out` is the typical error of the networks behind the choice, and `linear` that of the best linear model.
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
    race = min(races, key=lambda one: min(one.least, _linear_rival(one).score if one.linear else math.inf))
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
    linear, leaders = _linear_rival(race), race.leaders[:MOST_MEMBERS]
    members = [one for one in leaders if one.score <= (WORST_MEMBER if is_short else WORST_RIVAL) * leaders[0].score]
    # The committee has seen the held-out rows, so it judges the search as a whole, and not each network.
    members = [one for one in members if one.held_out < WORTHWHILE * race.best_linear.held_out]
    winners = [one for one in members if one.held_out < WORTHWHILE * linear.held_out]
    # Among many networks, a few beat the linear model by luck.
    if not winners or (len(winners) == 1 < len(leaders) and winners[0].held_out > linear.held_out / 1.2):
        has_seen_all = race.order is None and race.sample is race.whole
        return Choice(race, linear if has_seen_all else race.finished(linear, 10), [], linear.held_out, linear.held_out)
    held_out = float(np.median([one.held_out for one in members]))
    if not is_short:
        rows = len(race.whole.signals)
        chosen = race.finished(winners[0], race.budget.affordable(winners[0].network, rows, 0.95, 2 * ITERATIONS))
        return Choice(race, chosen, [], winners[0].held_out, linear.held_out)
    members = [
        race.finished(one, 15) for rank, one in enumerate(members) if not rank or race.budget.spent < SHORT_FINISHED
    ]
    chosen = members[0]
    if (pupil := consensus(members, linear, race)) is not None:
        pupil = race.scored(pupil, race.whole)
        if math.isfinite(pupil.score) and pupil.held_out < linear.held_out:
            chosen = replace(pupil, held_out=held_out)
    return Choice(race, chosen, [one for one in members if one is not chosen], held_out, linear.held_out)


def _linear_rival(race: Race) -> Candidate:
    return race.committee or race.best_linear
