"""Runs blocks as coroutines until each has finished or waits for ever."""

from collections import deque
from collections.abc import Iterator

from forestcoll_cli.verify.strand import Strand

Need = tuple[object, ...]
"""What a block waits for: a Counter, or a word followed by what it applies to."""

Coroutine = Iterator[Need]
"""Yields whenever it cannot go on, and looks again when it is woken."""


class Scheduler:
    def __init__(self) -> None:
        self._ready: deque[tuple[Strand, Coroutine]] = deque()
        self._waiting: dict[Need, list[tuple[Strand, Coroutine]]] = {}

    def start(self, strand: Strand, coroutine: Coroutine) -> None:
        self._ready.append((strand, coroutine))

    def wake(self, need: Need) -> None:
        if need in self._waiting:
            self._ready += self._waiting.pop(need)

    def run(self) -> dict[Strand, Need]:
        """Returns the blocks that are stuck."""
        while self._ready:
            task = self._ready.popleft()
            if (need := next(task[1], None)) is not None:
                self._waiting.setdefault(need, []).append(task)
        return {strand: need for need, tasks in self._waiting.items() for strand, _ in tasks}
