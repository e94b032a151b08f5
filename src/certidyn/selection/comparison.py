"""Score several models on the same held-out rows."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from certidyn.data.arrays import Array, Frozen
from certidyn.data.errors import InputError
from certidyn.data.gaps import latest, stretches
from certidyn.data.notes import Note
from certidyn.data.trajectory import Trajectory, as_runs, unchecked
from certidyn.estimation.results.assessment import HELD_OUT, HELD_OUT_SHARE, HORIZONS, split
from certidyn.estimation.results.result import Result
from certidyn.estimation.results.scores import Score, relative, score_responses
from certidyn.estimation.results.sections import Bullets, Printed, Section, Table
from certidyn.selection.fit import fit
from certidyn.systems.structure import Structure

Candidate = Structure | Result | None
FILLING_PASSES = 10  # each carries a model's own predictions one row further into a gap


@dataclass(frozen=True, eq=False)
class Entry(Frozen):
    """One model of a comparison, with its `scores` one step ahead, ten steps ahead and in free run."""

    name: str
    result: Result
    scores: tuple[Score, ...]

    @property
    def error(self) -> float:
        """The free-run error as a share of the signals' spread, or the one-step error of a model without inputs."""
        score = self.scores[-1 if self.result.channels.inputs else 0]
        return relative(score.rmse, score.spread)


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Printed):
    """The `entries`, best first, all scored on the same `rows`. `refused` says why any other model was not fitted."""

    entries: tuple[Entry, ...]
    rows: int
    basis: str
    refused: dict[str, str]

    @property
    def best(self) -> Result:
        return self.entries[0].result

    def __repr__(self) -> str:
        return str(self)

    def sections(self) -> list[Section]:
        header = ["", *(score.label for score in self.entries[0].scores), "grade", "model"]
        rows = []
        for entry in self.entries:
            fits = ["diverges" if score.diverged else f"{score.fit:.1f}" for score in entry.scores]
            rate = f", at 1/{entry.result.decimation} of the log's rate" if entry.result.decimation > 1 else ""
            rows.append([entry.name, *fits, entry.result.certificate.grade, entry.result.structure.describe() + rate])
        title = f"Fit in % on {self.rows} rows {self.basis}, best first. 100 is perfect, 0 is no better than the mean."
        refusals = [Note("refused", f"{name} was not fitted: {reason}") for name, reason in self.refused.items()]
        return [Section("comparison", "", [Table(rows, header, most=None), Bullets(refusals)], title)]


def compare(
    data: Trajectory | Iterable[Trajectory],
    models: Iterable[Candidate] | Mapping[str, Candidate],
    *,
    validation: Trajectory | Iterable[Trajectory] | None = None,
) -> Comparison:
    """Fit each structure to the same rows, and score every model on the same other rows.

    `models` holds structures, None for the default model, or results that are already fitted; a mapping names them.
    Structures are fitted to `data` and scored on `validation`, or else fitted to the first three quarters of `data`
    and scored on the rest. If every model is a result, all of `data` is scored: give rows that none of them has seen.
    """
    runs, named = as_runs(data), _named(models)
    fitted = [isinstance(model, Result) for model in named.values()]
    if validation is not None:
        training, scored, basis = runs, as_runs(validation), "of the validation data"
    elif all(fitted):
        training, scored, basis = [], runs, "of the data given"
    elif any(fitted):
        raise InputError("A fitted model may have seen the rows that would be held out. Give separate validation data.")
    else:
        (training, scored), basis = split(runs, 1 - HELD_OUT_SHARE), "held out from the end of the data"
    results, refused = {}, {}
    for name, model in named.items():
        try:
            results[name] = model if isinstance(model, Result) else fit(training, model)
        except InputError as error:
            refused[name] = str(error)
    if not results:
        raise InputError(" ".join(f"{name} cannot be fitted: {reason}" for name, reason in refused.items()))
    warmup = max(result.warmup for result in results.values())
    # With a direct term, the last output cannot be predicted if its input was not logged, so no model is scored on it.
    parts = [part[:-1] if np.isnan(part.drive[-1]).any() else part for run in scored for part in stretches(run)]
    parts = [part[np.isnan(latest(part.measured)).any(axis=1).argmin() :] for part in parts]  # from the first readings
    parts = [part for part in parts if _read_rows(part, warmup) > 1]
    if not parts:
        raise InputError(
            f"Too little data to score: these models need a run of at least {warmup + 2} rows, and the longest that "
            f"was set aside has {max(map(len, scored))}. Record more rows."
        )
    entries = [
        Entry(name, result, tuple(_score(result, parts, warmup, horizon) for horizon in HORIZONS))
        for name, result in results.items()
    ]
    rows = sum(_read_rows(part, warmup) for part in parts)
    return Comparison(tuple(sorted(entries, key=lambda entry: entry.error)), rows, basis, refused)


def _named(models: Iterable[Candidate] | Mapping[str, Candidate]) -> dict[str, Candidate]:
    listed = list(models.values() if isinstance(models, Mapping) else models) if isinstance(models, Iterable) else []
    if not listed or not all(model is None or isinstance(model, Structure | Result) for model in listed):
        raise InputError(f"Got {models!r} as the models; give a list of structures or results, such as [ARX(), None].")
    names = models if isinstance(models, Mapping) else range(1, len(listed) + 1)
    return dict(zip(map(str, names), listed, strict=True))


def _read_rows(part: Trajectory, first: int) -> int:
    """How many rows from the `first` on have a reading."""
    return int(np.count_nonzero(~np.isnan(part.measured[first:]).all(axis=1)))


def _completed(result: Result, part: Trajectory) -> Trajectory:
    """A stretch in which the model's own predictions stand in for the missing readings. None looks ahead."""
    is_missing, role = np.isnan(part.measured), "outputs" if part.states is None else "states"
    values = latest(latest(part.measured)[::-1])[::-1]
    for _ in range(FILLING_PASSES):
        values = np.where(is_missing, result.predict(unchecked(part, **{role: values})), values)
    return unchecked(part, **{role: values})


def _score(result: Result, parts: Sequence[Trajectory], warmup: int, horizon: int) -> Score:
    """Every model starts from the measurements just before row `warmup`, and is scored at the log's own rate."""

    def respond(part: Trajectory) -> Array:
        part = result.compatible(part)
        if part.missing_rows and not (result.system.skips_readings and result.is_at_model_rate(part)):
            part = _completed(result, part)
        return result.predict(part, -(-horizon // result.decimation)) if horizon else result.respond(part)

    score = score_responses(respond, parts, HELD_OUT, horizon, warmup=result.warmup, start=warmup)
    assert score is not None
    return score
