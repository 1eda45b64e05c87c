"""Starts ranks on this machine, and minds them until all are gone."""

import logging
import multiprocessing
import os
import shutil
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from logging.handlers import QueueHandler
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any, TypeVar

import torch

from forestcoll_cli.support.errors import ForestCollError
from forestcoll_cli.tools.execute.ranks.failures import RankError, StallError
from forestcoll_cli.tools.execute.ranks.settings import Settings
from forestcoll_cli.tools.execute.ranks.world import World, joined

Result = TypeVar("Result")
_LOGGER = logging.getLogger("forestcoll_cli")
_ENDINGS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP
_GRACE = 2.0
"""After one rank fails, the seconds that the others have to say what they saw."""


def _on_loopback(_: int) -> None:
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)


def run_locally(
    task: Callable[[World], Result],
    ranks: int,
    settings: Settings,
    connect: Callable[[int], None] = _on_loopback,
) -> Result:
    """Each rank first calls `connect` to choose its network. None outlives this call."""
    # Forked ranks need not each import torch, but CUDA does not survive a fork.
    forks = sys.platform == "linux" and settings.backend == "gloo"
    context: Any = multiprocessing.get_context("fork" if forks else "spawn")
    processes: dict[Connection, BaseProcess] = {}
    with TemporaryDirectory(prefix="forestcoll-") as folder:
        try:
            for rank in range(ranks):
                reader, writer = context.Pipe(duplex=False)
                arguments = task, rank, ranks, settings, connect, Path(folder, "store"), writer
                process = context.Process(target=_be_rank, args=arguments, daemon=True)
                with _interrupts_held():
                    process.start()
                    processes[reader] = process
                writer.close()
            result: Result = _supervise(processes, settings.timeout)
            return result
        finally:
            for process in processes.values():
                process.kill()
            for reader, process in processes.items():
                process.join()
                reader.close()


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """Python drops an exception that is raised during a fork, and Ctrl-C would be lost with it."""
    held: list[int] = []
    handlers = {
        each: signal.signal(each, lambda number, _: held.append(number)) for each in _ENDINGS
    }
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for each in held:
            signal.raise_signal(each)


def _supervise(processes: dict[Connection, BaseProcess], timeout: float) -> Any:
    """Blames a rank that died before one that is silent, and that before those that gave up."""
    ranks = {reader: rank for rank, reader in enumerate(processes)}
    results: dict[int, Any] = {}
    errors: list[RankError] = []
    deadline = None
    while ranks and (ready := wait(list(ranks), deadline and max(deadline - time.monotonic(), 0))):
        for reader in ready:
            assert isinstance(reader, Connection)
            try:
                outcome = reader.recv()
            except EOFError:
                raise RankError(f"rank {ranks[reader]} {_fate(processes[reader])}") from None
            if isinstance(outcome, logging.LogRecord):
                _LOGGER.handle(outcome)
                continue
            results[rank := ranks.pop(reader)] = outcome
            if isinstance(outcome, RankError):
                errors.append(outcome.seen_by(rank))
            elif isinstance(outcome, Exception):
                raise outcome
            deadline = time.monotonic() + (_GRACE if errors else timeout)
    if ranks and (not errors or any(isinstance(each, StallError) for each in results.values())):
        silent = ", ".join(map(str, ranks.values()))
        raise RankError(
            f"rank{'s' * (len(ranks) > 1)} {silent} stalled, with no answer in {timeout:g} s"
        )
    if errors:
        raise errors[0]
    return results[0]


def _fate(process: BaseProcess) -> str:
    process.join(_GRACE)
    if (status := process.exitcode or 0) >= 0:
        return f"died with status {status}"
    hint = "; the machine may be out of memory" * (status == -signal.SIGKILL)
    return f"died of signal {-status} ({signal.strsignal(-status)}){hint}"


def _be_rank(
    task: Callable[[World], object],
    rank: int,
    ranks: int,
    settings: Settings,
    connect: Callable[[int], None],
    store: Path,
    parent: Connection,
) -> None:
    # Ctrl-C reaches the whole process group, and the parent alone should answer it.
    for number in _ENDINGS:
        signal.signal(number, signal.SIG_DFL if number == signal.SIGTERM else signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, args=[store.parent], daemon=True).start()
    _LOGGER.handlers = [QueueHandler(SimpleNamespace(put_nowait=parent.send))] * (rank == 0)
    torch.set_num_threads(1)
    connect(rank)
    meeting = {"init_method": store.as_uri(), "rank": rank, "world_size": ranks}
    try:
        with joined(settings, rank, **meeting) as world:
            outcome = task(world)
    except ForestCollError as error:
        outcome = error
    parent.send(outcome)


def _exit_with_parent(folder: Path) -> None:
    """A parent that is killed outright cannot end its ranks."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(1)
