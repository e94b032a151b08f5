"""Repeat a random trial many times, in parallel and reproducibly."""

import copy
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import numpy as np

from certidyn.data.arrays import Seed, as_count
from certidyn.data.errors import InputError
from certidyn.estimation.streaming.cluster import Cluster, connected, in_order

MOST_TASKS = 256  # on a cluster; more calls than this share tasks
Outcome = TypeVar("Outcome")


def monte_carlo(
    trial: Callable[[np.random.Generator], Outcome],
    runs: int,
    *,
    rng: Seed = None,
    workers: int | None = None,
    client: Cluster | None = None,
) -> list[Outcome]:
    """The outcomes of `runs` calls of `trial`, each with a random generator of its own.

    For the same `rng` seed, each call gets the same generator whatever the number of `workers`, which are processes;
    by default there is one per core. With `client`, a Dask client or the address of a scheduler, the calls run on
    its workers instead.
    """
    generators = np.random.default_rng(rng).spawn(as_count(runs, "runs", 1))
    if client is not None:
        if workers is not None:
            raise InputError("Give either workers (processes here) or client (a Dask cluster), and not both.")
        size = -(-len(generators) // MOST_TASKS)
        batches = (generators[first : first + size] for first in range(0, len(generators), size))
        with connected(client) as cluster:
            return [outcome for done in in_order(partial(_repeat, trial), batches, cluster) for outcome in done]
    if workers == 1:
        return [trial(generator) for generator in generators]
    from joblib import Parallel, delayed

    jobs = -1 if workers is None else as_count(workers, "workers", 1)
    return list(Parallel(jobs)(delayed(trial)(generator) for generator in generators))


def _repeat(trial: Callable[[np.random.Generator], Outcome], generators: list[np.random.Generator]) -> list[Outcome]:
    """Draws from copies, so that a task that is run again gives the same outcomes."""
    return [trial(generator) for generator in copy.deepcopy(generators)]
