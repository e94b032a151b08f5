"""The sets of poles that the members of a committee try."""

from dataclasses import dataclass

import numpy as np

from certidyn.data.arrays import Array
from certidyn.families.committee.modes import mode_table, settled, state_count
from certidyn.families.state_space.signals import Signals
from certidyn.families.state_space.subspace import SubspaceModels
from certidyn.regression.solvers.levenberg import minimise
from certidyn.regression.solvers.predictor import Linearisation, Predictor

ORDERS = (1, 2, 3, 4, 6, 8, 12, 16, 24)
USUAL_ORDER, STATES_PER_OUTPUT, ROWS_PER_NUMBER = 12, 4, 12  # which limit the highest of those
SLOWEST_LAGS = (10, 30, 100, 300)  # in samples, of the banks of real lags
STEPS, TOLERANCE = 6, 2e-3  # of the descent on the free-run error; the least gain, as a share of the squared error
RIDGE = 1e-8


def pole_sets(subspace: SubspaceModels) -> list[Array]:
    """The poles of a subspace model of each order, those after a few steps on the free-run error, and banks of lags."""
    signals = subspace.signals
    inputs, outputs, rows = signals.inputs.shape[1], signals.outputs.shape[1], signals.typical_length
    affordable = max(int(signals.readings.min()) // (ROWS_PER_NUMBER * (inputs + 1)), 2)
    highest = min(max(USUAL_ORDER, STATES_PER_OUTPUT * outputs), subspace.largest_order, affordable)
    found = [settled(subspace.poles(order), rows) for order in ORDERS if order <= highest]
    banks = [np.geomspace(0.7, lag, int(2 + 1.5 * np.log(lag))) for lag in SLOWEST_LAGS if lag < rows / 3]
    return [*found, *(_refined(poles, signals) for poles in found), *(np.exp(-1 / bank) + 0j for bank in banks)]


def _refined(poles: Array, signals: Signals) -> Array:
    rows = slice(*max(signals.edges, key=lambda edge: edge[1] - edge[0]))
    problem = FreeRunError(signals.inputs[rows], signals.outputs[rows], np.array(signals.delays) == 0, poles.imag > 0)
    start = problem.evaluate(_theta_of(poles))
    tolerance = TOLERANCE * problem.outputs.size
    return minimise(problem, start, iterations=STEPS, tolerance=tolerance, damping=1e-2).point.poles


def _theta_of(poles: Array) -> Array:
    return np.array(
        [part for pole in poles.tolist() for part in ([pole.real, pole.imag] if pole.imag else [pole.real])]
    )


@dataclass(frozen=True, eq=False)
class ModeFit:
    """The least-squares `weights` of some `terms` for given poles, and the `errors` as (outputs, rows)."""

    poles: Array
    terms: Array
    gram: Array
    weights: Array
    errors: Array
    cost: float

    @property
    def theta(self) -> Array:
        return _theta_of(self.poles)


@dataclass(frozen=True, eq=False)
class FreeRunError(Predictor[ModeFit]):
    """The error as a function of the poles alone (Golub and Pereyra's variable projection, with Kaufman's Jacobian).

    Its theta holds the real part of each pole, and then the imaginary part if it `is_complex`.
    """

    inputs: Array
    outputs: Array
    is_direct: Array
    is_complex: Array

    def evaluate(self, theta: Array, near: ModeFit | None = None) -> ModeFit:
        rows, count = self.outputs.shape
        firsts = np.cumsum(1 + self.is_complex) - 1 - self.is_complex
        turns = np.where(self.is_complex, np.abs(theta[firsts + self.is_complex]) + 1e-6, 0)
        poles = settled(theta[firsts] + 1j * turns, rows)
        table = mode_table(poles, self.inputs, self.outputs, np.array([[0, rows]]), self.is_direct)
        products, terms = table @ table.T, table[:-count]
        gram = products[:-count, :-count] + RIDGE * rows * np.eye(len(terms))
        weights = np.linalg.solve(gram, products[:-count, -count:])
        errors = table[-count:] - weights.T @ terms
        cost = rows * float(np.log(np.einsum("ij,ij->i", errors, errors) / rows + RIDGE**2).sum())
        return ModeFit(poles, terms, gram, weights, errors, cost)

    def linearise(self, point: ModeFit, batches: int = 1) -> Linearisation:
        from certidyn.families.committee.kernels import pole_slopes

        states, (count, rows), width = state_count(point.poles), point.errors.shape, self.inputs.shape[1]
        table = np.empty((states + 1, count, rows))
        driven = point.weights[states : states * (1 + width)].reshape(states, width, count)
        pole_slopes(point.poles, self.inputs, driven, point.weights[:states], table[:-1])
        table[-1] = point.errors
        table /= np.sqrt(np.mean(point.errors**2, axis=1) + RIDGE**2)[:, None]
        crossed = table.reshape(-1, rows) @ point.terms.T
        absorbed = np.linalg.solve(point.gram, crossed.T).T.reshape(states + 1, -1)
        flat = table.reshape(states + 1, -1)
        return Linearisation((flat @ flat.T - absorbed @ crossed.reshape(states + 1, -1).T)[None])
