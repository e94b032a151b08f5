"""Share work among threads, and the processors between those and BLAS."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any, TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


class _Blas:
    """The threads of BLAS, whose number is one setting for the whole process."""

    def __init__(self) -> None:
        self._lock, self._users, self._limit, self._threads = threading.Lock(), 0, ExitStack(), 1

    @cached_property
    def _libraries(self) -> Any:
        import scipy.linalg  # noqa: F401  # it has a BLAS of its own, which must be loaded to be found
        from threadpoolctl import ThreadpoolController

        return ThreadpoolController().select(user_api="blas")

    @contextmanager
    def shared(self, callers: int) -> Iterator[int]:
        """Divide the threads among so many callers, until the last user leaves. It gives their undivided number."""
        if callers < 2:
            yield 1
            return
        with self._lock:
            if not self._users:
                self._threads = min((library["num_threads"] for library in self._libraries.info()), default=callers)
                self._limit.enter_context(self._libraries.limit(limits=max(self._threads // callers, 1)))
            self._users += 1
        try:
            yield self._threads
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._limit.close()


shared_blas = _Blas().shared


def in_threads(work: Callable[[Item], Outcome], items: Sequence[Item]) -> list[Outcome]:
    """The outcome for each item. No more threads run than BLAS may use, so settings such as OMP_NUM_THREADS hold."""
    if len(items) < 2:
        return list(map(work, items))
    from concurrent.futures import ThreadPoolExecutor

    with shared_blas(len(items)) as threads, ThreadPoolExecutor(min(threads, len(items))) as pool:
        return list(pool.map(work, items))
