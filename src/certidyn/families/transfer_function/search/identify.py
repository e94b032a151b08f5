"""The rival forms of one output: search a long record on a part first, and test a stated order."""

import math
from dataclasses import dataclass, replace

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.symptoms import swing_samples
from certidyn.families.transfer_function.choices import Choices
from certidyn.families.transfer_function.record import OutputRecord
from certidyn.families.transfer_function.search import stages
from certidyn.families.transfer_function.search.moves import Move
from certidyn.families.transfer_function.search.walk import KEPT, FormFit, FormSearch
from certidyn.systems.disturbance import WHITE

SEARCH_ROWS = 8000
MOST_STAGED_ROWS = 40_000
ROWS_PER_SWING = 50  # that averaging leaves for a swing of the output; with fewer, its own blur passes for dynamics
REJECTED = 6.0  # by how much another form must beat the score of a stated one


@dataclass(frozen=True, eq=False)
class Identified:
    """The `rivals`, best first, and how many `early_rows` they leave out, which answer inputs from before the log.

    Where the data rejects the stated orders, the rivals are the forms that it prefers, and `rejection` is their gain in
    deviance.
    """

    rivals: list[FormFit]
    early_rows: int = 0
    rejection: float = 0.0


def identify(record: OutputRecord, choices: Choices) -> Identified:
    """All orders are searched if a larger form beats a stated one, or its disturbance may hide what it lacks."""
    stated = _searched(record, choices)
    if choices == choices.unstated or not stated.rivals:
        return stated
    best = stated.rivals[0]
    trial = FormSearch(best.record, choices.unstated)
    moves = [move for move in trial.moves(best) if move.name in stages.GROWING]
    larger = (trial.fit(move, best.score - KEPT) for move in moves)
    if best.form.noise == WHITE and not any(fit and fit.score < best.score - REJECTED / 4 for fit in larger):
        return stated
    free = _searched(record, choices.unstated)
    preferred, search = free.rivals[0], FormSearch(free.rivals[0].record, choices)
    search.adopt(best)
    if not search.fits:  # it held only without the early rows
        stages.seed(search)
    elif search.best.score < preferred.score:  # the open search ended early, so the two compare under its disturbance
        search, noise = FormSearch(preferred.record, choices), preferred.point.shape[preferred.form.spans[-1]]
        start = best.form.spliced(best.point.shape, -1, noise)
        search.fit(Move("noise", None, replace(best.form, noise=preferred.form.noise), [start]))
    if not search.fits or preferred.score > search.best.score - REJECTED or preferred.form.paths[0].unstable:
        return stated
    return replace(free, rejection=search.best.point.cost - preferred.point.cost)


def reduced(fit: FormFit, choices: Choices) -> FormFit | None:
    """The stated form that best follows another fit's response to the logged inputs.

    Fitted to the data itself, a form that is too small leaves its faults to the disturbance, and its gain goes astray.
    """
    record, fit = fit.record, fit.with_signals()
    response = replace(record, output=record.output - fit.descent.likelihood.disturbance(fit.point))
    search = FormSearch(response, replace(choices, noises=(WHITE,), at_rest=not fit.form.integrators, closed_loop=True))
    stages.seed(search)
    stages.complete(search)
    return search.rivals[0] if search.rivals else None


def _searched(record: OutputRecord, choices: Choices) -> Identified:
    search = FormSearch(record, choices)
    if len(record) > 1.5 * SEARCH_ROWS:
        _start_from_part(search)
    if not search.fits:
        stages.seed(search)
    later = _without_early_rows(search)
    if later is None:
        _explore(search)
        later = _without_early_rows(search)
    if later is None:
        return Identified(search.rivals)
    _explore(later)
    return Identified(later.rivals, int(record.used.sum() - later.record.used.sum()))


def _without_early_rows(search: FormSearch) -> FormSearch | None:
    """The search begun again from its best fits, if some first rows answer inputs from before the log."""
    record = search.record
    if record.band or not search.fits or not (early := _unexplained_start(search.best)).any():
        return None
    later = FormSearch(replace(record, used=record.used & ~early), search.choices)
    for fit in search.ranked[:2]:
        later.adopt(fit)
    return later if later.fits else None


def _explore(search: FormSearch) -> None:
    if not search.record.band:
        search.walk(most_noise=1)
    search.walk()
    if search.record.band or len(search.record) <= MOST_STAGED_ROWS:
        stages.complete(search)


def _unexplained_start(fit: FormFit) -> Array:
    """The readings within a dead time of each start, if they show that the inputs moved just before."""
    record = fit.descent.likelihood.record
    delay = max(fit.point.shape[span.stop - 1] for span in fit.form.spans[:-1])
    head = (record.time <= math.ceil(delay)) & record.used
    count = int(head.sum())
    if not fit.form.start or not 2 * len(record.edges) < count < record.count / 2:
        return np.zeros(len(record), bool)
    squares = np.square(fit.with_signals().point.errors)
    has_moved = squares[head].sum() > (count + 4 * math.sqrt(2 * count)) * squares[~head & record.used].mean()
    return np.asarray(head & has_moved)


def _start_from_part(search: FormSearch) -> None:
    """Find the forms to start from on the liveliest rows, and on averaged ones. Those are then fitted to every row.

    A sample is too short for a slow plant. Averages hide a quick one, and under feedback they show the controller.
    """
    record, choices = search.record, search.choices
    swing = swing_samples([Trajectory(outputs=record.output)])
    factor = min(swing // ROWS_PER_SWING, record.longest * 2 // SEARCH_ROWS)
    factor = min(factor, int(0.25 / record.band[1])) if record.band else factor
    for span in {1, max(factor, 1)}:
        part = record.averaged(span) if span > 1 else record
        paths = tuple(own._replace(delays=(own.delays[0] / span, own.delays[1] / span)) for own in choices.paths)
        own = replace(choices, paths=paths)
        if len(part) > 1.5 * SEARCH_ROWS:
            rows = SEARCH_ROWS * (
                1 + 7 * (len(part) > 40 * SEARCH_ROWS)
            )  # a very long record is searched in two stages
            part, own = part.sample(rows), replace(own, at_rest=False)
        if part.count > len(part) / 10:
            rivals = _searched(part, own).rivals
            rivals = [
                fit for fit in rivals if span == 1 or not any(path.is_direct for path in fit.form.paths)
            ] or rivals
            for fit in rivals[: 2 if len(record) < MOST_STAGED_ROWS else 1]:
                search.adopt(fit, span)
