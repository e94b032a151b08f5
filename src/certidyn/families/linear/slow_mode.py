"""A rival of the state model with one more mode, which is so slow that quick inputs hardly excite it.

Such a mode can hide in the noise and still carry a good part of the gain. With its lag given, it is one more term of
the regression: the inputs through that lag.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy

from certidyn.data.arrays import Array
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.options import Options
from certidyn.estimation.regress import fit_regression
from certidyn.estimation.results.result import Result
from certidyn.estimation.rivalry import Rival
from certidyn.families.linear.structure import Linear
from certidyn.guarantees.uncertainty import Form, Uncertainty
from certidyn.systems.linear_system import LinearSystem

SLOWER = 20  # than the plant's own slowest lag: as a sensor's mounting or a vessel's wall may be
WEAK = 0.5  # the most that the mode adds to the gain, as a share of it
SEEN_LAGS = 4  # in a run that shows a mode
PRICE_SHARE = 0.5  # of that of other numbers, since a log that can hardly show the mode says little against it


@dataclass(frozen=True, eq=False)
class SlowMode(Uncertainty[LinearSystem]):
    """`whole` is about a state model driven by the inputs, then by their lag with this `pole`, then by its start.

    The mode is weak: a draw in which it is not is drawn in towards the model without it, `plain`. `units` turn gains
    into standard deviations of the states for each of the inputs.
    """

    whole: Uncertainty
    plain: LinearSystem
    units: Array
    pole: float
    confidence: float

    def forms(self) -> list[Form[LinearSystem]]:
        return [self._closed(form) for form in self.whole.forms()]

    def after(self, growth: float) -> "SlowMode":
        return replace(self, whole=self.whole.after(growth))

    def _closed(self, form: Form[Any]) -> Form[LinearSystem]:
        return replace(form, at=lambda point: self._with_lag(form.at(point)))

    def _with_lag(self, system: LinearSystem) -> LinearSystem:
        """The system with the lag among its states, which are not measured."""
        plain, pole, (size, inputs) = self.plain, self.pole, self.units.shape
        direct, slow, lag = system.B[:, :inputs], system.B[:, inputs:-1], np.eye(inputs)
        own, added = (np.linalg.norm(self.units * np.linalg.solve(np.eye(size) - plain.A, B)) for B in (plain.B, slow))
        kept = min(1.0, WEAK * float(own) / (float(added) + 1e-300))
        pairs = (plain.A, system.A), (plain.B, direct), (plain.offset, system.offset)
        A, B, offset = (start + kept * (end - start) for start, end in pairs)
        return LinearSystem(
            np.block([[A, kept * slow], [np.zeros((inputs, size)), pole * lag]]),
            np.vstack([B, (1 - pole) * lag]),
            np.eye(size, size + inputs),
            offset=np.append(offset, np.zeros(inputs)),
            K=np.vstack([A, np.zeros((inputs, size))]),
            noise_cov=system.noise_cov,
            dt=system.dt,
        )


def slow_mode_rival(state_model: Result, runs: Sequence[Trajectory], options: Options) -> Rival | None:
    """The rival, if the model settles and the runs are long enough to show a slower mode."""
    system, inputs = state_model.system, len(state_model.channels.inputs)
    assert isinstance(system, LinearSystem)
    if not inputs or not system.is_stable:
        return None
    own = -1 / np.log(max(system.spectral_radius, np.exp(-1)))
    lag = min(SLOWER * own, max(map(len, runs)) / SEEN_LAGS)
    if lag < 2 * own:
        return None
    pole = float(np.exp(-1 / lag))
    result = fit_regression(Linear(), [_with_lagged_inputs(run, pole) for run in runs], options).approximate
    if result.uncertainty is None:
        return None
    spreads = state_model.certificate.scales
    units = spreads[state_model.certificate.layout.positions("input")] / spreads[-len(system.A) :, None]
    bound = SlowMode(result.uncertainty, system, units, pole, options.confidence)
    rival = Rival.of(result, result.certificate.estimate.size, bound=lambda: bound)
    rival.size = state_model.certificate.estimate.size + PRICE_SHARE * system.B.size
    return rival


def _with_lagged_inputs(run: Trajectory, pole: float) -> Trajectory:
    known = np.isfinite(run.drive)
    level = np.where(known, run.drive, 0).sum(axis=0) / np.maximum(known.sum(axis=0), 1)
    lagged = level + scipy.signal.lfilter([0, 1 - pole], [1, -pole], np.where(known, run.drive - level, 0), axis=0)
    return Trajectory(run.measured, np.column_stack([run.drive, lagged, pole ** np.arange(len(run))]), dt=run.dt)
