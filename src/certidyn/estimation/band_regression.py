"""Least squares on the frequencies within a band (Engle, "Band Spectrum Regression")."""

from collections.abc import Sequence

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.data.notes import Note, with_code
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.band import Band
from certidyn.estimation.line_noise import misfit_check
from certidyn.estimation.options import Options
from certidyn.estimation.results.assessment import Source
from certidyn.estimation.results.result import Result
from certidyn.estimation.structure import Regression
from certidyn.guarantees.approximate import Spread
from certidyn.guarantees.certificate import Certificate
from certidyn.guarantees.checks.rules import Check
from certidyn.guarantees.ellipsoid import Ellipsoid, Piece
from certidyn.regression.layout import Layout
from certidyn.regression.solvers.predictor import Linearisation

BATCHES = 24
MOST_VALUES = 50_000_000
BIASED = Note(
    "band",
    "Within a band, past measurements are not independent of the noise, so least squares is biased unless the noise "
    "there is slight. StateSpace has no such bias.",
)


def fit_regression_in_band(whole: Result, runs: Sequence[Trajectory], options: Options, band: Band) -> Result:
    """The lags are those of the `whole` fit, which is on all frequencies, and the offset matches the means."""
    structure, channels, dt = whole.structure, whole.channels, runs[0].dt
    assert isinstance(structure, Regression)
    layout = structure.layout(channels)
    if whole.rows * layout.width > MOST_VALUES:
        raise InputError(f"A fit within a band takes {MOST_VALUES:.0e} rows times terms. Use fewer rows or lags.")
    parts = [part for run in runs for part in run.segments() if len(part) > layout.history + 3]
    tables = [structure.rows(layout, part.measured, part.drive, None).table for part in parts]
    tables = [table[np.isfinite(table).all(axis=1)] for table in tables]
    rows, count = np.vstack([band.rows(table, dt) for table in tables]), len(layout.terms)
    means = np.vstack(tables).mean(axis=0)
    estimate, is_determined = np.nan_to_num(layout.known), True
    deviations = np.zeros((BATCHES, *estimate.shape))
    batches = np.argsort(np.arange(len(rows)) // 2 % BATCHES, kind="stable")  # each from all over the band
    pieces = []
    for target, known in enumerate(layout.known):
        free = np.isnan(known) & [term.kind != "constant" for term in layout.terms]
        terms, errors = rows[:, :count][:, free], rows[:, count + target] - rows[:, :count] @ estimate[target]
        root, noise = np.zeros((count, free.sum() + layout.has_constant)), float(np.std(errors))
        if free.any():
            units = np.linalg.norm(terms, axis=0) + 1e-300
            estimate[target, free] = np.linalg.lstsq(terms / units, errors)[0] / units
            errors = errors - terms @ estimate[target, free]
            sums, noise = Linearisation.of(np.column_stack([terms, errors])[batches], BATCHES), float(np.std(errors))
            root[free, : free.sum()] = sums.inverse_root.T
            deviations[:, target, free] = sums.jackknife()
            is_determined &= sums.is_determined and len(rows) > 2 * (free.sum() + BATCHES)
        if layout.has_constant:
            estimate[target, 0] = means[count + target] - means[1:count] @ estimate[target, 1:]
            deviations[:, target, 0] = -deviations[:, target, 1:] @ means[1:count]
            root[0] = -means[1:count] @ root[1:]
            root[0, -1] = whole.rows**-0.5
        if root.size:
            pieces.append(Piece(np.array([target]), (Ellipsoid(estimate[[target]], np.array([[noise]]), root, noise),)))
    checks = _checks(rows[:, count:] - rows[:, :count] @ estimate.T, rows[:, :count], layout)
    errors = np.vstack([table[:, count:] - table[:, :count] @ estimate.T for table in tables])
    spread = Spread(estimate, tuple(pieces), deviations, max(len(rows) - count, 1), options.confidence)
    scales = np.vstack(tables).std(axis=0)
    certificate = Certificate.approximate(
        spread,
        layout,
        np.where(scales > 0, scales, 1),
        method="jackknife over the band's lines",
        checks=checks,
        doubts=[BIASED],
    )
    if not is_determined:
        certificate = certificate.without_bound(
            Note("undetermined", "The band does not determine this many terms. Widen it, or use fewer lags.")
        )
    system = structure.system(layout, estimate, errors.T @ errors / len(errors), channels)
    notes = tuple(with_code(whole.notes, "chosen"))
    return Result(structure, system, certificate, channels, whole.rows, Source(tuple(runs), None), notes)


def _checks(errors: Array, terms: Array, layout: Layout) -> tuple[Check, ...]:
    """From the rows of a band, with one lag of each input standing for it."""
    columns = list({layout.terms[index].channel: index for index in layout.positions("input")}.values())
    sizes = errors.std(axis=0)
    if not columns or sizes.min() < 1e-9 * np.abs(terms).max():
        return ()
    lines, inputs = (rows[::2] + 1j * rows[1::2] for rows in (errors, terms[:, columns]))
    return misfit_check(lines, np.broadcast_to(1 / sizes, lines.shape), inputs)[:1]
