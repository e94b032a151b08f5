"""Fits that no neighbour leads to: the first ones, and those of integrators, growing poles and further resonances."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from certidyn.data.arrays import Array
from certidyn.estimation.rivalry import PRICE
from certidyn.families.transfer_function.choices import MOST_POLES
from certidyn.families.transfer_function.form import OutputForm, PathForm, Start, lags_of
from certidyn.families.transfer_function.likelihood import Likelihood, slowness
from certidyn.families.transfer_function.record import OutputRecord
from certidyn.families.transfer_function.search.grid import best_on_grid
from certidyn.families.transfer_function.search.moves import Move, is_slow
from certidyn.families.transfer_function.search.walk import KEPT, FormFit, FormSearch
from certidyn.systems.disturbance import DRIFT, WHITE, DisturbanceForm, new_tone, values_of

FIRST_DRIFT = 1.5  # as a value of the noise: a level that follows the readings over about ten samples
MUCH_REMOVED = 0.6  # the share of the squared error that is left by a step that no disturbance would explain
APPLIED_SHARE = 0.1  # of an input's variance, from which one frequency counts as a sinusoid in it
GROWING = (
    "lag",
    "fast mode",
    "slow mode",
    "zero",
    "direct term",
)  # the moves that raise the order of a path


def seed(search: FormSearch) -> None:
    """Fit a lag or a resonance from each input, with and without drift, and from rest or not, and go on from those.

    The walk comes before the climb. Under white noise, slow poles follow a drift, and a walk would not shed them again.
    """
    record, choices = search.record, search.choices
    idle = tuple(PathForm(1, idle=True) for _ in choices.paths)
    shape = np.ravel([(max(record.longest / 100, 1), own.delays[0]) for own in choices.paths])
    for noise, values in ((WHITE, []), (DRIFT, [FIRST_DRIFT])):
        form = OutputForm(idle, noise, choices.starts[0])
        if fit := search.fit(Move("seed", None, form, [np.append(shape, values)]), iterations=0):
            regrid(search, fit)
        if len(idle) > 1:
            _try_one_lag(search, noise, values)
    _try_smooth_drift(search)
    if choices.is_controlled:
        _try_smooth_load(search, idle, shape)
    plain = sorted((fit for fit in search.fits.values() if fit.form.noise == WHITE), key=lambda fit: fit.score)
    firsts = dict.fromkeys(
        [*[one for one in plain if not (one.form.integrators or one.form.paths[-1].idle)][:1], *plain[:1]]
    )
    before = fit = _likeliest(search)
    for start in choices.starts[1:] if not fit.form.start else ():
        other = search.fit(Move("start", None, replace(before.form, start=start), [before.point.shape]), fit.score)
        fit = min(fit, other or fit, key=lambda one: one.score)
    if fit is not before or len(idle) > 1:
        regrid(search, fit)
    for form in [form for form in search.fits if 0 < sum(path.idle for path in form.paths) < len(idle)]:
        del search.fits[form]  # these only led on to the other paths, and their idle dynamics are arbitrary
    if not record.band:
        search.walk(most_noise=1)
    for fit in firsts:
        _climb(search, fit)


def complete(search: FormSearch) -> None:
    """Try what the walk cannot reach from its best fit, and walk on from whatever does better."""
    best = search.best
    if not search.has_stalled and (best.form.noise != WHITE or len(best.form.paths) > 1 or best.form.paths[0].idle):
        _conform(search, regrid(search, best))
    _try_unstable(search)
    while True:
        search.walk()
        best = search.best
        for index in range(len(search.choices.paths)):
            _try_resonance(search, search.best, index)
        _try_tone(search)
        if search.best is best or search.has_stalled:
            return


def regrid(search: FormSearch, fit: FormFit) -> FormFit:
    """Take each path in turn from the grid, given the others. A slow lag is tried as an integrator too."""
    record = search.record
    for index, own in enumerate(search.choices.paths):
        fit = fit.with_signals()
        signals, weights = fit.point.paths[index], fit.point.weights[fit.form.weight_spans[index]]
        target = fit.point.errors + weights @ signals.white[signals.local :][: len(weights)]
        found = best_on_grid(record, index, fit.point.noise, target, own.delays)
        values = max(found[: 1 + (own.poles is None or own.poles > 1)], key=lambda one: one[0])[1]
        form, start = (
            fit.form.with_path(index, PathForm(len(values) - 1)),
            fit.form.spliced(fit.point.shape, index, values),
        )
        if (other := search.fit(Move("grid", index, form, [start], is_interim=index + 1 < len(form.paths)))) is None:
            continue
        *denominator, delay = other.point.shape[form.spans[index]]
        lag = abs(lags_of(np.array(denominator))[0])
        if own.integrators or (own.integrators is None and is_slow(lag, record.longest)):
            guesses = [(share * (delay + 1), (1 - share) * delay) for share in (0.2, 0.6)]
            guesses += [(new, own.delays[0] + 0.5) for new in (1, lag / 8, lag)]
            starts = [form.spliced(other.point.shape, index, guess) for guess in guesses]
            move = Move("integrator", index, form.with_path(index, PathForm(1, 0, own.integrators or 1)), starts, 2)
            summed = search.fit(move, other.score if len(form.paths) > 1 and not own.integrators else math.inf)
            other = min(other, summed or other, key=lambda one: one.score)
        if other.score < fit.score or fit.form.paths[index].idle:
            fit = other
    return fit


def _try_one_lag(search: FormSearch, noise: DisturbanceForm, values: Sequence[float] | Array) -> None:
    """Start all paths on the same lag. Taken one at a time, the first may explain what the others do."""
    own, lags = search.choices.paths, search.record.longest / 3.0 ** np.arange(6)
    shapes = [np.append([(lag, min(one.delays[0] + lag / 10, one.delays[1])) for one in own], values) for lag in lags]
    for start in search.choices.starts[:-1] or search.choices.starts:
        form = OutputForm((PathForm(1),) * len(own), noise, start)
        search.fit(Move("one lag", None, form, shapes), _likeliest(search).score)


def _conform(search: FormSearch, fit: FormFit) -> None:
    """Take a fit to the stated orders, by the best move at each step. The walk prefers any fit that has them."""
    while fit.distance:
        fits = [one for move in search.moves(fit) if (one := search.fit(move))]
        if not fits:
            return
        fit = min(fits, key=lambda one: one.rank)


def _likeliest(search: FormSearch) -> FormFit:
    """The best fit, whether or not it has the stated orders."""
    return min(search.fits.values(), key=lambda one: one.score)


def _try_smooth_drift(search: FormSearch) -> None:
    """Where a drift leaves smooth errors, put a lag behind it, as a load has on a position that is measured finely."""
    fit = _likeliest(search).with_signals()
    if fit.form.noise == DRIFT and fit.point.errors[1:] @ fit.point.errors[:-1] > fit.point.squares / 2:
        start = fit.form.spliced(fit.point.shape, -1, values_of([0.95], [0, 0]))
        if smooth := search.fit(Move("noise", None, replace(fit.form, noise=DisturbanceForm(1, 2, 1)), [start])):
            regrid(search, smooth)


def _try_smooth_load(search: FormSearch, idle: tuple[PathForm, ...], shape: Array) -> None:
    """Seek the plant under a load that has passed through a lag.

    A controller follows the readings. So beside a plainer disturbance, a false plant would foretell that load.
    """
    form = OutputForm(idle, DisturbanceForm(1, 2, 1), search.choices.starts[0])
    starts = [np.append(shape, values_of([pole], [zero, zero])) for pole, zero in ((0.8, 0.3), (0.95, 0.7))]
    if fit := search.fit(Move("seed", None, form, starts)):
        regrid(search, fit)


def _climb(search: FormSearch, first: FormFit) -> None:
    """Raise the order under white noise while that removes much of the error, and then let that plant drift.

    A coloured disturbance can take up what a form lacks, and then holds the delay at a sharp edge of the error.
    """
    fit = first
    while fit.misfit.is_decisive:
        goal = fit.score + search.record.count * math.log(MUCH_REMOVED)
        moves = [one for name in (*GROWING, "start") for one in search.moves(fit) if one.name == name]
        fits = ((not move.has_twin and search.fits.get(move.form)) or search.fit(move, goal) for move in moves)
        swings = (_try_resonance(search, fit, index) for index in range(len(fit.form.paths)))
        better = next((one for one in chain(fits, swings) if one and one.score < goal), None)
        if better is None:  # a further lag is so usual that any gain will do
            longer = (search.fit(move, fit.score) for move in moves if move.name == "lag" and len(fit.form.paths) == 1)
            better = next((one for one in longer if one and one.score < fit.score - KEPT * fit.dispersion), None)
        if better is None:
            break
        fit = better
    if fit is not first:
        starts = [np.append(fit.point.shape, FIRST_DRIFT + change) for change in (-1, 0, 1)]
        search.fit(Move("drift", None, replace(fit.form, noise=DRIFT), starts))


def _try_unstable(search: FormSearch) -> None:
    """Try a growing pole, which a stable form takes for a slow disturbance, an integrator or no effect."""
    best, record, (own, *others) = search.best, search.record, search.choices.paths
    *denominator, delay = best.point.shape[best.form.spans[0]].tolist()
    path = best.form.paths[0]
    is_suspect = search.choices.closed_loop or path.integrators or path.idle or slowness(denominator, record)
    if others or own.poles == 0 or own.integrators or not is_suspect:
        return
    lags = record.longest / 3.0 ** np.arange(1, 7)
    starts = [np.array([-lag, one]) for lag in lags[lags > 1] for one in {0.5, 2.5, 6.5, delay}]
    form = OutputForm((PathForm(1, unstable=True),), WHITE, Start.MOVING)
    if fit := search.fit(Move("unstable", None, form, starts), best.score + record.count / 4):
        start = np.append(fit.point.shape, FIRST_DRIFT)
        search.fit(Move("drift", None, replace(form, noise=DRIFT), [start]), best.score)


def _try_resonance(search: FormSearch, fit: FormFit, index: int) -> FormFit | None:
    """Try the resonance that best explains what a path leaves."""
    own, record = search.choices.paths[index], search.record
    path, values = fit.form.paths[index], fit.point.shape[fit.form.spans[index]]
    if path.idle or path.poles + 2 > (MOST_POLES if own.poles is None else own.poles):
        return None
    point = fit.with_signals().point
    explained, found = best_on_grid(record, index, point.noise, point.errors, (values[-1], values[-1]))[1]
    if explained * record.count < 3 * PRICE * fit.point.squares:
        return None
    denominator = np.convolve(np.append(1, values[:-1]), np.append(1, found[:-1]))[1:]
    larger = path._replace(poles=path.poles + 2, zeros=path.zeros + 2 * (own.zeros is None))
    shape = fit.form.spliced(fit.point.shape, index, np.append(denominator, values[-1]))
    return search.fit(Move("resonance", index, fit.form.with_path(index, larger), [shape]), fit.score)


def _try_tone(search: FormSearch) -> None:
    """Try the sinusoid that best explains what the best fit leaves, such as hum or a daily cycle."""
    best = search.best.with_signals()
    if search.record.band or search.choices.noises == (WHITE,) or best.form.paths[0].unstable:
        return
    noise, span = best.form.noise, best.form.spans[-1]
    # A coloured disturbance may have taken up much of a tone, so it is sought under plainer ones too.
    own: list[float] = best.point.shape[span].tolist()
    for plain, values in {DRIFT: [FIRST_DRIFT], WHITE: [], noise._replace(tones=0): own}.items():
        form = replace(best.form, noise=plain._replace(tones=noise.tones))
        kept = values[: plain.size] + noise.frequencies(own)
        point = Likelihood(search.record, form).at(best.form.spliced(best.point.shape, -1, kept), best.point)
        frequency = new_tone(form.noise, point.errors, search.record.count) if point.cost < math.inf else None
        if frequency and (search.choices.closed_loop or not _is_applied(search.record, frequency)):
            form = replace(form, noise=form.noise._replace(tones=noise.tones + 1))
            search.fit(Move("tone", None, form, [np.append(point.shape, frequency)]), best.score)


def _is_applied(record: OutputRecord, frequency: float) -> bool:
    """Whether an input holds a sinusoid of this frequency, whose response a tone would take for itself."""
    moves = record.inputs - record.inputs.mean(axis=1, keepdims=True)
    powers = np.abs(moves @ np.exp(1j * frequency * np.arange(len(record)))) ** 2
    return bool(np.any(2 * powers / len(record) > APPLIED_SHARE * np.square(moves).sum(axis=1)))
