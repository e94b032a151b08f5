"""The rival forms of one output: screen its readings, search a long record on a part first, and test a stated order."""

from dataclasses import dataclass, replace

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.symptoms import swing_samples
from certidyn.families.transfer_function import leaps, screening
from certidyn.families.transfer_function.choices import Choices
from certidyn.families.transfer_function.moves import Move
from certidyn.families.transfer_function.record import OutputRecord
from certidyn.families.transfer_function.search import FormFit, FormSearch

SEARCH_ROWS = 8000
MOST_LEAPING_ROWS = 40_000
ROWS_PER_SWING = 8  # that averaging leaves for the output to move a sizeable part of its range
MOST_SCREENINGS = 3
REJECTED = 8.0  # by how much another form must beat the score of a stated one


@dataclass(frozen=True, eq=False)
class Identified:
    """The `rivals`, best first, and the rows of the record that they discount, for each cause.

    Where the data rejects the stated orders, `larger` holds the rivals that it prefers.
    """

    rivals: list[FormFit]
    discounted: dict[str, Array]
    larger: tuple[FormFit, ...] = ()


def identify(record: OutputRecord, choices: Choices) -> Identified:
    """A disturbance model would take up what a stated order lacks, at the expense of the gain.

    So where that order is rejected, the disturbance comes from the form that the data prefers, and is then held.
    """
    stated = _screened(record, choices)
    if choices == choices.unstated or not stated.rivals:
        return stated
    best = stated.rivals[0]
    trial = FormSearch(best.record, choices.unstated)
    moves = [move for move in trial.moves(best) if move.name in leaps.GROWING]
    fits = (trial.fit(move, best.score - REJECTED - 6) for move in moves)
    if not any(fit and fit.score < best.score - REJECTED / 2 for fit in fits):
        return stated
    free = _screened(record, choices.unstated)
    preferred, search = free.rivals[0], FormSearch(free.rivals[0].record, choices)
    search.adopt(best)
    if not search.fits or preferred.score > search.best.score - REJECTED:
        return stated
    noise = preferred.point.shape[preferred.form.spans[-1]]
    form = replace(best.form, noise=preferred.form.noise)
    if choices.at_rest is None:
        form = replace(form, moving=preferred.form.moving or form.paths[0].unstable)
    held = replace(choices, noises=(form.noise,), holds_noise=True, at_rest=not form.moving)
    search = FormSearch(preferred.record, held)
    if not search.fit(Move("held", None, form, [best.form.spliced(best.point.shape, -1, noise)])):
        return stated
    leaps.leap(search)
    return Identified(search.rivals, free.discounted, tuple(free.rivals))


def _screened(record: OutputRecord, choices: Choices) -> Identified:
    """Search, discount the rows that the best fit shows to be no readings of the plant, and search again."""
    search, is_long = FormSearch(record, choices), len(record) > 1.5 * SEARCH_ROWS
    if is_long:
        _start_from_part(search)
    if not search.fits:
        leaps.seed(search)
    filled = start = np.zeros(len(record), bool)
    for attempt in range(MOST_SCREENINGS + 1):
        filled = filled if filled.any() else screening.filled_in(search.best, record.used)
        start = start | (screening.unexplained_start(search.best) & record.used) if attempt else start
        spikes = screening.spikes(search.best, record.used & ~filled)
        used = record.used & ~(filled | start | spikes)
        if changed := np.count_nonzero(used != search.record.used):
            earlier, search = search.ranked, FormSearch(replace(record, used=used), choices)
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
    part = part.averaged(factor) if factor > 1 else part
    if len(part) > 1.5 * SEARCH_ROWS:
        part, choices = part.sample(SEARCH_ROWS), replace(choices, at_rest=False)
    paths = tuple(own._replace(delays=(own.delays[0] / factor, own.delays[1] / factor)) for own in choices.paths)
    if part.count > len(part) / 10:
        rivals = _screened(part, replace(choices, paths=paths)).rivals
        rivals = [fit for fit in rivals if factor == 1 or not any(path.is_direct for path in fit.form.paths)] or rivals
        for fit in rivals[: 2 if len(search.record) < MOST_LEAPING_ROWS else 1]:
            search.adopt(fit, factor)
