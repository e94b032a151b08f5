"""A theorem holds for a given form. Where the form was chosen, its proof stands only if the rivals agree with it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from certidyn.data.notes import Note
from certidyn.estimation.results.result import Result
from certidyn.estimation.rivalry import Contest, Rival, mixed
from certidyn.guarantees.uncertainty import Uncertainty
from certidyn.systems.linear_system import LinearSystem

LEFT = 6.0  # a rival whose deviance is no more than this above the proven model's explains the data as well
DRAWS, MOST_OUTSIDE = 100, 0.3
MOST_LARGER = 0.13  # of a rival's draws, with a gain beyond the proof's: that is what a hidden slow mode looks like
DISSENTING_WEIGHT = 0.3
FREQUENCIES = 8
# A rival agrees within the proven band and this share of the response: little for the gain, and at the Nyquist
# frequency what a sixth of a sample of delay makes.
SLOW_SLACK, FAST_SLACK = 0.02, 0.5
DISPUTED = Note(
    "disputed",
    "Other forms explain the data as well, such as one with a dead time, a slow mode or sensor noise, and they lie "
    "outside the proof's bound. The intervals allow for them. If you know that these channels are the whole state, "
    "measured exactly and with no delay, fit Linear() (--model linear). Otherwise use both quick and slow moves.",
)


def with_agreement(contest: Contest, shown: Rival) -> Result:
    """The shown result as it is if its rivals agree, and otherwise as an approximate one that allows for them."""
    result = shown.result
    left = [one for one in contest.rivals if one is not shown and contest.rows * (one.misfit - shown.misfit) < LEFT]
    if result.certificate.grade != "proven":
        return contest.by_likelihood()
    dissenting = [one for one in left if _dissents(one.uncertainty, result)]
    if not dissenting:
        return result
    weights = {shown: 1 - DISSENTING_WEIGHT} | dict.fromkeys(dissenting, DISSENTING_WEIGHT / len(dissenting))
    for rival, weight in contest.weights().items():
        weights[rival] = max(weights.get(rival, 0), weight)
    result = mixed(shown, weights)
    return replace(result, certificate=replace(result.certificate, reasons=(DISPUTED, *result.certificate.reasons)))


def _dissents(rival: Uncertainty | None, proven: Result) -> bool:
    if rival is None:
        return False
    draws = draws_from(rival)
    return share_outside(proven, draws) > MOST_OUTSIDE or _share_larger(proven, draws) > MOST_LARGER


def draws_from(rival: Uncertainty) -> list[LinearSystem]:
    return rival.sample(DRAWS, np.random.default_rng(0))


def _share_larger(proven: Result, draws: Sequence[LinearSystem]) -> float:
    if not proven.channels.inputs:
        return 0.0
    gain = proven.gain
    largest = np.maximum(np.abs(gain.low), np.abs(gain.high)) + SLOW_SLACK * np.abs(gain.value)
    return float(np.mean([np.any(np.abs(one.gain) > largest) for one in draws]))


def share_outside(proven: Result, draws: Sequence[LinearSystem]) -> float:
    """The share of a rival's draws whose response, or without inputs whose slowest pole, the proof rules out."""
    dt = proven.channels.dt
    if not proven.channels.inputs:
        times = proven.time_constants
        with np.errstate(divide="ignore"):
            low, high = np.exp(-dt / np.append(times.low, 0)[0]), np.exp(-dt / np.append(times.high, np.inf)[0])
        radii = np.minimum([one.spectral_radius for one in draws], 1)
        return float(np.mean((radii < low - SLOW_SLACK) | (radii > high + SLOW_SLACK)))
    frequencies = np.geomspace(1 / proven.rows, np.pi, FREQUENCIES)
    band = proven.frequency_response(frequencies / dt)
    slack = (SLOW_SLACK + FAST_SLACK * frequencies / np.pi)[:, None, None] * np.abs(band.value)
    return float(
        np.mean(
            [
                np.any(np.abs(one.frequency_response(band.frequencies) - band.value) > band.radius + slack)
                for one in draws
            ]
        )
    )
