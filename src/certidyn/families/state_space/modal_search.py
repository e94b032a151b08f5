"""Find the modes within a band, by adding the one that explains most until no further one earns its parameters."""

import math
from collections.abc import Iterator

import numpy as np

from certidyn.data.arrays import Array
from certidyn.families.state_space.modal import FASTEST_DECAY, Lines, ModalModel, ModalProblem, Mode
from certidyn.families.state_space.prediction_error import NOISE_FLOOR

SCANNED_LINES = 1500
SCANNED_ANGLES = {0.006: 240, 0.03: 60, 0.15: 16, 0.6: 8}  # how many, for each damping ratio
PATIENCE = 2  # modes in a row that earn nothing
STARTS = 3
HARDLY_SWINGS = 0.2  # radians for each factor of e
EVEN = 0.3
MAIN = 0.6  # of deviance for each line, which a mode earns by removing a quarter of the squared error


class ModalSearch:
    """The search on some `lines` for a model of the `order` given, or else of up to `most` states."""

    def __init__(self, lines: Lines, order: int | None, most: int) -> None:
        self.lines, self.problem, self.order = lines, ModalProblem(lines), order
        self.most = order or most
        self.price = math.log(2 * lines.outputs.size)

    def score(self, model: ModalModel) -> float:
        """BIC."""
        return model.cost + self.price * len(model.theta)

    def best(self) -> ModalModel:
        """A mode that is still missing passes for strong noise, and its lines then hardly count beside quiet ones.

        So the main modes are first sought under nearly even weights.
        """
        outputs, self.problem = self.lines.outputs.shape[1], ModalProblem(self.lines, even=EVEN)
        model = self.problem.refined((), np.zeros((outputs, self.lines.direct.shape[1])), 5)
        # A model needs a state, and one that earns nothing must not pass for a resonance.
        lag = None if self.order else self.problem.refined((next(self._candidates(model)),), model.direct, 25)
        best = self._grown_from(model, lag, 1, MAIN * self.lines.outputs.size)
        self.problem = ModalProblem(self.lines)
        best = min((self.problem.refined(one.modes, one.direct, 25) for one in (best, lag) if one), key=self.score)
        best = self._unpaired(self._grown_from(best, best, PATIENCE, 1))
        # Noise that peaks at a resonance can pass for a second mode beside it, until the peak is allowed for.
        peaked = ModalProblem(self.lines, tuple(mode.pole for mode in best.modes if mode.swings))
        if peaked.model(best.modes, best.direct).cost < best.cost - self.price * outputs:
            self.problem = peaked
        best = self.problem.refined(best.modes, best.direct, 60)
        return best if self.order else self._pruned(best, len(best.modes))

    def _grown_from(self, model: ModalModel, best: ModalModel | None, patience: int, least: float) -> ModalModel:
        """The best model on the way, as modes are added until so many in a row have not earned the `least`."""
        misses = 0 if model.modes else -1  # the first mode may be that of `best`
        while model.order < self.most and misses < patience:
            is_exact = np.abs(model.errors).max() < 100 * NOISE_FLOOR
            if model.modes and not self.order and (is_exact or 2 * len(model.theta) > self.lines.outputs.size):
                break
            model = self._grown(model)
            if not self.order:
                model = self._pruned(model, len(model.modes) - 1)
            is_better = best is None or self.order or self.score(model) < self.score(best) - least
            best, misses = (model, 0) if is_better else (best, misses + 1)
        assert best is not None
        return best

    def _grown(self, model: ModalModel) -> ModalModel:
        trials = [self.problem.refined((*model.modes, mode), model.direct, 6) for mode in self._candidates(model)]
        leader = min(trials, key=self.score)
        return self.problem.refined(leader.modes, leader.direct, 25)

    def _unpaired(self, model: ModalModel) -> ModalModel:
        """With one real pole in place of a pair that hardly swings, where that serves as well."""
        for index in range(0 if self.order else len(model.modes)):
            if (pair := model.modes[index]).swings and pair.angle < HARDLY_SWINGS * pair.decay:
                others = self.problem.model(model.modes[:index] + model.modes[index + 1 :], model.direct)
                modes = (*others.modes[:index], self._mode(others, complex(-pair.decay)), *others.modes[index:])
                model = min(model, self.problem.refined(modes, model.direct, 25), key=self.score)
        return model

    def _pruned(self, model: ModalModel, count: int) -> ModalModel:
        """Without those of the first `count` modes that the others have made needless, as Wald's test suggests."""
        while count and len(model.modes) > 1:
            root = self.problem.linearise(model).inverse_root
            ends, margins = np.cumsum([0, *(len(mode.numbers) for mode in model.modes)]), []
            for mode, first, last in zip(model.modes[:count], ends, ends[1:], strict=False):
                strengths = first + 1 + np.arange(len(mode.b))
                if mode.swings:
                    strengths = np.append(strengths, strengths + (last - first) // 2)
                evidence = np.linalg.lstsq(root[:, strengths].T, model.theta[strengths])[0]
                margins.append(evidence @ evidence - self.price * (last - first))
            weakest = int(np.argmin(margins))
            if margins[weakest] > 0:
                break
            smaller = self.problem.refined(model.modes[:weakest] + model.modes[weakest + 1 :], model.direct, 25)
            if self.score(smaller) > self.score(model):
                break
            model, count = smaller, count - 1
        return model

    def _candidates(self, model: ModalModel) -> Iterator[Mode]:
        """The real pole and the few distinct pairs on a grid that take most from the errors."""
        low, high = max(self.lines.angles[0] / 2, self.problem.slowest), min(1.5 * self.lines.angles[-1], 3.1)
        decays = np.geomspace(low / 2, min(4 * high, FASTEST_DECAY), 16)
        yield self._mode(model, complex(-decays[self._gains(model, -decays + 0j).argmax()]))
        if model.order + 2 > self.most:
            return
        rates = np.concatenate(
            [np.geomspace(low, high, count) * complex(-damping, 1) for damping, count in SCANNED_ANGLES.items()]
        )
        rates = rates[-rates.real > self.problem.slowest]
        gains = self._gains(model, rates)
        for _ in range(STARTS):
            best = rates[gains.argmax()]
            yield self._mode(model, best)
            gains[np.abs(rates - best) < np.maximum(-2 * best.real, 0.05 * best.imag)] = -1

    def _gains(self, model: ModalModel, rates: Array) -> Array:
        """About how much a pole at each rate would lower the cost, by its response to each input on its own."""
        lines, some = self.lines, slice(None, None, 1 + len(self.lines) // SCANNED_LINES)
        shapes = 1 / (lines.z[some] - np.exp(rates)[:, None])
        inputs, precision = lines.drive[some, None, : lines.inputs], model.weights[some, :, None] ** 2
        overlaps = shapes.conj() @ (precision * inputs.conj() * model.errors[some, :, None]).reshape(
            shapes.shape[1], -1
        )
        sizes = np.abs(shapes) ** 2 @ (precision * np.abs(inputs) ** 2).reshape(shapes.shape[1], -1)
        return np.asarray((np.abs(overlaps) ** 2 / (sizes + 1e-300)).sum(axis=1))

    def _mode(self, model: ModalModel, rate: complex) -> Mode:
        """The mode with this pole that best explains the errors: the leading part of the least-squares residues."""
        lines, pole, swings = self.lines, np.exp(rate), bool(rate.imag)
        first, second = (lines.drive / (lines.z - one)[:, None] for one in (pole, pole.conjugate()))
        columns = np.hstack([first + second, 1j * (first - second)]) if swings else first
        residues = []
        for errors, weights in zip(model.errors.T, model.weights.T, strict=True):
            table = np.column_stack([columns, errors]) * weights[:, None]
            table = np.vstack([table.real, table.imag])
            found = np.linalg.lstsq(table[:, :-1], table[:, -1])[0].reshape(1 + swings, -1)
            residues.append(found[0] + 1j * swings * found[-1])
        units = np.median(model.weights, axis=0)
        shape = np.linalg.svd(units[:, None] * np.array(residues)[:, : lines.inputs])[0][:, 0]
        pivot = int(np.abs(shape).argmax())
        shape = shape / shape[pivot]
        b = (shape.conj() * units) @ np.array(residues) / np.vdot(shape, shape) / units[pivot]
        return Mode(-rate.real, rate.imag, b, shape * units[pivot] / units, pivot, swings)
