"""From a system or a fit to a gain, and to what can be promised of it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from certidyn.control import spectrum
from certidyn.control.filtering import DRIFT_LEAK
from certidyn.control.loop import ClosedLoop, Margins
from certidyn.control.lqr import coupled, riccati
from certidyn.control.lqr.delays import Shortened
from certidyn.control.lqr.loop import gain_loop
from certidyn.control.lqr.problem import Stage, Weights, stage_of
from certidyn.control.lqr.riccati import GainSolution
from certidyn.control.subject import Subject
from certidyn.data.arrays import Array
from certidyn.estimation.results.assessment import Source
from certidyn.estimation.results.remainder import Remainder
from certidyn.estimation.results.result import Result
from certidyn.estimation.structure import Regression
from certidyn.families.jump.system import JumpSystem
from certidyn.guarantees.certificate import Certificate
from certidyn.guarantees.ellipsoid import Ellipsoid, EllipsoidSet
from certidyn.regression.layout import Layout
from certidyn.systems.lagged import shift_register
from certidyn.systems.linear_system import LinearSystem
from certidyn.systems.switching import SwitchingSystem


@dataclass(frozen=True, eq=False)
class Synthesis:
    """The problem that `weights` pose on a `system`: the `subject`'s model, with an observer where it needs one."""

    system: LinearSystem | JumpSystem
    weights: Weights
    subject: Subject

    @property
    def fit(self) -> Result | None:
        return self.subject.fit

    @cached_property
    def shortened(self) -> Shortened:
        assert isinstance(self.system, LinearSystem)
        return Shortened(self.system, self.weights)

    @property
    def optimal_gain(self) -> Array | None:
        """The certainty-equivalent gain, or None if no gain stabilises the model."""
        if isinstance(self.system, LinearSystem):
            return self.shortened.gain
        solution = self.nominal()
        return None if solution is None else solution.K

    def loop(self, K: Array, others: Sequence[LinearSystem] = (), remainder: Remainder | None = None) -> ClosedLoop:
        assert isinstance(self.system, LinearSystem)
        return gain_loop(self.system, K, self.weights.tracked, others, remainder)

    def margins(self, K: Array) -> Margins:
        return self.loop(K).disk_margins(self.weights.R.diagonal() ** -0.5)

    def is_exposed(self, K: Array) -> bool:
        """Whether a resonance that the log could not have shown would make a stable loop unstable."""
        if (remainder := self.subject.remainder) is None:
            return False
        loop = self.loop(K, remainder=remainder)
        return bool(loop.is_stable[0] and loop.exposure[0] > 1)

    def costs(self, K: Array, plants: Sequence[LinearSystem]) -> Array:
        """The mean cost per step that each plant's noise causes; infinite where the loop is unstable."""
        loop = self.loop(K, plants)
        return np.array([self._cost_on(plant, K, loop.around([plant])) for plant in plants])

    def _cost_on(self, plant: LinearSystem, K: Array, loop: ClosedLoop) -> float:
        """A drift, or a sinusoid that wanders, counts for as long as the log lasts."""
        weights, frequencies = self.weights, loop.plants.frequencies
        if plant.are_states and self.system.are_states:
            solution = riccati.evaluate(stage_of(plant, weights), K)
            return math.inf if solution is None else solution.cost
        if not loop.is_stable[0]:
            return math.inf
        output = np.eye(plant.output_size) - loop.plants.responses[0][0] @ loop.to_inputs[0]
        summed = output[:, weights.tracked] / spectrum.difference(frequencies)[:, None, None]
        form = sum(
            signal.conj().transpose(0, 2, 1) @ weight @ signal
            for signal, weight in ((output, weights.Q), (loop.to_inputs[0], weights.R), (summed, weights.integral))
        )
        horizon = self.fit.rows * self.fit.system.dt / self.system.dt if self.fit else 1 / DRIFT_LEAK
        noise = spectrum.noise_spectrum(plant, frequencies, horizon)
        return float(spectrum.mean_over(frequencies, np.einsum("fij,fji->f", form, noise).real))

    def cost(self, K: Array) -> float:
        """The mean cost per step of a gain on the model; infinite if the loop is unstable."""
        if isinstance(self.system, LinearSystem) and not self.has_set:
            return float(self.costs(K, [self.subject.system])[0])
        solution = self.nominal(K)
        return math.inf if solution is None else solution.cost

    @cached_property
    def stages(self) -> list[Stage]:
        structure = self.fit and self.fit.structure
        stores_outputs = isinstance(structure, Regression) and structure.linear_in == "outputs"
        return [stage_of(part, self.weights, stores_outputs=stores_outputs) for part in self.system.linear_parts]

    @property
    def has_set(self) -> bool:
        """Whether the fit's uncertainty is a set of matrices that act on a state that the controller knows."""
        if self.fit is None or not isinstance(self.fit.structure, Regression) or self.subject.is_resampled:
            return False
        layout = self.fit.certificate.layout
        return self.system.are_states or self._register(layout)[0].shape[1] == self.system.state_size

    def _register(self, layout: Layout) -> tuple[Array, Array]:
        """The maps to an ARX model's terms from its stored past, and from the present input."""
        return shift_register(layout, np.ones(len(layout.terms), bool), self.system.input_size)[3:]

    def nominal(self, K: Array | None = None) -> GainSolution | None:
        """The certainty-equivalent gain, or the cost of a given one; None if the loop is then unstable."""
        if isinstance(self.system, SwitchingSystem):
            solution = coupled.optimal(self.stages, self.system.transition, K)
            if solution is None:
                return None
            gains = np.pad(solution.K, ((0, 0), (0, self.system.input_size - self.weights.moved), (0, 0)))
            return solution if self.system.closed_loop(gains).is_mean_square_stable() else None
        return riccati.optimal(self.stages[0]) if K is None else riccati.evaluate(self.stages[0], K)

    def guaranteed(self, K: Array | None = None, *, shrink: float = 1.0, refine: bool = True) -> GainSolution | None:
        """The best gain and cost bound over the set, or the bound for a given gain. `shrink` scales the set."""
        best = None
        for stages in self.uncertain:
            units = self.units
            scaled = [stage.shrunk(shrink).in_units(units) for stage in stages]
            ratio = units[: stages[0].size] / units[stages[0].size :, None]
            given = None if K is None else K * ratio
            if isinstance(self.system, SwitchingSystem):
                solution = coupled.guaranteed(
                    scaled, self.system.transition, shrink * self._widths, given, refine=refine
                )
            else:
                solution = riccati.guaranteed(scaled[0], given, refine=refine)
            if solution is not None and (best is None or solution.cost < best.cost):
                best = solution._replace(K=solution.K / ratio)
        return best

    def further_rows(self, K: Array | None = None) -> float:
        """About how many more rows would shrink the set until a gain, or the given one, holds over it."""
        assert self.fit is not None
        low, high = 1e-3, 1.0
        if self.guaranteed(K, shrink=low, refine=False) is None:
            return math.inf
        while high > 1.05 * low:
            middle = math.sqrt(low * high)
            low, high = (low, middle) if self.guaranteed(K, shrink=middle, refine=False) is None else (middle, high)
        return math.ceil(self.fit.rows * self.fit.decimation * (low**-2 - 1))

    @property
    def has_mode_memory(self) -> bool:
        """Whether the data contradicts the Markov chain that mode-dependent gains rest on."""
        fit = self.fit
        has_data = fit is not None and not (isinstance(fit.source, Source) and not fit.source.runs)
        return fit is not None and has_data and bool(self.system.modes) and fit.assessment.mode_memory

    @property
    def bounds_all_noise(self) -> bool:
        """Whether the set bounds the noise of every equation that has any. A wholly known one gets no bound."""
        return not any(
            _unbounded_noise(block, stage).any() for block, stage in zip(self._blocks, self.stages, strict=True)
        )

    @property
    def _blocks(self) -> tuple[Certificate, ...]:
        assert self.fit is not None
        return self.fit.certificate.per_block

    @cached_property
    def uncertain(self) -> list[list[Stage]]:
        """For each of the certificate's ellipsoids, the stages over it."""
        if not self.has_set or any(block.region is None for block in self._blocks):
            return []
        sets = [block.region.ellipsoids() for block in self._blocks if block.region is not None]
        return [
            [
                self._over(stage, block, ellipsoids[min(index, len(ellipsoids) - 1)])
                for stage, block, ellipsoids in zip(self.stages, self._blocks, sets, strict=True)
            ]
            for index in range(max(map(len, sets)))
        ]

    def _over(self, stage: Stage, certificate: Certificate, ellipsoid: Ellipsoid) -> Stage:
        """The stage about an ellipsoid's own centre. Its left factor also bounds the noise, group by group."""
        entry, terms = stage.left, self._terms
        groups = len(certificate.region.pieces) if isinstance(certificate.region, EllipsoidSet) else 1
        left = entry @ ellipsoid.left
        return Stage(
            stage.dynamics + entry @ (ellipsoid.centre - certificate.estimate) @ terms,
            stage.weights,
            groups * left @ left.T + np.diag(_unbounded_noise(certificate, stage)),
            left,
            terms.T @ ellipsoid.right,
        )

    @cached_property
    def _terms(self) -> Array:
        """The map from [x; integrators; u] to the terms of the fitted equation."""
        layout = self._blocks[0].layout
        if self.system.are_states:
            identity = np.eye(len(layout.terms))
            states, direct = identity[:, layout.positions("measured")], identity[:, layout.positions("input")]
        else:
            states, direct = self._register(layout)
        return np.hstack([states, np.zeros((len(states), len(self.weights.tracked))), direct[:, : self.weights.moved]])

    @cached_property
    def units(self) -> Array:
        """The size of each of [x; integrators; u] in the data, so that no answer depends on the log's units."""
        layout, scales = self._blocks[0].layout, self._blocks[0].scales
        size, count = self.system.state_size, len(self.weights.tracked)
        units, measured = scales[: len(layout.terms)] @ self._terms, scales[len(layout.terms) :]
        units[size : size + count] = measured[self.weights.tracked]
        units[: len(measured)] = measured
        links = np.abs(self.stages[0].dynamics[:size]) == 1
        while not units.all():  # a delay line has the units of the signal in it
            before = units.copy()
            for state, source in np.argwhere(links):
                units[state], units[source] = units[state] or units[source], units[source] or units[state]
            if (units == before).all():
                units[units == 0] = 1
        return units

    @cached_property
    def _widths(self) -> Array:
        assert self.fit is not None and isinstance(self.system, SwitchingSystem)
        bounds, own = self.fit.certificate.transition, self.system.transition
        return np.ones(own.shape) if bounds is None else np.maximum(bounds.high - own, own - bounds.low)


def _unbounded_noise(certificate: Certificate, stage: Stage) -> Array:
    """The estimated noise variance of each state whose equation is wholly known, where that is more than rounding."""
    size, variances = len(certificate.layout.targets), np.zeros(stage.size)
    known = ~np.isnan(certificate.layout.known).any(axis=1)
    noisy = stage.noise.diagonal()[:size] > (1e-10 * certificate.scales[-size:]) ** 2
    variances[:size] = np.where(known & noisy, stage.noise.diagonal()[:size], 0)
    return variances
