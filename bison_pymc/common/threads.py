"""Running kernels that release the GIL on every core."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

from bison_pymc.common.arguments import whole_number

_limit: ContextVar[int | None] = ContextVar("cores", default=None)


def available_cores() -> int:
    """Return the number of cores to use: those of `using_cores`, or all within any container's quota."""
    return _limit.get() or _machine_cores()


@cache
def _machine_cores() -> int:
    from joblib import cpu_count

    return cpu_count()


@contextmanager
def using_cores(cores: int | None) -> Iterator[None]:
    """Honour a ``cores=`` argument inside the block; None changes nothing."""
    token = _limit.set(_limit.get() if cores is None else whole_number("cores", cores, 1))
    try:
        yield
    finally:
        _limit.reset(token)


def map_threads[T, R](work: Callable[[T], R], items: Iterable[T], cores: int | None = None) -> list[R]:
    """Apply `work` to each item on a pool of threads, and return the results in order.

    Ctrl-C or an error cancels the items that have not started, so keep each one short.
    """
    tasks = list(items)
    workers = min(len(tasks), cores or available_cores())
    if workers <= 1:
        return [work(task) for task in tasks]
    # The cores are all busy, so work inside a task starts no threads of its own.
    with ThreadPoolExecutor(workers, initializer=_limit.set, initargs=(1,)) as pool:
        return list(pool.map(work, tasks))
