"""State-space models of every order from the statistics of one long ARX model.

The method is predictor-based subspace identification (Chiuso, "The role of vector autoregressive modeling in
predictor-based subspace identification"), which stays consistent under feedback. A model is the matrix
[[offset, A, B, K], [output_offset, C, D, I]], in the units of the signals.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from certidyn.data.arrays import Array
from certidyn.families.state_space.signals import Signals
from certidyn.families.state_space.structure import known_entries
from certidyn.regression.statistics import Statistics, qr_root

MOST_LAGS = 40
MOST_COLUMNS = 200
RICH = 8  # independent lags of each input
CHUNK_ROWS = 16_384


class SubspaceModels:
    """One pass over the rows gives `root`, whose few rows then stand in for them in every regression.

    Its columns are the constant, and then the inputs and outputs at each lag from `lags` down to 0.
    """

    def __init__(self, signals: Signals, largest_order: int) -> None:
        self.signals = signals
        self.inputs, self.outputs = signals.inputs.shape[1], signals.outputs.shape[1]
        self.width = self.inputs + self.outputs
        usual = min(len(signals) // (8 * self.width), MOST_COLUMNS // self.width, MOST_LAGS)
        self.lags = min(max(usual, -(-largest_order // self.outputs) + 1), max(signals.typical_length // 2, 1))
        statistics = Statistics.of_chunks(self._tables, 1 + (self.lags + 1) * self.width, False)
        self.root, self.count = statistics.root, statistics.count
        self.past = self.root[:, 1 : -self.width]
        direct = self.root[:, -self.width : -self.outputs] * (np.array(signals.delays) == 0)
        regressors = np.hstack([self.root[:, : -self.width], direct])
        self.coefficients = _regress(self.root[:, -self.outputs :], regressors)
        self.errors = self.root[:, -self.outputs :] - regressors @ self.coefficients.T
        self.direct = direct

    @property
    def largest_order(self) -> int:
        return self.lags * self.outputs

    @cached_property
    def floor(self) -> float:
        """The log determinant of the long model's noise covariance: about the least that any order can reach."""
        freedom = max(self.count - self.coefficients.shape[1], 1)
        return float(np.linalg.slogdet(self.errors.T @ self.errors / freedom + 1e-18 * np.eye(self.outputs))[1])

    @cached_property
    def is_richly_driven(self) -> bool:
        """Whether the inputs hold enough frequencies to determine a model of low order."""
        lagged = self.root[int(self.signals.offset) :, 1:].reshape(-1, self.lags + 1, self.width)[:, :, : self.inputs]
        values = np.linalg.svd(lagged.reshape(len(lagged), -1), compute_uv=False)
        return bool(self.inputs and (values > 1e-2 * values[0]).sum() >= RICH * self.inputs)

    def _tables(self) -> Iterator[Array]:
        signals, span = self.signals, self.lags + 1
        for first, last in signals.edges:
            for start in range(first, last - self.lags, CHUNK_ROWS):
                rows = slice(start, min(start + CHUNK_ROWS + self.lags, last))
                flat = np.hstack([signals.inputs[rows], signals.outputs[rows]]).ravel()
                windows = np.lib.stride_tricks.sliding_window_view(flat, span * self.width)[:: self.width]
                yield np.column_stack([np.full(len(windows), float(signals.offset)), windows])

    @cached_property
    def _forecasts(self) -> tuple[Array, Array]:
        """Two maps from the past to the coming outputs: through the predictor, and through the plant."""
        size, markov = self.past.shape[1], self.coefficients[:, 1 : 1 + self.past.shape[1]]
        predictor = np.zeros((self.lags, self.outputs, size))
        for step in range(self.lags):
            predictor[step, :, step * self.width :] = markov[:, : size - step * self.width]
        own, plant = markov.reshape(self.outputs, self.lags, self.width)[:, :, self.inputs :], predictor.copy()
        for step in range(1, self.lags):
            plant[step] += np.einsum("ilj,ljc->ic", own[:, -step:], plant[:step])
        floor = 1e-7 * np.sqrt(self.count) * np.eye(self.outputs)
        whitener = np.linalg.inv(qr_root(np.vstack([self.errors, floor]))).T
        return (whitener @ predictor).reshape(-1, size), plant.reshape(-1, size)

    @cached_property
    def _state_maps(self) -> list[Array]:
        """For each forecast, the combinations of the past that matter most to it, scaled to unit variance."""
        maps = []
        for forecast in self._forecasts:
            left, values, _ = np.linalg.svd(forecast @ self.past[1:].T, full_matrices=False)
            maps.append((left / np.maximum(values, 1e-9 * values[0] + 1e-300)).T @ forecast * np.sqrt(self.count))
        return maps

    def models(self, order: int) -> list[Array]:
        """A model from each forecast. The first suits prediction, and the second simulation."""
        return [self._model(states[:order]) for states in self._state_maps]

    def poles(self, order: int) -> Array:
        """Those of the model that suits simulation."""
        return np.linalg.eigvals(self._model(self._state_maps[1][:order])[:order, 1 : 1 + order])

    def _model(self, to_state: Array) -> Array:
        order, level = len(to_state), self.root[:, :1]
        now, later = self.past @ to_state.T, self.root[:, 1 + self.width :] @ to_state.T
        inputs, outputs = self.root[:, -self.width : -self.outputs], self.root[:, -self.outputs :]
        seen = np.hstack([level, now, self.direct])
        output_rows = _regress(outputs, seen)
        state_rows = _regress(later, np.hstack([level, now, inputs, outputs - seen @ output_rows.T]))
        known = known_entries(order, self.signals.delays, self.outputs, self.signals.offset)
        return np.where(np.isnan(known), np.block([[state_rows], [output_rows, np.eye(self.outputs)]]), known)


def _regress(targets: Array, regressors: Array) -> Array:
    return np.linalg.lstsq(regressors, targets, rcond=1e-10)[0].T
