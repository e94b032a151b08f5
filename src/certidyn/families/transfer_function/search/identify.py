"""The rival forms of one output: screen its readings, search a long record on a part first, and test a stated order."""

from dataclasses import dataclass, replace

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.symptoms import swing_samples
from certidyn.families.transfer_function.choices import Choices
from certidyn.families.transfer_function.record import OutputRecord
from certidyn.families.transfer_function.search import leaps, screening
from certidyn.families.transfer_function.search.walk import KEPT, FormFit, FormSearch
from certidyn.systems.disturbance import WHITE

SEARCH_ROWS = 8000
MOST_LEAPING_ROWS = 40_000
ROWS_PER_SWING = 8  # that averaging leaves for the output to move a sizeable part of its range
MOST_SCREENINGS = 3
REJECTED = 6.0  # by how much another form must beat the score of a stated one


@dataclass(frozen=True, eq=False)
class Identified:
    """The `rivals`, best first, and the rows of the record that they discount, for each cause.

    Where the data rejects the stated orders, the rivals are the forms that it prefers, and `rejection` is their gain in
    deviance.
    """

    rivals: list[FormFit]
    discounted: dict[str, Array]
    rejection: float = 0.0


def identify(record: OutputRecord, choices: Choices) -> Identified:
    """A stated order is tested against each form one step larger. Only if one does better are all orders searched."""
    stated = _screened(record, choices)
    if choices == choices.unstated or not stated.rivals:
        return stated
    best = stated.rivals[0]
    trial = FormSearch(best.record, choices.unstated)
    moves = [move for move in trial.moves(best) if move.name in leaps.GROWING]
    if not any((fit := trial.fit(move, best.score - KEPT)) and fit.score < best.score - REJECTED / 4 for move in moves):
        return stated
    free = _screened(record, choices.unstated)
    preferred, search = free.rivals[0], FormSearch(free.rivals[0].record, choices)
    search.adopt(best)
    if not search.fits or preferred.score > search.best.score - REJECTED or preferred.form.paths[0].unstable:
        return stated
    return replace(free, rejection=search.best.point.cost - preferred.point.cost)


def reduced(fit: FormFit, choices: Choices) -> FormFit | None:
    """The stated form that best follows another fit's response to the logged inputs.

    Fitted to the data itself, a form that is too small leaves its faults to the disturbance, and its gain goes astray.
    """
    record = fit.record
    response = replace(record, output=record.output - fit.descent.likelihood.disturbance(fit.point))
    search = FormSearch(response, replace(choices, noises=(WHITE,), at_rest=not fit.form.integrators, closed_loop=True))
    leaps.seed(search)
    leaps.leap(search)
    return search.rivals[0] if search.rivals else None


def _screened(record: OutputRecord, choices: Choices) -> Identified:
    """Search, discount the rows that the best fit shows to be no readings of the plant, and search again."""
    search, is_long = FormSearch(record, choices), len(record) > 1.5 * SEARCH_ROWS
    if is_long:
        _start_from_part(search)
    if not search.fits:
        leaps.seed(search)
    if record.band:  # what lies outside it is not modelled, and would pass for spikes
        search.walk()
        leaps.leap(search)
        return Identified(search.rivals, {})
    filled = start = np.zeros(len(record), bool)
    for attempt in range(MOST_SCREENINGS + 1):
        filled = filled if filled.any() else screening.filled_in(search.best, record.used)
        start = start | (screening.unexplained_start(search.best) & record.used) if attempt else start
        spikes = screening.spikes(search.best, record.used & ~filled)
        used = record.used & ~(filled | start | spikes)
        if changed := np.count_nonzero(used != search.record.used):
            earlier, work, search = search.ranked, search.work, FormSearch(replace(record, used=used), choices)
            search.work = work * bool(attempt)
            for fit in earlier[: 1 if is_long else 2]:
                search.adopt(fit)
            if not search.fits or (not is_long and (not attempt or changed > 2)):
                leaps.seed(search)
        elif attempt:
            break
        search.walk(most_noise=1)
        search.walk()
        if len(record) <= MOST_LEAPING_ROWS:
            leaps.leap(search)
    causes = {"spikes": spikes, "filled in": filled, "start": start}
    return Identified(search.rivals, {cause: np.flatnonzero(rows) for cause, rows in causes.items() if rows.any()})


def _start_from_part(search: FormSearch) -> None:
    """Averaging and sampling only find the forms to start from; those are then fitted to every row."""
    part, choices = search.record, search.choices
    factor = max(
        min(swing_samples([Trajectory(outputs=part.output)]) // ROWS_PER_SWING, part.longest * 2 // SEARCH_ROWS), 1
    )
    factor = min(factor, max(int(0.25 / part.band[1]), 1)) if part.band else factor
    part = part.averaged(factor) if factor > 1 else part
    if len(part) > 1.5 * SEARCH_ROWS:
        rows = SEARCH_ROWS * (1 + 7 * (len(part) > 30 * SEARCH_ROWS))  # a very long record is searched in two stages
        part, choices = part.sample(rows), replace(choices, at_rest=False)
    paths = tuple(own._replace(delays=(own.delays[0] / factor, own.delays[1] / factor)) for own in choices.paths)
    if part.count > len(part) / 10:
        rivals = _screened(part, replace(choices, paths=paths)).rivals
        rivals = [fit for fit in rivals if factor == 1 or not any(path.is_direct for path in fit.form.paths)] or rivals
        for fit in rivals[: 2 if len(search.record) < MOST_LEAPING_ROWS else 1]:
            search.adopt(fit, factor)
