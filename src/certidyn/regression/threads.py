"""Share work among threads, and the processors between those and BLAS."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


class _Blas:
    """The threads of BLAS. Their number is one setting for the whole process, so the tightest claim on it holds."""

    def __init__(self) -> None:
        self._lock, self._divisor = threading.Lock(), 1
        self._claims: list[int] = []
        self._usual: list[int] = []

    @cached_property
    def _libraries(self) -> list[Any]:
        import scipy.linalg  # noqa: F401  # it has a BLAS of its own, which must be loaded to be found
        from threadpoolctl import ThreadpoolController

        return list(ThreadpoolController().select(user_api="blas").lib_controllers)

    @contextmanager
    def shared(self, callers: int) -> Iterator[int | None]:
        """Divide the threads among so many callers. It gives their undivided number, where that is known."""
        if callers < 2:
            yield None
            return
        with self._lock:
            if not self._claims:
                self._usual = [library.get_num_threads() or 1 for library in self._libraries]
            self._claims.append(callers)
            self._apply()
        try:
            yield min(self._usual, default=None)
        finally:
            with self._lock:
                self._claims.remove(callers)
                self._apply()

    def _apply(self) -> None:
        divisor = min(max(self._claims, default=1), max(self._usual, default=1))
        if divisor != self._divisor:
            for library, usual in zip(self._libraries, self._usual, strict=True):
                library.set_num_threads(max(usual // divisor, 1))
            self._divisor = divisor


shared_blas = _Blas().shared


def in_threads(work: Callable[[Item], Outcome], items: Sequence[Item]) -> list[Outcome]:
    """The outcome for each item. No more threads run than BLAS may use, so settings such as OMP_NUM_THREADS hold."""
    if len(items) < 2:
        return list(map(work, items))
    from concurrent.futures import ThreadPoolExecutor

    with shared_blas(len(items)) as threads, ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, items))
