"""Share work among threads, and the processors between those and BLAS."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any, TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


class _Blas:
    """The threads of BLAS. Their number holds for the whole process, so only one thread at a time changes it."""

    def __init__(self) -> None:
        self._owner, self._limits = threading.RLock(), list[int]()
        self._usual: int | None = None

    @cached_property
    def _libraries(self) -> Any:
        import scipy.linalg  # noqa: F401  # it has a BLAS of its own, which must be loaded to be found
        from threadpoolctl import ThreadpoolController

        return ThreadpoolController().select(user_api="blas")

    @contextmanager
    def shared(self, callers: int) -> Iterator[int | None]:
        """Divide the threads among so many callers. It gives their undivided number, where that is known."""
        if callers < 2 or not self._owner.acquire(blocking=False):
            yield self._usual
            return
        with ExitStack() as stack:
            stack.callback(self._owner.release)
            if not self._limits:  # another package may bring a BLAS that has only one thread
                self._usual = max((one.num_threads or 1 for one in self._libraries.lib_controllers), default=None)
            before = self._limits[-1] if self._limits else self._usual or 1
            self._limits.append(min(before, max((self._usual or 1) // callers, 1)))
            stack.callback(self._limits.pop)
            if self._limits[-1] < before:
                stack.enter_context(self._libraries.limit(limits=self._limits[-1]))
            yield self._usual


shared_blas = _Blas().shared


def in_threads(work: Callable[[Item], Outcome], items: Sequence[Item]) -> list[Outcome]:
    """The outcome for each item. No more threads run than BLAS may use, so settings such as OMP_NUM_THREADS hold."""
    if len(items) < 2:
        return list(map(work, items))
    from concurrent.futures import ThreadPoolExecutor

    with shared_blas(len(items)) as threads, ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, items))
