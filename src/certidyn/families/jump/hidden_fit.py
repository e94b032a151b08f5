"""Fit a jump model whose modes are not in the log."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.data.trajectory import Channels, Trajectory
from certidyn.estimation.options import Options
from certidyn.estimation.regress import require_rows
from certidyn.estimation.results.assessment import Source
from certidyn.estimation.results.result import Result
from certidyn.estimation.results.sections import Section, Table
from certidyn.families.jump.hidden_bounds import certify_hidden
from certidyn.families.jump.hidden_search import Candidate, MixtureProblem
from certidyn.families.jump.hidden_system import HiddenJumpSystem
from certidyn.families.jump.mixture import Mixture
from certidyn.families.jump.result import JumpResult
from certidyn.families.jump.structure import HiddenJump
from certidyn.families.linear.structure import Linear
from certidyn.guarantees.approximate import Spread

MOST_PARAMETERS = 3000
TRANSITION_REACH = 3  # about how many standard errors the joint bounds on the transitions reach


@dataclass(frozen=True, eq=False, repr=False)
class HiddenResult(JumpResult):
    """A fit of `Jump(hidden=...)`. The modes are numbered from the most frequent.

    `log_likelihood` is that of the states, given the inputs, the first state of each run and a stationary first mode.
    `criteria` pairs each number of modes that was tried with its BIC, where lower is better.
    """

    system: HiddenJumpSystem
    _: KW_ONLY
    log_likelihood: float
    criteria: tuple[tuple[int, float], ...]

    @property
    def bic(self) -> float:
        return dict(self.criteria)[len(self.system.modes)]

    def mode_probabilities(self, run: Trajectory | None = None, *, smoothed: bool = True) -> Array:
        """The chance of each mode in each step of a run, (rows - 1, modes); by default, of the run that was fitted."""
        return self.system.mode_probabilities(self._run(run), smoothed=smoothed)

    def most_likely_modes(self, run: Trajectory | None = None) -> Array:
        """The likeliest path of modes through a run, (rows - 1,); by default, through the run that was fitted."""
        return self.system.most_likely_modes(self._run(run))

    def family_sections(self) -> list[Section]:
        table = Table([[str(count), f"{value:.1f}"] for count, value in self.criteria], ["modes", "BIC"])
        return [
            *super().family_sections(),
            Section("likelihood", "Log-likelihood", [table], f"{self.log_likelihood:.3f}"),
        ]

    def _visits(self, spreads: tuple[Spread, ...]) -> Array:
        """Hidden steps tell less than they number, so this is read off the width of the bounds."""
        if not spreads:  # as for `system_with`, which draws nothing
            return np.empty(0)
        chance, width = self.transition.value, self.transition.high - self.transition.low
        counts = chance * (1 - chance) * (2 * TRANSITION_REACH / np.maximum(width, 1e-9)) ** 2
        likeliest = np.take_along_axis(counts, chance.argmax(axis=1)[:, None], 1)[:, 0]
        return np.where(likeliest > 0, np.minimum(likeliest, super()._visits(spreads)), super()._visits(spreads))

    def _run(self, run: Trajectory | None) -> Trajectory:
        if run is not None:
            return self.compatible(run)
        if not isinstance(self.source, Source):
            raise InputError("A loaded result holds none of the log's rows. Pass the run whose modes you want.")
        return self.compatible(list(self.source.runs))


def fit_hidden(structure: HiddenJump, runs: Sequence[Trajectory], options: Options) -> Result:
    """Maximum likelihood for each number of modes, and the bounds of the one with the lowest BIC."""
    if options.noise.has_measurement_noise:
        raise InputError("sensor_noise and input_noise do not cover hidden modes. Leave them out.")
    channels, counts = runs[0].channels, np.atleast_1d(structure.hidden).tolist()
    stretches, problem = _prepared(structure, runs, counts[0])
    rows = len(problem.starts)
    tried = [count for count in counts if count == counts[0] or rows >= _rows_needed(structure, channels, count)]
    found: dict[int, Candidate] = {}
    criteria: dict[int, float] = {}
    for count in sorted({1, *tried}):
        penalty = _parameters(structure, channels, count) * math.log(rows)
        least = min((criteria[other] for other in found if other in tried and found[other].is_sound), default=math.inf)
        found[count] = problem.search(count, structure.restarts, structure.rng, (penalty - least) / 2)
        criteria[count] = penalty - 2 * found[count].log_likelihood
    count = min(tried, key=lambda count: (not found[count].is_sound, criteria[count]))
    best, chosen, notes = found[count], replace(structure, hidden=count), []
    if len(counts) > 1:
        capped = " The search was capped by the number of rows." if tried != counts else ""
        notes.append(f"The number of modes was chosen by BIC from {', '.join(map(str, tried))}.{capped}")
    if not best.has_converged:
        notes.append("The likelihood was still rising when the search stopped, as it does with too many modes.")
    return HiddenResult(
        chosen,
        _system(chosen, problem.original(best.mixture), channels),
        certify_hidden(problem, best.mixture, chosen, stretches, options, criteria[count] <= criteria[1]),
        channels,
        rows,
        Source(tuple(runs), partial(_refit, chosen, count)),
        tuple(notes),
        log_likelihood=best.log_likelihood,
        criteria=tuple(criteria.items()),
    )


def _refit(structure: HiddenJump, count: int, runs: Sequence[Trajectory]) -> HiddenJumpSystem:
    problem = _prepared(structure, runs, count)[1]
    best = problem.search(count, structure.restarts, structure.rng)
    return _system(structure, problem.original(best.mixture), runs[0].channels)


def _prepared(
    structure: HiddenJump, runs: Sequence[Trajectory], fewest: int
) -> tuple[list[Trajectory], MixtureProblem]:
    """The unbroken stretches of some runs, and their rows. They must be enough for the `fewest` modes."""
    channels, stretches = runs[0].channels, [part for run in runs for part in run.segments() if len(part) > 1]
    if (size := _parameters(structure, channels, int(np.max(structure.hidden)))) > MOST_PARAMETERS:
        raise InputError(
            f"This model has {size} parameters; the limit with hidden modes is {MOST_PARAMETERS}. Use fewer modes or "
            "channels."
        )
    require_rows(runs, sum(len(part) - 1 for part in stretches), _rows_needed(structure, channels, fewest))
    return stretches, MixtureProblem.of(Linear(offset=structure.offset), stretches, structure.noise == "shared")


def _terms(structure: HiddenJump, channels: Channels) -> int:
    return len(structure.layout(channels).terms)


def _rows_needed(structure: HiddenJump, channels: Channels, modes: int) -> int:
    return 2 * modes * (_terms(structure, channels) + len(channels.measured))


def _parameters(structure: HiddenJump, channels: Channels, modes: int) -> int:
    size, noises = len(channels.measured), 1 if structure.noise == "shared" else modes
    return modes * (size * _terms(structure, channels) + modes - 1) + noises * size * (size + 1) // 2


def _system(structure: HiddenJump, mixture: Mixture, channels: Channels) -> HiddenJumpSystem:
    noise_cov = mixture.covariances[0] if structure.noise == "shared" else mixture.covariances
    system = structure.system(structure.layout(channels), mixture.coefficients, noise_cov, channels)
    return replace(system, transition=mixture.transition)
