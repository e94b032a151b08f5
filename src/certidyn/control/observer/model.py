"""A fit as an observer follows it: what is filtered, how noise and drift enter, and what is reported."""

import itertools
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import scipy

from certidyn.control.observer.filters import Bank
from certidyn.control.observer.modes import ModeChances
from certidyn.control.observer.variants import STEP, Variants
from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.estimation.results.result import Result
from certidyn.guarantees.noise import covariance_root
from certidyn.systems.linear_system import LinearSystem
from certidyn.systems.resolvent import resolvent

RATES = (0.0, 0.015, 0.12, 1.0)  # of a drift: how far it moves the readings in a row, over their noise
LOAD_CHANCES = (0.9, 0.07, 0.025, 0.005)  # of those rates, for a load that the fitted log did not show
TRACKED_CHANCES = (0.7, 0.15, 0.1, 0.05)  # for a parameter that is expected to drift
SWITCH = 3e-3  # the chance, in each row, that the rates are drawn afresh
LEAST_NOISE = 1e-6  # of an output's range; a covariance cannot hold finer detail beside the doubt at the start
FORCE_ROWS = 10  # within which the effect of a force is compared with the noise
HORIZON = 256  # rows within which a state shows its largest effect on the readings
MOST_TRAVEL = 10.0  # times what the inputs and the noise can do to a state in as many rows
FREQUENCIES = np.linspace(0, np.pi, 65)[1:]  # radians per sample, at which the floor of the noise is sought
MOST_FILTERED = 400


class Places(NamedTuple):
    """The parts of z. The `plant`'s states are followed by those of its `disturbance`, and by this row's `shocks`.

    `loads` on the outputs and `forces` on the inputs are what the fit never saw. `gains` are relative changes of the
    gains that are tracked, and `parameters` the changes of any others.
    """

    plant: Array
    disturbance: Array
    shocks: Array
    loads: Array
    forces: Array
    gains: Array
    parameters: Array

    @property
    def states(self) -> Array:
        return np.append(self.plant, self.disturbance)

    @property
    def size(self) -> int:
        return sum(map(len, self))


class Model(ABC):
    """A subclass gives the functions for each row. `history` holds the inputs less their `levels`, newest first.

    `local` is the plant with its disturbance as a linear system without delays, near the fitted log's mean, and
    `sources` says which input each of its own is.
    """

    local: LinearSystem
    sources: Array
    places: Places
    bank: Bank
    history: Array

    def __init__(self, result: Result, track: tuple[str, ...]) -> None:
        self.result, self.variants = result, Variants(result, track)
        self.modes = ModeChances(result.system)
        names, ranges = result.channels.measured, result.operating_range
        means = np.array(result.source.means or [sum(ends) / 2 for ends in ranges.values()])
        self.means, self.levels = np.split(means, [len(names)])
        reaches = np.array([np.ptp(ranges[name]) / 2 or 1.0 for name in names + result.channels.inputs])
        self.reaches, self.input_reaches = np.split(reaches, [len(names)])
        self.first = 1 + len(self.variants.near)  # the column of a table at which z begins

    @abstractmethod
    def start(self, row: Array) -> Array:
        """The states of the plant and its disturbance that are likeliest before a first row."""

    @abstractmethod
    def follow(self, rows: Array, modes: Array | None) -> Array:
        """The values and bounds of all that is reported, for each row of readings and inputs."""

    def begin(self, row: Array) -> None:
        """Take the inputs of the first row to have held for long."""
        self.history[:] = np.nan_to_num(row[len(self.means) :] - self.levels)
        self.bank.filters[:, self.places.states, 0] = self.start(row)

    def keep_within_bounds(self) -> Array:
        """Hold the tracked parameters within their bounds, and return their pooled changes."""
        changes = self.variants.within_bounds(self.bank.filters[:, self.places.parameters, 0])
        self.bank.filters[:, self.places.parameters, 0] = changes
        return np.asarray(changes[-1])

    def new_places(self, gains: int) -> Places:
        """A load on an output cannot stand for one that a plant sums up. Such a plant gets forces on its inputs.

        So does a law that `is_corrected`, since that was fitted under forces that were not logged.
        """
        local, outputs = self.local, len(self.means)
        is_forced = not local.are_states and (self.result.system.is_corrected or not local.is_stable)
        forces = len(self.levels) if is_forced else 0
        loads = outputs if forces < outputs else 0
        sizes = local.plant.state_size, local.disturbance_size, outputs, loads, forces, gains, len(self.variants.names)
        if sum(sizes) > MOST_FILTERED:
            raise InputError(
                f"This observer would filter {sum(sizes)} values; the limit is {MOST_FILTERED}. Fit a smaller model."
            )
        return Places(*np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1]))

    def slopes(self) -> Array:
        """The slopes by z of the readings and then of the next z, for the `local` system."""
        local, places, outputs = self.local, self.places, len(self.means)
        slopes = np.eye(outputs + places.size, places.size, -outputs)
        slopes[outputs + places.shocks] = 0
        observed, moved = slopes[:outputs], slopes[outputs:]
        observed[:, places.states], observed[:, places.shocks] = local.C, np.eye(outputs)
        moved[np.ix_(places.states, places.states)] = local.A
        if local.K is not None:
            moved[np.ix_(places.states, places.shocks)] = local.K
        if local.are_states:
            moved[places.plant, places.loads] = 1
        else:
            observed[:, places.loads] = np.eye(outputs, len(places.loads))
        spread = np.eye(len(self.levels), len(places.forces))[self.sources]
        observed[:, places.forces], moved[np.ix_(places.states, places.forces)] = local.D @ spread, local.B @ spread
        return slopes

    def new_bank(self, gain: Array) -> Bank:
        """The filters before the first row. `gain` holds the functions for a tracked gain."""
        local, places, first = self.local, self.places, self.first
        noise, sensor = self._noise()
        shocks = noise[np.ix_(places.shocks, places.shocks)]
        sizes = np.sqrt(np.diag(shocks + local.C @ noise[np.ix_(places.states, places.states)] @ local.C.T))

        loads, tracked = np.zeros((2, places.size))
        loads[places.loads] = sizes[: len(places.loads)]
        if len(places.forces):
            responses = local.step_response(FORCE_ROWS) @ np.eye(len(self.levels))[self.sources]
            loads[places.forces] = _inverse(np.abs(responses / sizes[:, None]).max(axis=(0, 1)))
        tracked[places.gains], tracked[places.parameters] = 1, self.variants.sizes
        tracked *= min((sizes / self.reaches).min(), 1)
        pairs = _pairs(bool(tracked.any()))
        drifts = np.array([(RATES[load] * loads + RATES[change] * tracked) ** 2 for load, change in pairs])
        priors = np.array([LOAD_CHANCES[load] * TRACKED_CHANCES[change] for load, change in pairs])
        priors /= priors.sum()

        doubts = drifts * self.result.rows  # each has drifted for as long as the fitted log lasted
        doubts[:, places.parameters] = np.minimum(doubts[:, places.parameters], self.variants.sizes**2)
        doubts[:, places.states] = self._first_doubts()
        filters = np.zeros((len(priors) + 1, places.size, first + places.size))
        filters[:, np.arange(places.size), first + np.arange(places.size)] = np.vstack([doubts, priors @ doubts])
        filters[:, places.shocks[:, None], first + places.shocks] = shocks

        # The sensor's noise is a share of the shocks, and a rest of which the readings so far say nothing.
        share = np.linalg.solve(shocks, sensor).T
        outputs = np.zeros((len(sizes), first + places.size))
        outputs[:, first + places.shocks] = -share
        own = np.eye(places.size, first + places.size, first)
        parameters = own[places.parameters]
        parameters[:, 0] = self.variants.values
        shown = np.vstack([outputs, own[places.plant], parameters, gain])
        unseen = np.diag(sensor - share @ sensor).clip(0)
        floors = np.concatenate([unseen, np.zeros(len(places.plant)), self.variants.errors**2, np.zeros(len(gain))])
        freedom, confidence = self.variants.freedom, self.result.certificate.confidence
        quantile = np.inf if freedom is None else float(scipy.special.stdtrit(freedom, (1 + confidence) / 2))
        return Bank(filters, priors.copy(), np.ones(1), priors, SWITCH, drifts, noise, shown, floors, quantile)

    def gain_functions(self, own: Array, near: list[Array], parts: list[Array]) -> Array:
        """Those of the gain, from the centre's, those of the systems near it, and the part that each change scales."""
        functions = np.zeros((own.size, self.first + self.places.size))
        columns = [0, *range(1, self.first), *(self.first + self.places.gains)]
        functions[:, columns] = np.reshape([own, *((one - own) / STEP for one in near), *parts], (-1, own.size)).T
        return functions

    def _noise(self) -> tuple[Array, Array]:
        """The covariance that z gains in each row, and that of the sensors' noise, which is part of the shocks."""
        local, places = self.local, self.places
        noise, shocks = np.zeros((places.size, places.size)), np.diag((LEAST_NOISE * self.reaches) ** 2)
        if local.K is None:
            noise[np.ix_(places.states, places.states)] = local.noise_cov
            sensor = shocks = shocks if local.sensor_cov is None else shocks + local.sensor_cov
        else:
            shocks = shocks + local.noise_cov
            sensor = _white_part(local, shocks)
        noise[np.ix_(places.shocks, places.shocks)] = shocks
        return noise, sensor

    def _first_doubts(self) -> Array:
        """Each state may move the readings across their range, unless that is far beyond where it can be driven.

        Those of a disturbance go no further than it takes them.
        """
        local, own = self.local, len(self.places.plant)
        A, seen = local.A / max(local.spectral_radius, 1), local.C / self.reaches[:, None]
        driven = np.hstack([local.B * self.input_reaches[self.sources], covariance_root(local.process_cov)])
        effects, travels = np.zeros((2, local.state_size))
        for _ in range(HORIZON):
            effects, travels = np.maximum(effects, np.abs(seen).max(axis=0)), travels + np.abs(driven).sum(axis=1)
            seen, driven = seen @ A, A @ driven
        doubts = _inverse(np.maximum(effects, _inverse(MOST_TRAVEL * travels))) ** 2
        if local.disturbance_size:
            alone = LinearSystem(local.A[own:, own:], noise_cov=local.process_cov[own:, own:])
            doubts[own:] = np.minimum(doubts[own:], alone.gramian(2**20).diagonal())
        return doubts


def final_gain(system: LinearSystem) -> Array:
    """The steady-state gain or, where that is infinite, the slope."""
    return np.where(system.slope != 0, system.slope, system.gain)


def _pairs(tracks: bool) -> list[tuple[int, int]]:
    """Which rates each filter gives the loads and the tracked parameters: either alone drifts, or both do alike."""
    rates = range(len(RATES))
    pairs = itertools.product(rates, rates if tracks else [0])
    return [(load, change) for load, change in pairs if not load or change in (0, load)]


def _inverse(effects: Array) -> Array:
    """Zero for what has no effect."""
    return np.asarray(1 / np.where(effects > 0, effects, np.inf))


def _white_part(system: LinearSystem, shocks: Array) -> Array:
    """The covariance of the floor of the noise's spectrum, which is taken to be the sensors' own noise.

    Readings cannot tell a sensor's noise from a disturbance that is white too (Hillmer and Tiao, "An ARIMA-model-based
    approach to seasonal adjustment").
    """
    assert system.K is not None
    root = np.linalg.cholesky(shocks)
    whitening = np.eye(len(root)) - resolvent(system.A - system.K @ system.C, system.K, system.C, FREQUENCIES)[0]
    peaks = np.square(np.abs(np.linalg.solve(root, whitening @ root))).sum(axis=1).max(axis=0)
    return np.asarray(root / np.maximum(peaks, 1) @ root.T)
