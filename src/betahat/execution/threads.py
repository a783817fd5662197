"""Process chunks in threads, while the calling thread reads ahead."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from itertools import chain, islice
from typing import Any

lazy from threadpoolctl import ThreadpoolController


def count_usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def map_in_order[S, T](function: Callable[[S], T], items: Iterable[S], thread_count: int) -> Iterator[Iterator[T]]:
    """Yield the results in order, buffering at most two items for each thread."""
    items = iter(items)
    first_items = list(islice(items, 2))
    if len(first_items) < 2:
        yield map(function, first_items)
        return
    pool = ThreadPoolExecutor(thread_count, "betahat")
    with _limit_blas_threads():
        try:
            yield _iter_results(pool, function, chain(_drain_items(first_items), items), 2 * thread_count)
        finally:
            pool.shutdown(cancel_futures=True)


def _drain_items[S](items: list[S]) -> Iterator[S]:
    while items:
        yield items.pop(0)


def _iter_results[S, T](
    pool: ThreadPoolExecutor, function: Callable[[S], T], items: Iterator[S], max_pending: int
) -> Iterator[T]:
    futures: deque[Future[T]] = deque()
    for item in items:
        futures.append(pool.submit(function, item))
        while futures and (len(futures) >= max_pending or futures[0].done()):
            yield futures.popleft().result()
    while futures:
        yield futures.popleft().result()


@cache
def _get_blas_controller() -> Any:
    return ThreadpoolController().select(user_api="blas")


_blas_limit_lock = threading.Lock()


@contextmanager
def _limit_blas_threads() -> Iterator[None]:
    """The limit is process-wide and only the thread that set it can restore it, so one pass owns it at a time."""
    if not _blas_limit_lock.acquire(blocking=False):
        yield
        return
    try:
        with _get_blas_controller().limit(limits=1):
            yield
    finally:
        _blas_limit_lock.release()
