"""The uncertainty of a transfer-function fit: for each output, draws from every form that its data leaves."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from certidyn.data.arrays import Array, Frozen
from certidyn.families.transfer_function.form import OutputForm, PathForm, is_stable
from certidyn.families.transfer_function.systems import system_of
from certidyn.guarantees.uncertainty import Form, Uncertainty
from certidyn.systems.disturbance import DisturbanceForm
from certidyn.systems.sampled import Path, SampledSystem

MOST_FORMS = 12
LEAST_KEPT = 0.96  # of its distance from the estimate, by a stored draw that is handed out


@dataclass(frozen=True, eq=False)
class FormDraws(Frozen):
    """One form of one output, with its probability, its estimate `centre` and its share of the `draws`.

    A row of `paths` holds a `PathForm`. The rows of `root`, summed with standard Gaussian weights, give the error near
    the estimate. Where the likelihood `is_gaussian`, they give it everywhere.
    """

    paths: Array
    noise: tuple[int, ...]
    weight: float
    centre: Array
    root: Array
    draws: Array
    is_gaussian: bool

    @cached_property
    def form(self) -> OutputForm:
        paths = (PathForm(row[0], row[1], row[2], bool(row[3]), bool(row[4])) for row in self.paths.tolist())
        return OutputForm(tuple(paths), DisturbanceForm(*self.noise))

    def moved(self, step: Array) -> Array:
        """The estimate after a step, which is shortened as far as the form needs."""
        for share in (1, 0.5, 0.25, 0.1):
            values = self.centre + share * step
            for span in self.form.spans[:-1]:
                values[span.stop - 1] = max(values[span.stop - 1], 0)
            paths = zip(self.form.paths, self.form.spans, strict=False)
            if all(path.unstable != is_stable(values[span].tolist()[:-1]) for path, span in paths):
                return values
        return self.centre

    def fresh(self, stored: int, rng: np.random.Generator) -> Array:
        """A new draw, which is near a `stored` one unless the likelihood is Gaussian."""
        if self.is_gaussian:
            return self.moved(rng.standard_normal(len(self.root)) @ self.root)
        return self.moved(rng.uniform(LEAST_KEPT, 1) * (self.draws[stored] - self.centre))


@dataclass(frozen=True, eq=False)
class RivalTransferFunctions(Uncertainty[SampledSystem]):
    """The forms of each output, likeliest first. The outputs are independent, and all have as many draws."""

    outputs: tuple[tuple[FormDraws, ...], ...]
    levels: Array
    noise_cov: Array
    dt: float
    warmup: int
    rows: int
    confidence: float

    def system(self, outputs: list[tuple[OutputForm, Array]]) -> SampledSystem:
        return system_of(outputs, self.levels, self.noise_cov, self.dt, self.warmup)

    def forms(self) -> list[Form[SampledSystem]]:
        """The likeliest combinations of the outputs' forms."""
        combinations: list[tuple[float, tuple[FormDraws, ...]]] = [(1.0, ())]
        for forms in self.outputs:
            pairs = itertools.product(combinations, forms)
            combinations = [(weight * one.weight, (*chosen, one)) for (weight, chosen), one in pairs]
            combinations = sorted(combinations, key=lambda pair: -pair[0])[:MOST_FORMS]
        total = sum(weight for weight, _ in combinations)
        return [
            Form(weight / total, sum(len(one.root) for one in chosen), partial(self._at, chosen), self.rows)
            for weight, chosen in combinations
        ]

    def form_of(self, system: SampledSystem) -> Form[SampledSystem] | None:
        def numbers(paths: Iterable[Path]) -> list[float]:
            return [value for path in paths for value in (*path.A.flat, *path.C, path.delay)]

        chosen = []
        for output, forms in enumerate(self.outputs):
            wanted = numbers(path for path in getattr(system, "paths", ()) if path.output == output)
            for one in forms:
                own = numbers(self.system([(one.form, one.centre)]).paths)
                if len(own) == len(wanted) and np.allclose(own, wanted, 1e-6, 0):
                    chosen.append(one)
                    break
            else:
                return None
        return Form(1.0, sum(len(one.root) for one in chosen), partial(self._at, tuple(chosen)), self.rows)

    def after(self, growth: float) -> Self:
        """Each form's own spread shrinks, and so does the distance of its draws from its estimate."""
        share = 1 / math.sqrt(growth)
        outputs = tuple(
            tuple(
                replace(
                    one,
                    root=share * one.root,
                    draws=np.reshape([one.moved(share * (row - one.centre)) for row in one.draws], one.draws.shape),
                )
                for one in forms
            )
            for forms in self.outputs
        )
        return replace(self, outputs=outputs, rows=round(growth * self.rows))

    @property
    def freedom(self) -> int:
        return self.rows

    def sample(self, count: int, rng: np.random.Generator) -> list[SampledSystem]:
        columns = []
        for stored in self._stored:
            order = np.concatenate([rng.permutation(len(stored)) for _ in range(-(-count // len(stored)))])
            columns.append([(one.form, one.fresh(row, rng)) for one, row in (stored[index] for index in order[:count])])
        return [self.system(list(outputs)) for outputs in zip(*columns, strict=True)]

    @cached_property
    def ensembles(self) -> list[list[SampledSystem]]:
        rng = np.random.default_rng(0)
        columns = [
            [(one.form, one.draws[row]) for one, row in (stored[index] for index in rng.permutation(len(stored)))]
            for stored in self._stored
        ]
        return [[self.system(list(outputs)) for outputs in zip(*columns, strict=True)]]

    @cached_property
    def _stored(self) -> list[list[tuple[FormDraws, int]]]:
        return [[(one, row) for one in forms for row in range(len(one.draws))] for forms in self.outputs]

    def _at(self, chosen: tuple[FormDraws, ...], point: Array) -> SampledSystem:
        parts = np.split(point, np.cumsum([len(one.root) for one in chosen])[:-1])
        return self.system([(one.form, one.moved(part @ one.root)) for one, part in zip(chosen, parts, strict=True)])
