"""The structure for a model that is linear in features of the log."""

import functools
import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from certidyn.data.arrays import Array, as_count, as_flag, as_floats, as_vector, assign, has_missing
from certidyn.data.errors import InputError, unknown_name
from certidyn.data.functions import UserFunction
from certidyn.data.trajectory import LARGEST_VALUE, Channels, Trajectory, as_runs, is_bounded
from certidyn.estimation.structure import Regression
from certidyn.families.features.lifting import Lifting, recent_samples, written_features
from certidyn.families.features.system import FeatureSystem
from certidyn.families.features.terms import Catalogue, FeatureSettings
from certidyn.regression.layout import Layout, Rows, Term
from certidyn.systems.structure import check_size

Function = Callable[[Array], Any]
INPUTS = ("linear", "bilinear")
SAMPLED_ROWS = 5000


@dataclass(frozen=True, eq=False, init=False)
class Features(FeatureSettings, Regression):
    """y[t+1] = A psi[t] + B u[t] + offset + w[t], for states or outputs y, where psi is y with features of it.

    psi holds y[t], the `delays` samples of y and u before it, and these features of the channels named in `of` (the
    measured ones by default) and of their first `lifted_delays` delays:

    - all products of up to `degree` of them, each taken from its level in the dictionary `about`;
    - the sine and cosine of each, at `harmonics` multiples of the frequency that has this `period`;
    - a Gaussian bump of standard deviation `width` at each row of `centres`; given a number, `fit` places them;
    - your `functions`, each of which takes a (rows, channels) array and returns a value, or a row, for each row.

    `inputs="bilinear"` adds u_k[t] A_k psi[t] for each input. With a `schedule`, every coefficient is a polynomial of
    `schedule_degree` in that channel. `placed` records that the centres were taken from the data.
    """

    def __init__(
        self,
        degree: int = 1,
        *,
        harmonics: int = 0,
        period: ArrayLike = 2 * math.pi,
        centres: ArrayLike | None = None,
        width: ArrayLike | None = None,
        functions: Function | Iterable[Function] | Mapping[str, Function] = (),
        of: str | Iterable[str] | None = None,
        about: Mapping[str, float] | None = None,
        delays: int = 0,
        lifted_delays: int = 0,
        inputs: str = "linear",
        schedule: str | None = None,
        schedule_degree: int = 1,
        offset: bool = True,
        placed: bool = False,
    ) -> None:
        if inputs not in INPUTS:
            raise unknown_name("way for inputs to enter", str(inputs), INPUTS)
        if not isinstance(about, Mapping | None):
            raise InputError(f"about is {about!r}; it must give a level for each channel by name, as in {{'T': 20}}.")
        if centres is not None:
            centres = as_floats(centres, "centres") if np.iterable(centres) else as_count(centres, "centres", 2)
        lifted_delays = as_count(lifted_delays, "lifted_delays")
        assign(
            self,
            degree=as_count(degree, "degree", 1),
            harmonics=as_count(harmonics, "harmonics"),
            period=_positive(period, "period"),
            centres=centres,
            width=None if width is None else _positive(width, "width"),
            functions=_named(functions),
            of=None if of is None else tuple(dict.fromkeys(map(str, [of] if isinstance(of, str) else of))),
            about={name: as_vector(level, f"about[{name!r}]", 1).item() for name, level in (about or {}).items()},
            delays=max(as_count(delays, "delays"), lifted_delays),
            lifted_delays=lifted_delays,
            inputs=inputs,
            schedule=schedule,
            schedule_degree=as_count(schedule_degree, "schedule_degree", 1),
            offset=as_flag(offset, "offset"),
            placed=as_flag(placed, "placed"),
        )

    def describe(self) -> str:
        centres = len(self.centres) if isinstance(self.centres, np.ndarray) else self.centres
        settings = {"degree": self.degree, "harmonics": self.harmonics, "centres": centres, "delays": self.delays}
        shown = [f"{name} {value}" for name, value in settings.items() if value]
        shown += [function.name for function in self.functions] + ["bilinear"] * (self.inputs == "bilinear")
        return f"feature model ({', '.join(shown + [f'scheduled on {self.schedule}'] * bool(self.schedule))})"

    @property
    def objection(self) -> str:
        return "The centres were placed on this same data, which no theorem covers. Give their positions." * self.placed

    def bind(self, runs: Sequence[Trajectory]) -> Self:
        if not self.functions and not isinstance(self.centres, int):
            return self
        columns = Catalogue(self, runs[0].names, runs[0].input_names).arguments
        parts = [part for run in runs for part in run.segments()] or runs
        stride = max(sum(map(len, parts)) // SAMPLED_ROWS, 1)
        sample = np.vstack([recent_samples(run.measured, run.drive, self.delays)[::stride, columns] for run in parts])
        sample = sample[np.isfinite(sample).all(axis=1)]
        for function in self.functions:
            _check_row_by_row(function, sample)
        return (
            replace(self, centres=_clusters(sample, self.centres), placed=True)
            if isinstance(self.centres, int)
            else self
        )

    def layout(self, channels: Channels) -> Layout:
        terms = _built(self, channels.measured, channels.inputs)[1]
        known = np.full((len(channels.measured), len(terms)), np.nan)
        return Layout(terms, channels.measured, known, self.delays + 1, target_time="[t+1]")

    def rows(self, layout: Layout, measured: Array, inputs: Array, modes: Array | None) -> Rows:
        names = tuple(layout.terms[lags[0]].label.removesuffix("[t]") for lags in layout.by_channel("input"))
        variables = recent_samples(measured[:-1], inputs[: len(measured) - 1], self.delays)
        terms = _built(self, layout.targets, names)[0].evaluate(variables)
        if (
            not is_bounded(terms)
            and (wild := ~(np.abs(terms) <= LARGEST_VALUE) & ~has_missing(variables)[:, None]).any()
        ):
            row, term = np.argwhere(wild)[0]
            raise InputError(
                f"The feature {layout.labels[term]} is {terms[row, term]:g} where the measurements are "
                f"{variables[row, : len(layout.targets)].tolist()}. Rescale the channels, change the feature, or mark "
                "such readings with NaN."
            )
        return Rows(np.hstack([terms, measured[layout.history :]]))

    def system(self, layout: Layout, coefficients: Array, noise_cov: Array, channels: Channels) -> FeatureSystem:
        lifting = _built(self, channels.measured, channels.inputs)[0]
        return FeatureSystem(coefficients.copy(), layout.labels, lifting, noise_cov.copy(), channels.dt)

    def lift(self, run: Trajectory) -> Trajectory:
        """The run with psi as its state, from the first row that has all its delays.

        Fitting `Linear` or `Bilinear` to it gives the Koopman operator on these features (extended DMD).
        """
        (run,) = as_runs([run])
        if set(self.of or ()) & set(run.input_names):
            raise InputError("A lifted state cannot depend on the present input. Leave the inputs out of `of`.")
        if len(run) <= self.delays:
            raise InputError(f"A run of {len(run)} rows has none with {self.delays} before it. Use fewer delays.")
        lifting, terms = _built(self, run.names, run.input_names)
        kept = [index for index, term in enumerate(terms) if term.part == "A"]
        states = lifting.evaluate(recent_samples(run.measured, run.drive, self.delays))[:, kept]
        names = tuple(terms[index].label.replace("[t]", "").replace("[t-", "[-") for index in kept)
        return replace(run[self.delays :], states=states, outputs=None, names=names)


@functools.lru_cache(maxsize=16)
def _built(features: Features, measured: tuple[str, ...], inputs: tuple[str, ...]) -> tuple[Lifting, tuple[Term, ...]]:
    return Catalogue(features, measured, inputs).build()


def _positive(value: ArrayLike, name: str) -> Array:
    values = as_floats(value, name).ravel()
    if not (np.isfinite(values) & (values > 0)).all():
        raise InputError(f"{name} must hold finite numbers above 0; got {values.tolist()}.")
    return values


def _named(functions: Function | Iterable[Function] | Mapping[str, Function]) -> tuple[UserFunction, ...]:
    if isinstance(functions, Mapping):
        return tuple(
            UserFunction(str(name), UserFunction.of(one, str(name)).function) for name, one in functions.items()
        )
    listed = functions if isinstance(functions, Iterable) else [functions]
    named = tuple(UserFunction.of(function, f"f{index}") for index, function in enumerate(listed))
    if len({function.name for function in named}) < len(named):
        raise InputError("Two of the functions have the same name. Give them as a dictionary, with a name for each.")
    return named


def _check_row_by_row(function: UserFunction, sample: Array) -> None:
    """A function that looks across rows would see the future, and no bound would hold."""
    if len(sample) < 2:
        return
    together, rows = written_features(function, sample), [0, len(sample) // 2, len(sample) - 1]
    alone = np.vstack([written_features(function, sample[[row]]) for row in rows])
    scale = np.fmax.reduce(np.abs(together), axis=None)
    if (
        alone.shape[1] != together.shape[1]
        or (np.abs(np.nan_to_num(alone) - np.nan_to_num(together[rows])) > 1e-6 * scale).any()
    ):
        raise InputError(
            f"The function {function.name!r} gives a row other values when it is shown other rows too. It must treat "
            "each row on its own: fix any mean or scale in advance, and use lifted_delays for earlier samples."
        )


def _clusters(sample: Array, count: int) -> Array:
    """Centres placed by k-means on standardised channels, with a fixed seed."""
    from scipy.cluster.vq import kmeans2

    check_size(count, 1)
    if (distinct := len(np.unique(sample, axis=0))) < count:
        raise InputError(
            f"Placing {count} centres needs at least as many distinct rows, and there are {distinct}. Use fewer "
            "centres, or give their positions."
        )
    mean, scale = sample.mean(axis=0), np.where(sample.std(axis=0) > 0, sample.std(axis=0), 1)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # a cluster that empties keeps its centre
        centres = kmeans2((sample - mean) / scale, count, minit="++", seed=np.random.default_rng(0))[0]
    return np.asarray(mean + scale * centres)
