"""Which readings a fit discounts: spikes, rows that a historian filled in, and rows that answer unlogged inputs."""

import math

import numpy as np

from certidyn.data.arrays import Array
from certidyn.families.transfer_function.likelihood import EXACT
from certidyn.families.transfer_function.search.walk import FormFit

SPIKE = 5.0  # deviations of the noise
REACH = 3  # a spike is a reading far from the median of this many neighbours on each side, so it is no longer than that
FEWEST_STORED = 30
NEARLY_EXACT = 1e3 * EXACT


def spikes(fit: FormFit, present: Array) -> Array:
    """Which rows stand far out from their neighbours, both in the output and in what the model leaves of it.

    The first condition keeps the edge of a step that the model has not yet caught, and the second a true quick peak.
    """
    likelihood, rows = fit.descent.likelihood, np.flatnonzero(present)
    output = likelihood.record.output[rows]
    left = output if fit.form.paths[0].unstable else likelihood.disturbance(fit.point)[rows]
    changes, steps = np.abs(np.diff(left)), np.abs(np.diff(output))
    quantum = steps[steps > 0].min(initial=1) if np.mean(steps == 0) > 0.1 else 0  # of a sensor that rounds
    # Four in five changes of white noise are below 1.81 deviations.
    noise = max(np.quantile(changes[:: len(changes) // 20_000 + 1], 0.8) / 1.81, 0.4 * quantum, NEARLY_EXACT)
    near = np.flatnonzero(changes > 0.6 * SPIKE * noise)
    near = np.unique((near[:, None] + np.arange(1 - REACH, REACH + 1)).clip(0, len(rows) - 1))
    found = np.zeros(len(present), bool)
    if len(near) and len(rows) > 4 * REACH:
        windows = (near - REACH).clip(0, len(rows) - 2 * REACH - 1)[:, None] + np.arange(2 * REACH + 1)
        own, raw = (np.abs(one[near] - np.median(one[windows], axis=1)) for one in (left, output))
        # At either end of a stretch a trend looks like a spike, so the changes of the neighbours count there.
        time, inner = likelihood.record.time[rows], np.median(np.abs(np.diff(left[windows], axis=1)), axis=1)
        at_end = (time[near] < REACH) | (time[(near + REACH).clip(0, len(rows) - 1)] < time[near] + REACH)
        found[rows[near]] = (own > SPIKE * np.maximum(noise, inner * at_end)) & (raw > own / 2)
    return found


def filled_in(fit: FormFit, present: Array) -> Array:
    """Which rows repeat or interpolate their neighbours, where a historian stored only changes beyond a dead band.

    Such rows hold no noise of their own. A sensor that rounds also repeats itself, and its repeats are readings. It is
    known by coming back to the same values, or by steps that are all multiples of one.
    """
    record, found = fit.descent.likelihood.record, np.zeros(len(present), bool)
    rows = np.flatnonzero(present)
    steps = np.diff(record.output[rows])
    bends = np.abs(np.diff(steps))
    if len(bends) < 2 * FEWEST_STORED or fit.point.squares < record.count * NEARLY_EXACT**2:
        return found
    typical = np.median(np.sort(bends)[-FEWEST_STORED:])
    straight = bends < 1e-3 * typical
    moves = np.abs(steps[np.abs(steps) > 1e-3 * typical])
    # Stored points bend the line sharply, where a smooth signal has bends of every size.
    if (
        not len(moves)
        or straight.mean() < 0.25
        or np.mean(~straight & (bends < 0.02 * typical)) > 0.1 * np.mean(~straight)
    ):
        return found
    if np.mean(steps == 0) > straight.mean() / 2:
        multiples, stored = moves / np.median(moves[moves < 1.5 * moves.min()]), record.output[rows[1:]][steps != 0]
        if np.mean(np.abs(multiples - multiples.round()) < 0.1) > 0.9 or len(np.unique(stored)) < 0.8 * len(stored):
            return found
    found[rows[1:-1]] = straight | (steps[:-1] == 0)
    return found if present.sum() - found.sum() >= FEWEST_STORED else np.zeros(len(present), bool)


def unexplained_start(fit: FormFit) -> Array:
    """The rows within a dead time of each start, if they show that the inputs moved just before the log began."""
    record = fit.descent.likelihood.record
    delay = max(fit.point.shape[span.stop - 1] for span in fit.form.spans[:-1])
    head = record.time <= math.ceil(delay)
    count, squares = int((head & record.used).sum()), np.square(fit.point.errors)
    if not fit.form.start or not 2 * len(record.edges) < count < record.count / 2:
        return np.zeros(len(record), bool)
    return head & (squares[head].sum() > (count + 4 * math.sqrt(2 * count)) * squares[~head & record.used].mean())
