"""Minimise the prediction or simulation error of a state-space model, with analytic derivatives.

Each stretch's initial state is solved for and projected out. Steps are taken at right angles to the changes of
state basis (McKelvey, Helmersson and Ribarits, "Data driven local coordinates for multivariable linear systems and
their application to system identification").
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from certidyn.data.arrays import Array
from certidyn.families.state_space.derivatives import derivative_sums
from certidyn.families.state_space.signals import Signals
from certidyn.families.state_space.structure import known_entries
from certidyn.regression.solvers.levenberg import minimise
from certidyn.regression.solvers.predictor import Linearisation, Predictor

INITIAL_PRECISION = 0.1  # of the prior on an initial state, where the states have unit variance
NOISE_FLOOR = 1e-9  # errors below this share of a signal's size all count as exact
LARGEST_POLE = 1 - 1e-7
ROUGH = 8  # times the usual tolerance, for each output
GAIN_WEIGHT = 1e-6  # of K and the offsets against the plant, in holding the basis for bounds


@dataclass(frozen=True, eq=False)
class FilterModel:
    """`theta` is [[offset, A, B, K], [output_offset, C, D, I]], and `rows` holds [1, x, u, e] for each sample.

    `covariance` is that of the errors e, and `whitener` weighs them as the cost does.
    """

    theta: Array
    rows: Array
    covariance: Array
    whitener: Array
    cost: float

    @property
    def order(self) -> int:
        return len(self.theta) - len(self.covariance)

    @property
    def states(self) -> Array:
        return self.rows[:, 1 : 1 + self.order]

    @property
    def is_stable(self) -> bool:
        return _radius(self.theta[: self.order, 1 : 1 + self.order]) < 1

    @property
    def never_forgets(self) -> bool:
        """Whether the predictor remembers its start for as long as the record, and far longer than the plant does."""
        plant = _radius(self.theta[: self.order, 1 : 1 + self.order])
        return bool(1 - _radius(_loop(self.theta, self.order)) < min(1 / max(len(self.rows), 1), (1 - plant) / 4))

    @property
    def error(self) -> float:
        """The root-mean-square error, averaged over the outputs."""
        return float(np.sqrt(self.covariance.diagonal()).mean()) if np.isfinite(self.cost) else np.inf


@dataclass(frozen=True, eq=False)
class FilterProblem(Predictor[FilterModel]):
    """What to minimise, over which entries.

    "prediction" is maximum likelihood, and "simulation" holds K at zero. "gain" moves K alone, and "states" is
    maximum likelihood with C = I. The last `drifts` states are random walks, which no change of basis moves.
    """

    signals: Signals
    goal: Literal["prediction", "simulation", "gain", "states"]
    stable: bool = False
    drifts: int = 0

    def free(self, order: int) -> Array:
        """Which entries of theta move."""
        outputs = self.signals.outputs.shape[1]
        free = np.isnan(known_entries(order, self.signals.delays, outputs, self.signals.offset, self.drifts))
        if self.goal == "simulation":
            free[:, -outputs:] = False
        elif self.goal == "gain":
            free[:, :-outputs] = False
        elif self.goal == "states":
            free[order:] = False
        return free

    def parameters(self, order: int) -> int:
        """How many numbers the data must determine, the initial states aside."""
        own = order - self.drifts
        basis = own * (own + self.signals.offset) if self.goal in ("prediction", "simulation") else 0
        return int(self.free(order).sum()) - basis

    def start(self, theta: Array) -> FilterModel:
        """The allowed model nearest to `theta`."""
        outputs = self.signals.outputs.shape[1]
        theta, order = theta.copy(), len(theta) - outputs
        if self.goal == "simulation":
            theta[:order, -outputs:] = 0
        loop = _loop(theta, order)
        if self.drifts:
            own = order - self.drifts
            if _radius(loop) > 1:
                theta[:own, 1 : 1 + own] = _within(theta[:own, 1 : 1 + own], 1 - 1 / len(self.signals), reflect=True)
            return self.normalised(self.evaluate(theta))
        if self.goal != "gain" and _radius(loop) > 1:
            theta[:order, 1 : 1 + order] += _within(loop, 1 - 1 / len(self.signals), reflect=True) - loop
        first = self.evaluate(theta)
        if not np.isfinite(first.cost) and self.goal != "simulation" and theta[:order, -outputs:].any():
            theta[:order, -outputs:] = 0
            return self.start(theta)
        return self.normalised(first)

    def adopt(self, model: FilterModel) -> FilterModel:
        """A model that was fitted to other rows, on these."""
        same = self.evaluate(model.theta, model)
        return same if np.isfinite(same.cost) else self.start(model.theta)

    def normalised(self, model: FilterModel) -> FilterModel:
        """The same model, in a basis in which the states are uncorrelated with unit variance, if the basis is free."""
        if not np.isfinite(model.cost):
            return model
        theta, order = model.theta.copy(), model.order - self.drifts
        if self.goal in ("prediction", "simulation"):
            mean = model.states[:, :order].mean(axis=0) * self.signals.offset
            centred = model.states[:, :order] - mean
            values, vectors = np.linalg.eigh(centred.T @ centred / len(centred))
            sizes = np.sqrt(np.maximum(values, 1e-12 * values[-1] + 1e-30))
            theta[:, 0] += theta[:, 1 : 1 + order] @ mean
            theta[:order, 0] -= mean
            theta[:, 1 : 1 + order] = theta[:, 1 : 1 + order] @ (vectors * sizes @ vectors.T)
            theta[:order] = (vectors / sizes @ vectors.T) @ theta[:order]
        return self.evaluate(theta, model)

    def evaluate(self, theta: Array, near: FilterModel | None = None, head: int | None = None) -> FilterModel:
        """Run the predictor, from the initial states that best explain all rows or each stretch's first `head`."""
        from certidyn.families.state_space.kernels import run_filter, transient_sums

        signals, outputs = self.signals, self.signals.outputs.shape[1]
        whitener = np.eye(outputs) / NOISE_FLOOR**0.25 if near is None else near.whitener
        order, edges = len(theta) - outputs, signals.edges
        refused = FilterModel(theta, np.empty((0, theta.shape[1])), np.eye(outputs), whitener, np.inf)
        if not np.isfinite(theta).all():
            return refused
        theta = theta.copy()
        if self.goal != "gain" and (self.stable or self.goal == "simulation"):
            own = order - self.drifts
            theta[:own, 1 : 1 + own] = _within(theta[:own, 1 : 1 + own], LARGEST_POLE)
        loop = _loop(theta, order)
        radius = _radius(loop)
        if radius > 1:
            return refused
        rows, initial = np.zeros((len(signals), theta.shape[1])), np.zeros((len(edges), order))
        reach = head or int(20 * order + 60 / max(1 - radius, 1e-12))
        heads = np.minimum(edges, edges[:, :1] + reach)
        run_filter(theta, signals.inputs, signals.outputs, signals.is_read, heads, initial, rows)
        grams = np.tile(INITIAL_PRECISION * np.eye(order), (len(edges), 1, 1))
        seen = whitener @ theta[order:, 1 : 1 + order]
        transient_sums(loop, seen, rows[: heads[-1, 1], -outputs:] @ whitener.T, signals.is_read, heads, grams, initial)
        if not np.isfinite(grams.sum() + initial.sum()):
            return refused
        initial = _solve(grams, initial[:, :, None])[:, :, 0].copy()
        run_filter(theta, signals.inputs, signals.outputs, signals.is_read, edges, initial, rows)
        errors = rows[:, -outputs:]
        covariance = errors.T @ errors / np.sqrt(np.outer(signals.readings, signals.readings))
        if not covariance.trace() < 1e12:
            return refused
        covariance += np.diag(NOISE_FLOOR**2 + 1e-13 * covariance.diagonal())
        if self.goal == "simulation":
            sizes = np.sqrt(covariance.diagonal())
            whitener, misfit = np.diag((sizes * sizes.mean()) ** -0.5), outputs * np.log(sizes.mean())
        else:
            root = np.linalg.cholesky(covariance)
            whitener, misfit = np.linalg.inv(root), np.log(root.diagonal()).sum()
        cost = 2 * signals.readings.mean() * misfit + INITIAL_PRECISION * np.square(initial).sum()
        return FilterModel(theta, rows, covariance, whitener, float(cost))

    def linearise(self, model: FilterModel, batches: int = 1, *, for_bounds: bool = False) -> Linearisation:
        """With `for_bounds`, the state basis is held so that the plant's own matrices move as little as they can.

        Otherwise an uncertain K turns the basis, and a finite step along that turn would change the plant.
        """
        directions, edges = self._directions(model, for_bounds), self.signals.edges
        grams, owners, stretches, crossed, own = derivative_sums(
            model.theta, np.moveaxis(directions, 0, -1), model.rows, model.whitener, edges, batches
        )
        share = self.signals.readings.mean() / len(self.signals)  # the sums take every row to have its readings
        for products in (grams[:, :-1, :-1], crossed[:, :, :-1], own):
            products *= share
        firsts = np.flatnonzero(np.diff(stretches, prepend=-1))
        precisions = np.add.reduceat(own, firsts) + INITIAL_PRECISION * np.eye(model.order)
        follow = _solve(precisions, np.add.reduceat(crossed, firsts))  # how the best initial states follow a change
        prior = np.concatenate([follow[:, :, :-1], model.states[edges[:, 0], :, None]], axis=2)
        follow[:, :, -1] = 0
        follow, size = follow[stretches], grams.shape[1]
        halves = crossed - own @ follow / 2
        for batch, gram in enumerate(grams):
            half = follow[owners == batch].reshape(-1, size).T @ halves[owners == batch].reshape(-1, size)
            starts = prior[owners[firsts] == batch].reshape(-1, size)
            gram += INITIAL_PRECISION * starts.T @ starts - half - half.T
        return Linearisation(grams, directions)

    def refine(
        self, model: FilterModel, iterations: int = 40, hope: float = np.inf, *, roughly: bool = False
    ) -> FilterModel:
        """The model after some steps downhill, which end early where its cost is not going to fall to `hope`.

        `roughly` is near enough to tell orders apart.
        """
        # Correlated errors make the cost of a simulation far larger than the evidence that it holds.
        tolerance = 0.05 + (5e-4 * len(self.signals) if self.goal == "simulation" else 0)
        tolerance *= ROUGH * len(model.covariance) if roughly else 1
        best = minimise(self, model, iterations=iterations, tolerance=tolerance, hope=hope).point
        return model if best is model else self.normalised(best)

    def on(self, signals: Signals) -> "FilterProblem":
        return replace(self, signals=signals)

    def _directions(self, model: FilterModel, for_bounds: bool) -> Array:
        theta, order, free = model.theta, model.order - self.drifts, self.free(model.order)
        tangent = np.empty((0, free.sum()))
        if self.goal in ("prediction", "simulation"):
            # The change of basis x + E [1, x] adds E [1, x'] to the state rows, and takes E [1, x] from their x.
            following = np.vstack([np.eye(1, theta.shape[1]), theta[:order]])
            gauge = np.zeros((order, order + 1, *theta.shape))
            states, terms = np.arange(order), np.arange(order + 1)
            gauge[states, :, states] = following
            gauge[:, terms, :, terms] -= theta[:, 1 : 1 + order].T
            if for_bounds:
                slow = np.linalg.pinv((1 + 1 / len(self.signals)) * np.eye(order) - theta[:order, 1 : 1 + order])
                gauge[:, :, :order] = slow.T @ slow @ gauge[:, :, :order]
                gauge[..., model.order - len(theta) :] *= GAIN_WEIGHT
                gauge[..., 0] *= GAIN_WEIGHT
            tangent = gauge[:, 1 - self.signals.offset :, free].reshape(-1, free.sum())
        basis = np.linalg.qr(tangent.T, mode="complete")[0][:, len(tangent) :]
        directions = np.zeros((basis.shape[1], *theta.shape))
        directions[:, free] = basis.T
        return directions


def _loop(theta: Array, order: int) -> Array:
    """A - K C, which governs the predictor."""
    return theta[:order, 1 : 1 + order] - theta[:order, order - len(theta) :] @ theta[order:, 1 : 1 + order]


def _radius(matrix: Array) -> float:
    return float(np.abs(np.linalg.eigvals(matrix)).max())


def _solve(grams: Array, targets: Array) -> Array:
    """Solve with Gram matrices that rounding may have made singular."""
    return np.linalg.solve(grams * (1 + 1e-13 * np.eye(grams.shape[-1])), targets)


def _within(matrix: Array, radius: float, *, reflect: bool = False) -> Array:
    """The matrix with each eigenvalue beyond `radius` moved onto that circle, or mirrored in it."""
    if _radius(matrix) <= radius:
        return matrix
    values, vectors = np.linalg.eig(matrix)
    shrink = (radius / np.maximum(np.abs(values), radius)) ** (2 if reflect else 1)
    return np.asarray((vectors * (values * shrink) @ np.linalg.pinv(vectors)).real)
