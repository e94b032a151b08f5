"""State-space models with a random walk on each output, as the last states."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from certidyn.data.arrays import Array
from certidyn.families.state_space.order_search import OrderSearch
from certidyn.families.state_space.prediction_error import FilterModel, FilterProblem
from certidyn.families.state_space.signals import Signals
from certidyn.families.state_space.subspace import SubspaceModels

START_GAINS = (0.03, 0.3)
FORGETTING = 0.9  # of the high-pass filter that takes the drift out for a start


@dataclass(frozen=True, eq=False)
class DriftProblem(FilterProblem):
    """Maximum likelihood, where only the Kalman gain of the drift is free."""

    def drifts(self) -> int:
        return self.signals.outputs.shape[1]


class DriftSearch(OrderSearch):
    """The search over the plant's order. Its models have a state more for each output."""

    def __init__(self, signals: Signals, order: int | None, lowest: int, stable: bool) -> None:
        super().__init__(signals, order, lowest, stable)
        self.whole = DriftProblem(signals, "prediction", stable)

    @cached_property
    def _without_drift(self) -> SubspaceModels:
        from scipy.signal import lfilter

        def high_passed(signal: Array) -> Array:
            return np.asarray(lfilter([1, -1], [1, -FORGETTING], signal - signal[0], axis=0))

        sample = self.sample
        return SubspaceModels(
            replace(sample, inputs=high_passed(sample.inputs), outputs=high_passed(sample.outputs)), self.allowed[0]
        )

    def starts(self, order: int, previous: FilterModel | None) -> Iterator[Array]:
        outputs = self.signals.outputs.shape[1]
        plants = self.subspace.models(order)
        if order <= self._without_drift.largest_order:
            plants += self._without_drift.models(order)
        for plant in plants:
            for gain in START_GAINS:
                theta = np.insert(np.insert(plant, [order] * outputs, 0, axis=0), [1 + order] * outputs, 0, axis=1)
                theta[order:, 1 + order : 1 + order + outputs] = np.tile(np.eye(outputs), (2, 1))
                theta[:order, -outputs:], theta[order:-outputs, -outputs:] = 0, gain * np.eye(outputs)
                theta[-outputs:, 0] = 0
                yield theta
        if (
            previous is not None and previous.order == order + outputs - 1
        ):  # one more state, which the inputs drive and no output shows yet
            theta = np.insert(np.insert(previous.theta, 0, 0.0, axis=0), 1, 0.0, axis=1)
            theta[0, 1], theta[0, 1 + order + outputs : -outputs] = 0.7, 0.3
            yield theta
