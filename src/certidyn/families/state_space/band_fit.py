"""Fit a `StateSpace` model to the frequencies within a band."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.data.notes import Note
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.band import Band, misfit_check
from certidyn.estimation.feedback import fed_back_inputs
from certidyn.estimation.options import Options
from certidyn.estimation.results.assessment import Source
from certidyn.estimation.results.result import Result
from certidyn.families.state_space.fit import BASIS, SURPLUS, FilterResult, system_of, units_of, with_gain
from certidyn.families.state_space.innovations import caveats
from certidyn.families.state_space.modal import MOST_STRETCHES, Lines, ModalModel, Mode
from certidyn.families.state_space.modal_search import ModalSearch
from certidyn.families.state_space.prediction_error import NOISE_FLOOR, FilterProblem
from certidyn.families.state_space.signals import Signals
from certidyn.families.state_space.structure import MOST_DELAY_STATES, MOST_STATES, StateSpace
from certidyn.guarantees.approximate import Spread
from certidyn.guarantees.certificate import Certificate

FEWEST_EXCITED_LINES = 15
MOST_LINE_VALUES = 400_000  # lines times outputs
BATCHES = 16
RIDGES = (1e-12, 1e-8, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2)  # as shares of the information on each number
WILD = 1e3  # a deviation of a coefficient, where every signal and state has the size 1
FEEDBACK = Note("feedback", "Feedback biases a fit within a band, unless the noise there is slight. Leave band out.")


def suits_band(structure: StateSpace, runs: Sequence[Trajectory], band: Band) -> bool:
    """Whether a band that the inputs excite is the better ground for this fit: in open loop, with many lines."""
    if structure.focus == "prediction" or structure.drift or runs[0].setpoints is not None:
        return False
    longest = max((part for run in runs for part in run.segments()), key=len)
    power = np.square(band.rows(longest.drive[:-1], longest.dt)).reshape(-1, 2, longest.drive.shape[1]).sum(axis=1)
    spread = power.sum(axis=0) ** 2 / (np.square(power).sum(axis=0) + 1e-300)
    is_small = len(power) * len(runs[0].names) * min(len(runs), MOST_STRETCHES) <= MOST_LINE_VALUES
    return bool(is_small and spread.min() >= FEWEST_EXCITED_LINES and not fed_back_inputs(runs))


def fit_in_band(structure: StateSpace, runs: Sequence[Trajectory], options: Options, band: Band) -> Result:
    """Maximum likelihood on the band's Fourier lines. The Kalman gain is then fitted to the whole record."""
    channels = runs[0].channels
    if structure.drift or structure.focus == "prediction":
        raise InputError("Within a band, the response is fitted and the noise is left free. Leave drift and focus out.")
    first, *others = _delays(structure, runs, band)
    found = [_searched(structure, runs, band, first, MOST_STATES)]
    # The right delay needs no more states than none does.
    found += [_searched(structure, runs, band, delays, found[0][2].order + 1) for delays in others]
    # A delay is a parameter too.
    scores = [
        (search.score(model) + search.price * number) / len(search.lines)
        for number, (_, search, model) in enumerate(found)
    ]
    signals, search, model = found[int(np.argmin(scores))]
    problem = replace(search.problem, template=model.modes)
    sizes = [np.linalg.norm(_swing(mode, search.lines)) / np.sqrt(len(signals)) + 1e-150 for mode in model.modes]

    def matrix(theta: Array) -> Array:
        return _as_matrix(*problem.unpacked(theta), sizes, signals)

    simulation = FilterProblem(signals, "simulation")
    filtered = with_gain(simulation, simulation.evaluate(matrix(model.theta)))
    if not np.isfinite(filtered.cost):
        raise InputError("No model within this band simulates the log. Widen the band, or leave it out.")
    filled = replace(structure, order=model.order, delay=signals.delays, focus="simulation")
    layout, units = filled.layout(channels), units_of(signals, filtered)
    is_exact, inputs = np.abs(model.errors).max() < 100 * NOISE_FLOOR, search.lines.drive[:, : search.lines.inputs]
    checks = () if is_exact else (misfit_check(model.errors, model.weights, inputs),)
    robust = not all(check.passed for check in checks)
    local = problem.linearise(model, BATCHES if robust else 1)
    if structure.order is None:
        local = problem.restrained(model, local, np.outer(RIDGES, local.information.diagonal()))
    moves = 1e-4 * local.deviations(robust=robust)
    deviations = np.array([matrix(model.theta + move) - matrix(model.theta - move) for move in moves]) / 2e-4
    freedom = max(2 * len(search.lines) - len(model.theta) // len(channels.measured), 1)
    # The estimated variances are too small by what the fit took, and weigh the lines a little unevenly.
    deviations *= np.sqrt(2 * len(search.lines) / freedom * (1 + 2 * len(search.lines.group_edges) / len(search.lines)))
    # Beyond a few hundred, the degrees of freedom matter only as the length of the record.
    freedom = freedom if freedom < 300 else len(signals)
    estimate = np.where(np.isnan(layout.known), units.coefficients(filtered.theta), layout.known)
    is_closed = runs[0].setpoints is not None or (band.is_stated and fed_back_inputs(runs))
    certificate = Certificate.approximate(
        Spread.of_deviations(estimate, units.changes(deviations), freedom, options.confidence),
        layout,
        np.append(units.terms[units.first :], units.targets),
        checks=checks,
        method="maximum likelihood within the band",
        doubts=[*caveats(signals, options), *[FEEDBACK] * bool(is_closed)],
        remarks=[BASIS],
        bounded=np.flatnonzero([term.part in ("A", "B") for term in layout.terms]),
    )
    if structure.order and np.abs(deviations).max() > WILD:
        certificate = certificate.without_bound(SURPLUS)
    notes = [Note("band", f"The response was fitted to the {len(search.lines)} Fourier lines within the band.")]
    if len(signals.edges) > MOST_STRETCHES:
        notes.append(Note("capped", f"Only the {MOST_STRETCHES} longest stretches without a gap were used."))
    if structure.order is None:
        notes.append(
            Note("chosen", "The order was chosen by BIC. Poles outside the band only shape the response in it.")
        )
    system = system_of(filled, filtered, signals, channels)
    return FilterResult(filled, system, certificate, channels, len(signals), Source(tuple(runs), None), tuple(notes))


def _searched(
    structure: StateSpace, runs: Sequence[Trajectory], band: Band, delays: tuple[int, ...], most: int
) -> tuple[Signals, ModalSearch, ModalModel]:
    signals = Signals.of(runs, delays, structure.offset, 32)
    lines = Lines.of(signals, band, runs[0].dt)
    needed = (structure.order or 1) * (lines.drive.shape[1] + lines.outputs.shape[1])
    if not needed <= lines.outputs.size <= MOST_LINE_VALUES:
        raise InputError(
            f"The band holds {lines.outputs.size} Fourier lines over all outputs; this fit takes from {needed} to "
            f"{MOST_LINE_VALUES}. Change the band, the order or the number of rows."
        )
    search = ModalSearch(lines, structure.order, min(most, MOST_STATES))
    return signals, search, search.best()


def _delays(structure: StateSpace, runs: Sequence[Trajectory], band: Band) -> list[tuple[int, ...]]:
    """The delays to try: none, and those before which the measured pulse response is quiet, if that shows."""
    given, inputs = structure.delays(runs[0].channels), len(runs[0].input_names)
    if given is not None:
        return [given]
    longest = max((part for run in runs for part in run.segments()), key=len)[:-1]
    indices, rows = band.lines(len(longest), longest.dt), len(longest)
    drive, measured = (scipy.fft.rfft(signal, axis=0)[indices] for signal in (longest.drive, longest.measured))
    power = np.abs(drive) ** 2
    taper = np.hanning(len(indices))[:, None] ** 0.5
    responses = (taper * drive.conj() / (power + 0.1 * power.mean(axis=0) + 1e-300))[:, None] * measured[:, :, None]
    envelope = np.abs(scipy.fft.ifft(responses / (measured.std(axis=0)[:, None] + 1e-300), rows, axis=0))
    envelope = np.linalg.norm(envelope[: min(MOST_DELAY_STATES // inputs, rows // 4)], axis=1)
    onsets = (envelope > envelope.max(axis=0) / 2).argmax(axis=0)
    # The band cannot place a delay of under half its shortest period, and the modes' phases take that up.
    is_late = onsets.max() >= 0.5 / (band.high * longest.dt)
    return [(0,) * inputs, *[tuple(onsets.tolist())] * bool(is_late)]


def _swing(mode: Mode, lines: Lines) -> Array:
    return np.asarray(lines.drive @ mode.b / (lines.z - mode.pole))


def _as_matrix(modes: Sequence[Mode], direct: Array, sizes: Sequence[float], signals: Signals) -> Array:
    """[[offset, A, B, K], [output_offset, C, D, I]], where each mode's state is divided by its size."""
    inputs, outputs, order = signals.inputs.shape[1], len(direct), sum(1 + mode.swings for mode in modes)
    theta, first = np.zeros((order + outputs, 1 + order + inputs + outputs)), 0
    for mode, size in zip(modes, sizes, strict=True):
        count, pole, b, c = 1 + mode.swings, mode.pole, mode.b[:inputs] / size, mode.c * size
        rows, columns = slice(first, first + count), slice(1 + first, 1 + first + count)
        theta[rows, columns] = np.array([[pole.real, -pole.imag], [pole.imag, pole.real]])[:count, :count]
        theta[rows, 1 + order : -outputs] = [b.real, b.imag][:count]
        theta[order:, columns] = count * np.column_stack([c.real, -c.imag])[:, :count]
        first += count
    acts = np.flatnonzero(np.array(signals.delays) == 0)
    theta[order:, 1 + order + acts], theta[order:, -outputs:] = direct[:, : len(acts)], np.eye(outputs)
    return theta
