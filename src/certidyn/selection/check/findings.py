"""The sentences of a check."""

from collections.abc import Mapping, Sequence

import numpy as np

from certidyn.data.notes import Note
from certidyn.data.trajectory import Channels, Trajectory
from certidyn.estimation.results.assessment import ranges_of
from certidyn.estimation.results.text import number, span
from certidyn.selection.check.result import Change

CHANGES = ("gain", "lag", "dead time", "parameter", "response", "noise", "divergence")  # of findings on the plant
MARGIN = 0.25  # of the fitted range, by which a log may leave it without a finding


def change_note(change: Change, channels: Channels, rivals: Sequence[str]) -> Note:
    if change.kind == "response":
        text = (
            f"Response: {change.output} behaves differently, by about {change.value:.0%}, in a way that no change of "
            "one gain, lag or dead time explains."
        )
    elif change.kind == "noise":
        text = f"Noise: what the model cannot predict of {change.output} is {1 + change.value:.2g} times as large."
        if change.value > 0:
            text += " Look at the sensor, and for loads that are not logged."
    else:
        if change.kind == "dead time":
            unit = channels.time_unit or ("samples" if channels.dt == 1 else "time units")
            size = f"{number(abs(change.value), 3)} {unit}"
            interval = f"{change.low:+.3g} to {change.high:+.3g}"
        else:
            size, interval = f"{abs(change.value):.0%}", f"{change.low:+.0%} to {change.high:+.0%}"
        words = ("lower", "higher") if change.kind == "gain" else ("shorter", "longer")
        text = (
            f"{change.kind.capitalize()}: the {change.kind} from {change.input} to {change.output} is {size} "
            f"{words[change.value > 0]} than the model's ({interval})."
        )
        if rivals:
            text += f" A change of the {' or the '.join(rivals)} would explain this log too."
    return Note(change.kind, text)


def parameter_note(change: Change, fitted: float, rivals: Sequence[str]) -> Note:
    text = (
        f"Parameter: {change.parameter} is {number(fitted + change.value, 3)} "
        f"({span(fitted + change.low, fitted + change.high)}), against the model's {number(fitted, 3)}."
    )
    return Note(change.kind, text + f" A change of {' or '.join(rivals)} would explain this log too." * bool(rivals))


def unseen_note(name: str, smallest: float) -> Note:
    hidden = f"by less than {smallest:.0%}" if smallest < 1 else "of any size"
    return Note(
        "weak input",
        f"A change {hidden} in the gain of {name} could go unseen. Step that input, or fit the model on a longer log.",
    )


def range_notes(fitted: Mapping[str, tuple[float, float]], runs: Sequence[Trajectory]) -> list[Note]:
    """A note on the channels that leave the range on which the model was fitted."""
    outside = [
        f"{name} spans {span(*now)}, against {span(*before)}"
        for (name, before), now in zip(fitted.items(), ranges_of(runs).values(), strict=True)
        if max(before[0] - now[0], now[1] - before[1]) > MARGIN * np.ptp(before)
    ]
    if not outside:
        return []
    shown = "; ".join(outside[:4]) + (f"; and {len(outside) - 4} more channels" if len(outside) > 4 else "")
    return [Note("operating range", f"Operating range: this log leaves the one that was fitted. Here {shown}.")]
