"""Where the checks reject every form, the free run on held-out blocks decides between the forms and a committee."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from certidyn.data.errors import InputError
from certidyn.estimation.results.result import Result
from certidyn.estimation.rivalry import Rival
from certidyn.families.committee.fit import CommitteeFit
from certidyn.families.state_space.structure import MOST_DELAY_STATES, StateSpace
from certidyn.guarantees.uncertainty import Rivals
from certidyn.selection.prospects import Prospects

MOST_CHANNELS = 24  # a wider log takes a committee too long
MOST_UNEXPLAINED = 0.3  # of the spread, under a controller: the bias of a fit to the free run grows with it
CLEARLY_BETTER = 0.8  # a ratio of free-run errors
LONG_DELAY = 5  # samples; the poles of a committee can make up for a shorter one


def by_held_out_error(forms: Sequence[Rival], structure: StateSpace, prospects: Prospects) -> Result | None:
    """The first of the `forms` that does as well as the best member of the committee, or else the committee.

    There is no result where a free run says nothing of the plant: without inputs, or under a controller whose
    disturbances dominate.
    """
    committee = best_committee(forms, structure, prospects)
    if committee is None or (prospects.is_controlled and committee.error > MOST_UNEXPLAINED):
        return None
    for form in forms:
        if form.has_drift:
            serves = committee.is_matched_beside_drift(form.system)
        else:
            serves = committee.error_of(form.system) <= committee.least_error
        if serves and form.result.certificate.grade != "none":
            return _beside(form.result, committee) if form.shares_poles or form.has_drift else form.result
    return committee.result()


def best_committee(forms: Sequence[Rival], structure: StateSpace, prospects: Prospects) -> CommitteeFit | None:
    """The committee without dead time, unless that behind the long dead times of the first form is clearly better."""
    channels, found = prospects.runs[0].channels, []
    if not channels.inputs or len(channels.inputs + channels.measured) > MOST_CHANNELS:
        return None
    least = int(prospects.is_controlled or channels.are_states)  # a direct term would fit the controller
    options = [structure.delays(channels) or (least,) * len(channels.inputs)]
    if forms and structure.delay is None:
        delays = (forms[0].system.dead_time.min(axis=0) / channels.dt).astype(int)
        if delays.max() >= LONG_DELAY and delays.sum() <= MOST_DELAY_STATES:
            options.append(tuple(np.where(delays >= LONG_DELAY, delays, least).tolist()))
    for option in options:
        with suppress(InputError):  # there are too few rows
            committee = CommitteeFit(replace(structure, delay=option), prospects.runs, prospects.options)
            found.append((committee.error, committee))
    if len(found) > 1 and found[1][0] < CLEARLY_BETTER * found[0][0]:
        return found[1][1]
    return found[0][1] if found else None


def _beside(result: Result, committee: CommitteeFit) -> Result:
    """A result with the committee as an equal rival, since its disturbance may hold a part of the slow response."""
    assert result.uncertainty is not None
    rivals = Rivals((result.uncertainty, committee.draws), np.ones(2), result.certificate.confidence)
    return replace(result.approximate, rivals=rivals)
