"""Repeat a random trial many times, in parallel and reproducibly."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from certidyn.data.arrays import Seed, as_count

Outcome = TypeVar("Outcome")


def monte_carlo(
    trial: Callable[[np.random.Generator], Outcome],
    runs: int,
    *,
    rng: Seed = None,
    workers: int | None = None,
) -> list[Outcome]:
    """The outcomes of `runs` calls of `trial`, each with a random generator of its own.

    For the same `rng` seed, each call gets the same generator whatever the number of `workers`, which are processes;
    by default there is one per core.
    """
    generators = np.random.default_rng(rng).spawn(as_count(runs, "runs", 1))
    if workers == 1:
        return [trial(generator) for generator in generators]
    from joblib import Parallel, delayed

    jobs = -1 if workers is None else as_count(workers, "workers", 1)
    return list(Parallel(jobs)(delayed(trial)(generator) for generator in generators))
