"""Running kernels that release the GIL on every core."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache


@cache
def available_cores() -> int:
    """Return the number of cores that this process may use, within any container's quota."""
    from joblib import cpu_count

    return cpu_count()


def map_threads[T, R](work: Callable[[T], R], items: Iterable[T], cores: int | None = None) -> list[R]:
    """Apply `work` to each item on a pool of threads, and return the results in order.

    Ctrl-C or an error cancels the items that have not started, so keep each one short.
    """
    tasks = list(items)
    workers = min(len(tasks), cores or available_cores())
    if workers <= 1:
        return [work(task) for task in tasks]
    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(work, tasks))
