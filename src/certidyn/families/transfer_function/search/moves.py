"""The forms next to a fitted one, each with first guesses that follow from that fit."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from certidyn.data.arrays import Array
from certidyn.families.transfer_function.choices import MOST_CHOSEN_LAGS, Choices, PathChoices
from certidyn.families.transfer_function.form import (
    OutputForm,
    PathForm,
    denominator_of,
    lags_of,
)
from certidyn.families.transfer_function.likelihood import SLOWEST_SHARE


class Move(NamedTuple):
    """`part` is the path that changes, -1 for the disturbance, or None for all.

    Of the `starts`, the `tries` that fit best are followed. A move that `is_interim` fits its own part alone.
    """

    name: str
    part: int | None
    form: OutputForm
    starts: list[Array]
    tries: int = 1
    is_interim: bool = False

    @property
    def has_twin(self) -> bool:
        """Whether another move leads to the same form, where it finds another minimum."""
        return self.name in ("slow mode", "fast mode")


def is_slow(lag: float, longest: int) -> bool:
    """Whether a lag is slow enough, beside the longest stretch, to be tried as an integrator."""
    return lag > longest / 40


def moves_from(form: OutputForm, shape: Array, choices: Choices, longest: int) -> Iterator[Move]:
    """Every move that leads no further from what is stated. `longest` is the length of the longest stretch."""
    others = [] if form.paths[0].unstable else [start for start in choices.starts if start != form.start]
    moves = [Move("start", None, replace(form, start=start), [shape]) for start in others]
    for noise, starts in form.noise.neighbours(shape[form.spans[-1]].tolist(), 1 + bool(form.integrators)):
        shapes = [form.spliced(shape, -1, start) for start in starts]
        moves.append(Move(f"noise {noise}", -1, replace(form, noise=noise), shapes))
    for index, own in enumerate(choices.paths):
        values = shape[form.spans[index]]
        lags, usual = lags_of(values[:-1]), _usual_lag(form, shape, index, longest)
        for name, path, guesses in _paths(form.paths[index], lags, values[-1], own, longest, usual):
            if path.zeros > path.states or (path.is_direct and own.zeros is None and choices.closed_loop):
                continue
            if path.is_direct and own.zeros is None:  # behind a dead time, a quick lag does as well
                guesses = [(lags, 0.0) for lags, _ in guesses]
            shapes = [form.spliced(shape, index, np.append(denominator_of(lags), delay)) for lags, delay in guesses]
            moves.append(Move(name, index, form.with_path(index, path), shapes, 1 + (name == "zero")))
    distance = choices.distance(form)
    return (move for move in moves if move.starts and choices.distance(move.form) < max(distance, 1))


def _usual_lag(form: OutputForm, shape: Array, index: int, longest: int) -> float:
    """The lag of an idle path: as slow as the other paths, so that its gain is as uncertain as a weak one's."""
    times = [
        abs(shape[span.start]) + shape[span.stop - 1]
        for other, (path, span) in enumerate(zip(form.paths, form.spans, strict=False))
        if other != index and path.poles and not path.idle
    ]
    return float(min(max(times), SLOWEST_SHARE * longest)) if times else max(longest / 100, 1)


def _paths(
    path: PathForm, lags: Array, delay: float, choices: PathChoices, longest: int, usual_lag: float
) -> Iterator[tuple[str, PathForm, list[tuple[Array, float]]]]:
    """The name and the form of each change to a path, with its guesses of the lags and the delay."""
    if path.idle:
        yield "effect", path._replace(idle=False), [(lags, delay)]
        return
    poles, zeros, integrators = path[:3]
    slowest = abs(lags[0]) if poles else delay + 1
    fastest = abs(lags[-1]) if poles else slowest
    is_real = lags.imag == 0
    if path.is_direct:  # its delay is a whole number of samples, which no derivative moves
        steps = (-1, 1, -3, 3) if choices.zeros is not None else ()
        yield "delay", path, [(lags, delay + step) for step in steps if delay + step >= 0]
    if poles < (choices.poles or MOST_CHOSEN_LAGS):
        news = [min(share * (delay + 0.3), slowest) for share in (0.15, 0.5, 0.9)]
        longer = path._replace(poles=poles + 1)
        yield "lag", longer, [(_shortened(lags, new / 4, new), max(delay - 0.75 * new, 0)) for new in news]
        slow = [min(ratio * slowest, max(SLOWEST_SHARE * longest, 2 * slowest)) for ratio in (4, 12, 50)]
        longer = longer._replace(zeros=zeros + 1)
        yield "slow mode", longer, [(np.append(lags, new), delay) for new in slow]
        quick = [(0.1, 1), (0.4, 1), (0.4, 0.6), (0.4, 0.3), (0.4, 0.05)]  # an inverse response looks like a delay
        yield "fast mode", longer, [(np.append(lags, new * fastest), kept * delay) for new, kept in quick]
    if zeros + 1 < path.states:
        yield "zero", path._replace(zeros=zeros + 1), [(lags, delay * share) for share in (1, 0.6, 0.3, 0.05)]
    if not path.is_direct and (delay < 1.5 if choices.zeros is None else zeros + 1 == path.states):
        whole = [0] if choices.zeros is None else {math.floor(delay), math.ceil(delay)}
        yield "direct term", path._replace(zeros=path.states), [(lags, one) for one in whole]
    if zeros:
        yield "no zero", path._replace(zeros=zeros - 1), [(lags, delay + more) for more in (0, fastest / 2)]
    if poles and (path.states > 1 or choices.poles == 0):
        shorter = path._replace(poles=poles - 1)
        rest = lags[:-1] if is_real[-1] else np.append(lags[:-2], 1.4 * fastest)
        if zeros < shorter.states or choices.zeros is not None or not shorter.states:
            yield "no lag", shorter, [(rest, delay + share * fastest) for share in (0.3, 0.8)]
        if zeros:
            rests = [np.delete(lags, index) for index in np.flatnonzero(is_real)] or [rest]
            yield "no mode", shorter._replace(zeros=zeros - 1), [(one, delay) for one in rests]
    if integrators < 2:
        summed = path._replace(integrators=integrators + 1, unstable=False)
        if (
            poles
            and (choices.poles is None or choices.poles < poles)
            and (is_slow(slowest, longest) or choices.integrators)
        ):
            rest = lags[1:] if is_real[0] else np.append(lags[2:], slowest / 4)
            yield "integrator", summed._replace(poles=poles - 1), [(rest, delay)]
        elif choices.integrators or (choices.poles and is_slow(slowest, longest)):
            news = [share * (delay + 1) for share in (0.1, 0.5)]
            yield "integrator", summed, [(np.append(lags[1:], [new] * bool(poles)).real, delay) for new in news]
    if integrators:
        lasting = path._replace(poles=poles + (choices.poles is None), integrators=integrators - 1)
        rest = lags if choices.poles is None else lags[:-1].real
        yield (
            "no integrator",
            lasting,
            [(np.append(rest, [lag] * bool(lasting.poles)), delay) for lag in (longest / 3, longest / 12)],
        )
    if not (zeros or integrators or path.unstable or choices.integrators):
        yield "no effect", path._replace(idle=True), [(np.full(poles, usual_lag / max(poles, 1)), choices.delays[0])]


def _shortened(lags: Array, cut: float, new: float) -> Array:
    """The lags and a `new` one, for which the slowest gives up a `cut` if it is real."""
    lags = np.append(lags, new)
    if len(lags) > 1 and not lags[0].imag:
        lags[0] -= cut
    return lags
