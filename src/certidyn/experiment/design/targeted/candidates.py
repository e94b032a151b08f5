"""The signals that a design starts from and is compared with. Each is one period of moves of size 1."""

import math
from collections.abc import Callable

import numpy as np

from certidyn.data.arrays import Array
from certidyn.experiment.design.targeted.trial import Trials, Tried
from certidyn.experiment.signals import prbs

SETTLED = 0.01  # of a step response
REFINEMENTS = (1.41, 1.19, 1.09)  # of the period, after a search by doubling


def best_square(trials: Trials) -> Tried:
    """The best square wave, among the ways to share the time among several signals."""
    patterns = [staggered] if len(trials.sizes) == 1 else [staggered, nested, nested_backwards]
    found = [_best_hold(trials, one, trials.rows // len(one(1, len(trials.sizes))), REFINEMENTS) for one in patterns]
    return min(found, key=lambda one: one.score)


def best_prbs(trials: Trials, scale: float) -> Tried:
    """Over holds up to a few times the plant's time `scale`. Its second half is its first inverted, for no mean."""

    def pattern(hold: int, signals: int) -> Array:
        order = max(min(trials.rows // (2 * hold), 255), 4 * signals).bit_length() - 1
        half = prbs(2**order - 1, signals, limits=(-1, 1), order=order)
        return np.repeat(np.vstack([half, -half]), hold, axis=0)

    return _best_hold(trials, pattern, min(4 * scale, trials.rows / 8), ())


def step_test(trials: Trials) -> Tried:
    """Each signal in turn goes up and then down, and waits each time until the plant has settled."""
    signals, hold = len(trials.sizes), trials.limits.hold
    settling = _settling(trials.moving[:, : len(trials.rig.channels.measured)])
    length = hold * math.ceil(min(settling, trials.rows / (2 * signals)) / hold)
    return trials.tried(np.repeat(np.kron(np.diag(trials.sizes), [[1], [-1]]), length, axis=0))


def white_noise(trials: Trials) -> Tried:
    hold = trials.limits.hold
    half = np.random.default_rng(0).uniform(-1, 1, (max(trials.rows // (2 * hold), 1), len(trials.sizes)))
    return trials.tried(np.repeat(np.vstack([half, -half]) * trials.sizes, hold, axis=0))


def replayed(trials: Trials, inputs: Array, *, balanced: bool) -> Tried:
    """A pilot's input at the full size that the limits allow. It is `balanced` for a plant that integrates."""
    held = inputs[: trials.rows : trials.limits.hold]
    moves = held - (held.mean(axis=0) if balanced else (held.max(axis=0) + held.min(axis=0)) / 2)
    moves *= trials.sizes / (np.abs(moves).max(axis=0) + 1e-300)
    return trials.tried(np.repeat(moves, trials.limits.hold, axis=0))


def staggered(hold: int, signals: int) -> Array:
    """Square waves of one period that switch in turn, every `hold` rows."""
    turns = np.arange(2 * signals)[:, None] + np.arange(signals)
    return np.repeat(1.0 - 2 * (turns // signals % 2), hold, axis=0)


def nested(hold: int, signals: int) -> Array:
    """Walsh's functions with the fewest switches, so that any two signals are at right angles."""
    from scipy.linalg import hadamard

    table = hadamard(1 << signals.bit_length()).astype(float)
    switches = np.count_nonzero(np.diff(table, axis=0), axis=0)
    return np.repeat(table[:, np.argsort(switches)[1 : signals + 1]], hold, axis=0)


def nested_backwards(hold: int, signals: int) -> Array:
    return nested(hold, signals)[:, ::-1]


def _best_hold(
    trials: Trials, pattern: Callable[[int, int], Array], longest: float, refinements: tuple[float, ...]
) -> Tried:
    """The best of a pattern over the length of its shortest stretch, from `longest` down by halves, and then nearby."""
    unit, signals, found = trials.limits.hold, len(trials.sizes), dict[int, Tried]()

    def attempt(length: float) -> None:
        hold = unit * max(round(length / unit), 1)
        if hold not in found and (len(moves := pattern(hold, signals)) <= trials.rows or hold == unit):
            found[hold] = trials.tried(moves * trials.sizes)

    for halvings in range(math.ceil(math.log2(max(longest / max(unit, trials.block), 1))) + 1):
        attempt(unit * (longest / 2**halvings // unit))
    for ratio in refinements:
        best = min(found, key=lambda hold: found[hold].score)
        attempt(best * ratio)
        attempt(best / ratio)
    return min(found.values(), key=lambda one: one.score)


def _settling(pulses: Array) -> int:
    """The rows until step responses, on the last axis, are near their end or near a steady ramp."""
    steps = np.cumsum(pulses - pulses[..., -1:], axis=-1)
    gaps = np.abs(steps - steps[..., -1:])
    return (
        int(np.flatnonzero((gaps > SETTLED * gaps.max(axis=(0, 2), keepdims=True)).any(axis=(0, 1))).max(initial=0)) + 2
    )
