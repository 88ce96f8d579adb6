"""One thread pool for the process, safe across `fork` and concurrent callers."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

T = TypeVar("T")


def threads() -> int:
    """`COGNIZANCE_THREADS`, else `OMP_NUM_THREADS`, else the cores that this process may use."""
    for variable in ("COGNIZANCE_THREADS", "OMP_NUM_THREADS"):
        setting = os.environ.get(variable, "")
        if setting.isdecimal() and int(setting):
            return int(setting)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


class _PoolState:
    def __init__(self) -> None:
        self.executor = ThreadPoolExecutor(256, "cognizance")  # threads start on demand
        self.inside = threading.local()
        self.lock = threading.Lock()
        self.holders = 0
        self.limit = ExitStack()


_state = _PoolState()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _PoolState.__init__(_state))


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Hold BLAS to one thread. Its setting is global, so the last caller out restores it."""
    with _state.lock:
        if not _state.holders:
            _state.limit.enter_context(_blas().limit(limits=1))
        _state.holders += 1
    try:
        yield
    finally:
        with _state.lock:
            _state.holders -= 1
            if not _state.holders:
                _state.limit.close()


def map_blocks(work: Callable[[slice], T], n_rows: int, most: int, least: int = 1) -> list[T]:
    """Run `work` on blocks of at most `most` rows, on all cores, and return results in order.

    Rows are not shared out between threads in blocks of fewer than `least`.
    """
    if n_rows <= min(most, 2 * least - 1):
        return [work(slice(0, n_rows))]
    workers = 1 if getattr(_state.inside, "pool", False) else min(threads(), n_rows // least or 1)
    size = -(-n_rows // (workers * -(-n_rows // (most * workers))))
    starts = range(0, n_rows, size)
    pending = iter(starts)
    results: dict[int, T] = {}

    def drain() -> None:
        outer, _state.inside.pool = getattr(_state.inside, "pool", False), True
        try:
            for start in pending:
                results[start] = work(slice(start, min(start + size, n_rows)))
        finally:
            _state.inside.pool = outer
            for _ in pending:  # after a failure or an interrupt, leave the others nothing
                pass

    with one_blas_thread():
        futures = [_state.executor.submit(drain) for _ in range(workers - 1)]
        try:
            drain()
        finally:
            for future in futures:
                if not future.cancel():
                    future.result()
    return [results[start] for start in starts]
