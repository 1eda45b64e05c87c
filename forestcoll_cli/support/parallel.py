"""Spreading work over the machine's cores. The results never depend on how many there are."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_WORKERS = 8
_work: Callable[[Any], Any]


def ordered_map(
    work: Callable[[Item], Result], items: Iterable[Item], in_parallel: bool
) -> Iterator[Result]:
    """Like `map`. Workers are forked, so they share whatever `work` refers to without copying."""
    if not in_parallel or (workers := _workers()) == 1:
        yield from map(work, items)
        return
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start, (work,))
    try:
        running: deque[Future[Result]] = deque()
        for item in items:
            running.append(pool.submit(_run, item))
            if len(running) > 2 * workers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    except BaseException:
        # Shutting down would wait for the work under way, and Ctrl-C should not.
        for worker in pool._processes.values():
            worker.terminate()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def _workers() -> int:
    # Forking is unsafe on macOS, and a daemon (a worker of some pool) may not have children.
    if sys.platform != "linux" or multiprocessing.current_process().daemon:
        return 1
    return min(len(os.sched_getaffinity(0)), _MOST_WORKERS)


def _start(work: Callable[[Any], Any]) -> None:
    global _work
    _work = work
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent stops its workers.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    parent = os.getppid()
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def _run(item: Any) -> Any:
    return _work(item)
