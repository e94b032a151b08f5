"""What a transfer-function fit tells its user beside the numbers."""

from collections.abc import Iterator, Sequence

import numpy as np
import scipy

from certidyn.data.notes import Note
from certidyn.estimation.options import Options
from certidyn.estimation.results.text import number
from certidyn.families.transfer_function.output_fit import OutputFit
from certidyn.families.transfer_function.structure import FROM_REST, TransferFunction
from certidyn.guarantees.checks.rules import Check
from certidyn.systems.parameters import Parameter

DEPENDENT = 1e-6  # of inputs of unit size, in a combination that does not vary
NOTABLE = 0.01  # of a gain, as a standard deviation


def notes_on(fit: OutputFit) -> Iterator[Note]:
    name, form = fit.channels.measured[fit.output], fit.shown.form
    if form.start and not form.paths[0].unstable:
        yield Note("start", f"{name} does not start at rest, so its first state was estimated.")
    if form.noise.sums:
        yield Note(
            "drift", f"{name} drifts. The drift was modelled apart from the plant, and the intervals allow for it."
        )
    if form.noise.tones:
        frequencies = form.noise.frequencies(fit.shown.point.shape[form.spans[-1]].tolist())
        periods = ", ".join(number(2 * np.pi * fit.channels.dt / one) for one in frequencies)
        yield Note("cycle", f"{name} holds a cycle of period {periods}, which was modelled apart from the plant.")
    if fit.allowances.roundings.max() > NOTABLE:
        yield Note(
            "coarse sensor",
            f"{name} is read in coarse steps with little noise, which widens the gain's interval. Larger moves of "
            "the input would narrow it, and more rows would not.",
        )
    if count := fit.early_rows:
        yield Note(
            "early rows", f"{count} first rows of {name} answer inputs from before the log, and were discounted."
        )


def undetermined(fits: Sequence[OutputFit]) -> Iterator[Note]:
    """Why the inputs cannot give their gains, if they cannot."""
    record, names = fits[0].record, np.array(fits[0].channels.inputs)
    signals = np.hstack([record.before.T, record.inputs])
    signals = signals - signals.mean(axis=1, keepdims=True) * record.offset
    sizes = np.linalg.norm(signals, axis=1)
    moves_later = np.abs(np.diff(record.inputs))[:, record.time[1:] > 2].any(axis=1)
    if (is_still := (sizes < 1e-9) | (~moves_later & bool(fits[0].shown.form.start))).any():
        still = ", ".join(names[is_still])
        yield Note("not excited", f"The data does not determine the gain of {still}, which does not move in the log.")
        yield FROM_REST
        return
    values, directions = np.linalg.eigh(signals @ signals.T / np.outer(sizes, sizes))
    if values[0] < DEPENDENT**2:
        tied = ", ".join(names[np.abs(directions[:, 0]) > 0.01])
        yield Note(
            "not excited",
            f"The data does not determine the gains of {tied}, which always move together. Move each on its own, or "
            "leave one out.",
        )


def order_checks(structure: TransferFunction, fits: Sequence[OutputFit]) -> list[Check]:
    """Whether the data prefers a larger form to the stated one, if one is stated."""
    if structure.poles is None and structure.zeros is None and structure.integrator is None:
        return []
    rejected = [fit for fit in fits if fit.rejection]
    if not rejected:
        return [Check("stated order", True, 1.0, True, "")]
    gain = max(fit.rejection for fit in rejected)
    names = ", ".join(fit.channels.measured[fit.output] for fit in rejected)
    message = Note(
        "stated order",
        f"The data shows dynamics in {names} that the stated order lacks. The model is the nearest one of that order, "
        "with the same gain, and the intervals and draws are those of the larger models. Leave the order to the data.",
    )
    return [Check("stated order", False, float(scipy.special.chdtrc(2, max(gain, 0))), True, message)]


def at_bounds(structure: TransferFunction, fitted: Sequence[Parameter]) -> list[Note]:
    given = {one.name: one for one in structure.parameters if one.is_free}
    pinned = [
        one.name for one in fitted if one.name in given and np.isclose(one.value, (one.low, one.high), 1e-6, 0).any()
    ]
    text = f"At a bound: {', '.join(pinned)}. The data asks for more room, and intervals there are rough."
    return [Note("at a bound", text)] if pinned else []


def doubts(options: Options) -> list[str]:
    found = [options.objection]
    if options.noise.input is not None and options.noise.input.any():
        found.append(
            Note("input noise", "The bound does not allow for the declared input noise. Fit ARX for one that does.")
        )
    return found
