"""Spreading work over the machine's cores. The results never depend on how many there are."""

import multiprocessing
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from forestcoll_cli.support.errors import ForestCollError
from forestcoll_cli.support.processes import become_child, usable_cores

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_WORKERS = 8
_workers = ContextVar("workers", default=1)
_work: Callable[[Any], Any]
"""In a worker, the function that it applies."""


@contextmanager
def use_all_cores() -> Iterator[None]:
    """Lets the calls that this thread makes in the block fork up to 8 worker processes.

    It does nothing but on Linux, since forking is unsafe elsewhere, nor in a daemon process.
    """
    can_fork = sys.platform == "linux" and not multiprocessing.current_process().daemon
    token = _workers.set(min(usable_cores(), _MOST_WORKERS) if can_fork else 1)
    try:
        yield
    finally:
        _workers.reset(token)


def ordered_map(
    work: Callable[[Item], Result], items: Iterable[Item], in_parallel: bool
) -> Iterator[Result]:
    """Like `map`, but on worker processes if `in_parallel`, inside `use_all_cores`.

    Workers are forked, so they share whatever `work` refers to without copying.
    """
    if not in_parallel or (count := _workers.get()) == 1:
        yield from map(work, items)
        return
    with _pool(work, count) as pool:
        running: deque[futures.Future[Result]] = deque()
        for item in items:
            running.append(pool.submit(_run, item))
            if len(running) > 2 * count:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


@contextmanager
def _pool(work: Callable[[Any], Any], count: int) -> Iterator[futures.Executor]:
    others, workers = set(multiprocessing.active_children()), set()
    pool = futures.ProcessPoolExecutor(count, multiprocessing.get_context("fork"), _start, (work,))
    try:
        try:
            pool.submit(int)  # The first task forks all the workers.
        finally:
            workers = set(multiprocessing.active_children()) - others
        yield pool
    except futures.BrokenExecutor:
        raise ForestCollError("a worker process died; the machine may be out of memory") from None
    except BaseException:
        # Shutting down would wait for the work under way, and Ctrl-C should not.
        for worker in workers:
            worker.terminate()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def _start(work: Callable[[Any], Any]) -> None:
    global _work
    _work = work
    become_child()


def _run(item: Any) -> Any:
    return _work(item)
