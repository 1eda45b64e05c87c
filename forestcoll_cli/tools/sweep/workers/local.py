"""The interface of workers, and those that use this machine's cores."""

from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue
from typing import Protocol

from forestcoll_cli.support.processes import usable_cores
from forestcoll_cli.tools.sweep.tasks import Outcome, Task
from forestcoll_cli.tools.sweep.workers.isolation import Sandboxes

QUEUED_PER_WORKER = 4
"""Enough that none waits for its next case, and few enough that memory stays flat."""


class Workers(Protocol):
    @property
    def capacity(self) -> int:
        """How many tasks to have submitted at once."""

    def submit(self, key: str, task: Task) -> None: ...

    def next_outcome(self) -> tuple[str, Outcome]:
        """Waits for any task to end."""

    def close(self) -> None:
        """Stops what is still running."""


class LocalWorkers:
    """A thread for each core, which only feeds and watches a process."""

    def __init__(self, count: int | None = None) -> None:
        count = count or usable_cores()
        self.capacity = QUEUED_PER_WORKER * count
        self._threads, self._sandboxes = ThreadPoolExecutor(count), Sandboxes()
        self._ended: SimpleQueue[tuple[str, Future[Outcome]]] = SimpleQueue()

    def submit(self, key: str, task: Task) -> None:
        future = self._threads.submit(self._sandboxes.run, task)
        future.add_done_callback(lambda ended: self._ended.put((key, ended)))

    def next_outcome(self) -> tuple[str, Outcome]:
        key, future = self._ended.get()
        return key, future.result()

    def close(self) -> None:
        self._sandboxes.close()
        self._threads.shutdown(cancel_futures=True)
