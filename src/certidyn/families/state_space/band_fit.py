"""Fit a `StateSpace` model to Fourier lines: those of rows, of periods or of a measured response."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.data.frequency_data import FrequencyData
from certidyn.data.notes import Note
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.band import Band
from certidyn.estimation.feedback import fed_back_inputs
from certidyn.estimation.line_noise import ENDLESS, RIDGES, misfit_check
from certidyn.estimation.lines import Lines
from certidyn.estimation.options import Options
from certidyn.estimation.periods import Periods
from certidyn.estimation.results.assessment import Assessment, Source
from certidyn.estimation.results.line_summary import LineSummary
from certidyn.estimation.results.result import Result
from certidyn.families.state_space.ambient import MOST_SENSORS, AmbientProblem
from certidyn.families.state_space.fit import BASIS, SURPLUS, FilterResult, system_of, units_of, with_gain
from certidyn.families.state_space.innovations import caveats
from certidyn.families.state_space.modal import ModalSum
from certidyn.families.state_space.modal_search import SLIGHT, ModalFit, find_modes
from certidyn.families.state_space.prediction_error import FilterProblem
from certidyn.families.state_space.signals import Signals
from certidyn.families.state_space.structure import MOST_DELAY_STATES, MOST_STATES, Focus, StateSpace, shifts
from certidyn.guarantees.approximate import Spread, student_stretch
from certidyn.guarantees.certificate import Certificate
from certidyn.guarantees.checks.rules import Check
from certidyn.regression.layout import Layout

MOST_STRETCHES = 12
MOST_LINE_VALUES = 400_000  # lines times outputs
MOST_PULSE_LINES = 2000
MOST_SHAKERS = 4  # more inputs are the points of a roving hammer, which have no delays
WILD = 1e3  # a deviation of a coefficient, where every signal and state has the size 1
HEAVY = 0.2  # a damping ratio
RUNG_DOWN = 0.1  # of the power just after a record's peak: what is left at its end, if nothing shakes it meanwhile
FEEDBACK = Note("feedback", "Feedback biases a fit within a band, unless the noise there is slight. Leave band out.")
CHOSEN = Note("chosen", "The order was chosen by BIC. Poles outside the band only shape the response in it.")

Delays = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Found:
    """Some `modes` on `lines`, behind `delays`. The error of their theta is a Gaussian sum of the `moves`."""

    lines: Lines
    delays: Delays
    modes: ModalSum
    moves: Array
    errors: Array
    checks: tuple[Check, ...] = ()
    score: float = 0.0
    is_supported: Array | bool = True
    is_transposed: bool = False

    @classmethod
    def of(cls, fit: ModalFit, delays: Delays) -> "Found":
        """The noise is fitted once more, with what the fit took out of the errors put back.

        A pole outside the band, whose damping the lines hardly show, is damped enough not to ring in a simulation.
        """
        problem, lines = fit.problem, fit.problem.lines
        root, rates = problem.linearise(fit.point).inverse_root, fit.modes.rates
        problem = problem.renoised(fit.point, fit.rejected, problem.leverage(fit.point, root))
        gaps = np.maximum(lines.span[0] - rates.imag, rates.imag - lines.span[1])
        doubts = 2 * np.linalg.norm(root[:, fit.modes.places[0, :, 0]], axis=0)
        point, damped = (problem.refined(fit.modes, 10, 0.05, decays=one) for one in (np.minimum(doubts, gaps), gaps))
        point = damped if damped.cost < point.cost + max(fit.price, SLIGHT * point.errors.size) else point
        local, is_supported = problem.linearise(point), fit.is_supported()
        is_mode = is_supported & (gaps < 0) & (-rates.real < HEAVY * np.abs(rates))
        ridge, places = local.information.diagonal().copy(), fit.modes.places[:, is_mode]
        ridge[places[places >= 0]] = 0  # it holds only the poles that are no modes
        root = problem.restrained(point, local, np.outer(RIDGES, ridge)).inverse_root
        checks: tuple[Check, ...] = ()
        excess = 1.0
        if lines.inputs.size:
            check, excess = misfit_check(point.errors, problem.noise.weights, lines.inputs)
            checks = (check,)
        moves = np.sqrt(excess) * problem.sandwich(point, root) @ root
        return cls(lines, delays, point.modes, moves, point.errors, checks, fit.score, is_supported)

    def within(self, band: Band, dt: float) -> Band:
        """The band, with the poles that are no modes or lags but only shape the response.

        The lines show both flanks of a mode, and that it is damped. Beside light ones, a pair that is too damped to
        make a peak stands for a delay or for distortion. An unsupported lag below the band stands for a drift.
        """
        rates, swings, (low, high) = self.modes.rates, self.modes.swings, self.lines.span
        doubts = np.linalg.norm(self.moves[:, self.modes.places[0, :, 0]], axis=0)
        is_light = -rates.real < HEAVY * np.abs(rates)
        is_inside = (low < rates.imag + rates.real) & (rates.imag - rates.real < high)
        is_shown = swings & (doubts < -rates.real) & self.is_supported
        is_mode = is_shown & is_light & is_inside
        if not is_mode.any():
            is_mode = is_shown & ~is_light
        is_lag = ~swings & ((-rates.real > low) | self.is_supported)
        return replace(band, unlisted=tuple((np.abs(rates[~is_mode & ~is_lag]) / (2 * np.pi * dt)).tolist()))

    def matrix(self, theta: Array) -> Array:
        """[[offset, A, B, K], [output_offset, C, D, I]], in which each mode's states have about the size 1."""
        own, modes = (one.transposed if self.is_transposed else one for one in (self.modes, self.modes.having(theta)))
        inputs, outputs = len(self.delays), len(modes.direct)
        order, first, poles = modes.order, 0, np.exp(modes.rates)
        holds = np.ones(len(modes)) if self.lines.is_sampled else np.expm1(modes.rates) / modes.rates
        sizes = np.linalg.norm(own.b, axis=1) / np.sqrt(-np.expm1(2 * own.rates.real)) + 1e-150
        matrix = np.zeros((order + outputs, 1 + order + inputs + outputs))
        strengths, shapes = modes.b[:, :inputs] * (holds / sizes)[:, None], 2 * modes.c * sizes[:, None]
        for count, pole, b, c in zip(1 + modes.swings, poles, strengths, shapes, strict=True):
            rows, columns = slice(first, first + count), slice(1 + first, 1 + first + count)
            matrix[rows, columns] = np.array([[pole.real, -pole.imag], [pole.imag, pole.real]])[:count, :count]
            matrix[rows, 1 + order : -outputs] = [b.real, b.imag][:count]
            matrix[order:, columns] = np.column_stack([c.real, -c.imag])[:, :count]
            first += count
        acts = np.flatnonzero(np.array(self.delays) == 0)
        matrix[order:, 1 + order + acts], matrix[order:, -outputs:] = modes.direct[:, : len(acts)], np.eye(outputs)
        return matrix

    def certificate(
        self,
        estimate: Array,
        in_units: Callable[[Array], Array],
        layout: Layout,
        scales: Array,
        confidence: float,
        doubts: Sequence[str] = (),
        rows: int = ENDLESS,
    ) -> Certificate:
        """`in_units` takes changes of the `matrix` to those of the `estimate`. The record has so many `rows`."""
        theta, steps = self.modes.theta, 1e-4 * self.moves
        deviations = np.array([self.matrix(theta + step) - self.matrix(theta - step) for step in steps]) / 2e-4
        freedom = max(2 * len(self.lines) - len(theta) // len(self.modes.direct) - 2, 1)
        deviations *= student_stretch(freedom, confidence, confidence)
        certificate = Certificate.approximate(
            Spread.of_deviations(estimate, in_units(deviations), rows, confidence),
            layout,
            scales,
            checks=self.checks,
            method="maximum likelihood on Fourier lines",
            doubts=doubts,
            remarks=[BASIS],
            bounded=np.flatnonzero([term.part in ("A", "B") for term in layout.terms]),
        )
        return (
            certificate.without_bound(SURPLUS)
            if np.abs(deviations[:, : self.modes.order]).max() > WILD
            else certificate
        )


def fit_in_band(
    structure: StateSpace, runs: Sequence[Trajectory], options: Options, band: Band, periods: Periods | None = None
) -> Result:
    """Maximum likelihood on the band's Fourier lines. The Kalman gain is then fitted to the whole record."""
    channels, dt = runs[0].channels, runs[0].dt
    _require_free_noise(structure)

    prompt = Signals.of(runs, (0,) * len(channels.inputs), structure.offset, 32)

    def signals_behind(delays: Delays) -> Signals:
        """In the same units whatever the delays, so that their likelihoods compare."""
        own = Signals.of(runs, delays, structure.offset, 32)
        inputs, outputs = np.split(own.scale / prompt.scale, [len(delays)])
        return replace(own, inputs=own.inputs * inputs, outputs=own.outputs * outputs, scale=prompt.scale)

    def lines_behind(delays: Delays) -> Lines:
        if periods is not None:
            return periods.lines(band, dt, prompt.scale).delayed(shifts(delays))
        signals = signals_behind(delays)
        table = np.hstack([signals.inputs, signals.outputs])
        return Lines.of_rows(_longest(table, signals.edges, band, dt), len(delays), band, dt)

    if channels.inputs:
        found = _driven(structure, lines_behind, structure.delays(channels), len(channels.inputs))
    else:
        found = _undriven(structure, _longest(prompt.outputs, prompt.edges, band, dt), band, dt)
    signals = signals_behind(found.delays)
    simulation = FilterProblem(signals, "simulation")
    filtered = with_gain(simulation, simulation.evaluate(found.matrix(found.modes.theta)))
    if not np.isfinite(filtered.cost):
        raise InputError("No model within this band simulates the log. Widen the band, or leave it out.")
    focus: Focus | None = "simulation" if channels.inputs else None
    filled = replace(structure, order=found.modes.order, delay=found.delays or None, focus=focus)
    layout, units = filled.layout(channels), units_of(signals, filtered)
    is_closed = runs[0].setpoints is not None or bool(fed_back_inputs(runs))
    certificate = found.certificate(
        np.where(np.isnan(layout.known), units.coefficients(filtered.theta), layout.known),
        units.changes,
        layout,
        np.append(units.terms[units.first :], units.targets),
        options.confidence,
        [*caveats(signals, options), FEEDBACK if is_closed else ""],
        len(signals),
    )
    notes = [Note("band", f"The model was fitted to {found.lines.inside.sum()} Fourier lines.")]
    source = Source(tuple(runs), None)
    if periods is not None:
        notes, lines = [periods.note], found.lines.delayed([-shift for shift in shifts(found.delays)])
        source = replace(source, lines=LineSummary.of_periods(periods, lines, found.errors, prompt.scale, dt))
    elif len(signals.edges) > MOST_STRETCHES:
        notes.append(Note("capped", f"Only the {MOST_STRETCHES} longest stretches without a gap were used."))
    if structure.order is None:
        notes.append(CHOSEN)
    system = system_of(filled, filtered, signals, channels)
    return FilterResult(
        filled, system, certificate, channels, len(signals), source, tuple(notes), band=found.within(band, dt)
    )


def fit_response(structure: StateSpace, data: FrequencyData, band: Band, confidence: float) -> tuple[Result, float]:
    """The fit to a measured response, and its BIC.

    The work grows with the cube of the inputs and only in step with the outputs, so a roving hammer's is transposed.
    """
    channels, given = data.channels, structure.delays(data.channels)
    _require_free_noise(structure)
    if data.dt is None and any(shifts(given or ())):
        raise InputError("A response in continuous time has no samples to count a delay in. Fit TransferFunction.")
    sizes = np.sqrt(np.mean(np.abs(data.response) ** 2, axis=0)) + 1e-150
    outputs = sizes.max(axis=1)
    inputs = 1 / (sizes / outputs[:, None]).max(axis=0)
    scales = outputs[:, None] / inputs
    if len(inputs) > max(len(outputs), MOST_SHAKERS) and not any(given or ()):
        lines = Lines.of_response(data.transposed, scales.T)
        found = _driven(structure, lambda _: lines, (0,) * len(outputs), len(outputs))
        found = replace(found, delays=(0,) * len(inputs), is_transposed=True)
        errors = found.errors.reshape(data.response.shape) * scales
    else:
        lines = Lines.of_response(data, scales)
        found = _driven(structure, lambda delays: lines.delayed(shifts(delays)), given, len(inputs))
        errors = found.errors.reshape(len(data), len(inputs), -1).swapaxes(1, 2) * scales
    filled = replace(structure, order=found.modes.order, delay=found.delays, focus="simulation", offset=False)
    terms, targets = (np.append(np.ones(found.modes.order), own) for own in ([*inputs, *outputs], outputs))
    layout, in_units = filled.layout(channels), partial(_scaled, targets[:, None] / terms)
    estimate = in_units(found.matrix(found.modes.theta))
    certificate = found.certificate(estimate, in_units, layout, np.append(terms, targets), confidence)
    system = filled.system(layout, estimate, np.zeros((len(outputs),) * 2), channels)
    notes = (CHOSEN,) if structure.order is None else ()
    assessment, band = Assessment.of_response(data, errors), found.within(band, channels.dt)
    result = FilterResult(filled, system, certificate, channels, len(data), assessment, notes, band=band)
    return result, found.score + 4 * len(data) * float(np.log(scales).sum())


def _scaled(factors: Array, matrix: Array) -> Array:
    return np.asarray(matrix[..., 1:] * factors)


def _require_free_noise(structure: StateSpace) -> None:
    if structure.drift or structure.focus == "prediction":
        raise InputError("Within a band, the response is fitted and the noise is left free. Leave drift and focus out.")


def _require_lines(structure: StateSpace, lines: Lines) -> None:
    needed = (structure.order or 1) * (lines.drive.shape[1] + lines.outputs.shape[1]) // 2 + 3
    if not needed <= lines.outputs.size <= MOST_LINE_VALUES:
        raise InputError(
            f"The band holds {lines.outputs.size} Fourier lines over all outputs; this fit takes from {needed} to "
            f"{MOST_LINE_VALUES}. Change the band, the order or the number of rows."
        )


def _longest(table: Array, edges: Array, band: Band, dt: float) -> list[Array]:
    parts = sorted((table[first:last] for first, last in edges), key=len, reverse=True)[:MOST_STRETCHES]
    return [part for part in parts if len(band.lines(len(part), dt)) > 3] or parts[:1]


def _driven(structure: StateSpace, lines_behind: Callable[[Delays], Lines], given: Delays | None, inputs: int) -> Found:
    """The modes behind the delays that were given, or else behind none or those that the pulse response shows."""

    def searched(delays: Delays, most: int) -> ModalFit:
        _require_lines(structure, lines := lines_behind(delays))
        direct = np.hstack([lines.inputs[:, np.array(delays, int) == 0], lines.leakage])
        return find_modes(lines, direct, structure.order, most)

    delays = given or (0,) * inputs
    fit = searched(delays, MOST_STATES)
    rates = fit.modes.rates
    is_plain = np.all((-rates.real < HEAVY * np.abs(rates)) & (rates.imag < fit.problem.lines.span[1]))
    if given is None and not is_plain and (onsets := _onsets(fit.problem.lines)) is not None:
        late = searched(onsets, min(fit.modes.order + 1, MOST_STATES))  # the right delay needs no more states
        if (late.score + late.price) / len(late.problem.lines) < fit.score / len(fit.problem.lines):
            fit, delays = late, onsets
    return Found.of(fit, delays)


def _onsets(lines: Lines) -> Delays | None:
    """For each input, the samples for which the measured pulse response is quiet, if the band can show so few."""
    angles, outputs, driving = (one[lines.inside] for one in (lines.angles, lines.outputs, lines.inputs))
    power, inputs = np.abs(driving) ** 2, driving.shape[1]
    taper = (np.hanning(len(angles)) ** 0.5 * np.gradient(angles))[:, None]
    responses = (taper * driving.conj() / (power + 0.1 * power.mean(axis=0) + 1e-300))[:, None]
    starts = np.arange(0, len(angles), 1 + len(angles) // MOST_PULSE_LINES)
    sums, angles = np.add.reduceat(responses * outputs[:, :, None], starts), angles[starts]
    reach = np.pi / 2 / np.diff(np.unique(angles)).max()
    lags = np.arange(0, max(min(MOST_DELAY_STATES // inputs, reach), 1), max(int(0.2 / angles[-1]), 1)).astype(int)
    envelope = np.linalg.norm(np.tensordot(np.exp(1j * np.outer(lags, angles)), sums, 1), axis=1)
    onsets = lags[(envelope > envelope.max(axis=0) / 2).argmax(axis=0)]
    # The band cannot place a delay of under half its shortest period, and the modes' phases take that up.
    return tuple(onsets.tolist()) if onsets.max() >= max(np.pi / angles[-1], 2) else None


def _undriven(structure: StateSpace, tables: list[Array], band: Band, dt: float) -> Found:
    """The modes of a structure that rings down from its largest swing, or else of one that is shaken at random."""
    powers = [np.square(table).sum(axis=1) for table in tables]
    tails = [table[power.argmax() :] for table, power in zip(tables, powers, strict=True)]
    if all(
        2 * len(tail) > len(table)
        and tail[-len(tail) // 4 :].var(0).sum() < RUNG_DOWN * tail[: len(tail) // 4].var(0).sum()
        for tail, table in zip(tails, tables, strict=True)
    ):
        return _driven(structure, lambda _: Lines.of_rows(tails, 0, band, dt), (), 0)
    _require_lines(structure, lines := Lines.of_rows(tables, 0, band, dt))
    if lines.outputs.shape[1] > MOST_SENSORS:
        raise InputError(f"Without inputs, a fit within a band takes up to {MOST_SENSORS} outputs. Choose fewer.")
    problem = AmbientProblem.of(lines)
    point = problem.best(structure.order, MOST_STATES)
    local = problem.linearise(point)
    moves = problem.restrained(point, local, np.outer(RIDGES[1:], local.information.diagonal())).inverse_root
    return Found(lines, (), point.modes, moves, lines.outputs, (problem.check(point),))
