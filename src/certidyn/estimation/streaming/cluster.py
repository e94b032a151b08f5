"""Run independent tasks here or on a Dask cluster, with the same outcomes in the same order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias, TypeVar

from certidyn.data.errors import InputError, import_extra

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")
Cluster: TypeAlias = Any  # a dask.distributed.Client, or the address of its scheduler

CONNECT_SECONDS = 10
QUEUED_PER_THREAD = 4


@contextmanager
def connected(client: Cluster | None) -> Iterator[Any]:
    """The client to use, or None to work here. One that is made from an address is closed afterwards."""
    if client is None:
        yield None
        return
    distributed = import_extra("distributed", "dask")
    if isinstance(client, distributed.Client):
        yield client
        return
    if not isinstance(client, str) or not client.strip():
        raise InputError(
            f"client is {client!r}; it must be a dask.distributed.Client, or the address of a scheduler such as "
            "'tcp://127.0.0.1:8786'."
        )
    try:
        own = distributed.Client(client, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {client!r} ({error}). Check the address, or leave it out to work here."
        ) from None
    with own:
        yield own


def in_order(task: Callable[[Item], Outcome], items: Iterable[Item], client: Any) -> Iterator[Outcome]:
    """The outcome of `task` for each item, from a `connected` client. Only a few outcomes wait at a time.

    The scheduler repeats the tasks of a worker that is lost, so a task must leave its item unchanged.
    """
    if client is None:
        yield from map(task, items)
        return
    waiting: deque[Any] = deque()
    most = QUEUED_PER_THREAD * max(sum(client.nthreads().values()), 4)
    try:
        for item in items:
            waiting.append(client.submit(task, item, pure=False))
            if len(waiting) > most:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        if waiting:
            client.cancel(list(waiting))
