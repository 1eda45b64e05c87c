"""Starts ranks on this machine, and supervises them until all have exited."""

import logging
import multiprocessing
import os
import signal
import sys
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
from forestcoll_cli.support.processes import become_child, describe_exit
from forestcoll_cli.tools.execute.ranks.failures import RankError, StallError
from forestcoll_cli.tools.execute.ranks.settings import Settings
from forestcoll_cli.tools.execute.ranks.world import World, joined

Result = TypeVar("Result")
_LOGGER = logging.getLogger("forestcoll_cli")
_STOP_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP
_GRACE_SECONDS = 2.0
"""After one rank fails, the seconds that the others have to report their own errors."""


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
                process = context.Process(target=_rank_main, args=arguments, daemon=True)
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
        each: signal.signal(each, lambda number, _: held.append(number)) for each in _STOP_SIGNALS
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
                raise RankError(
                    f"rank {ranks[reader]} {_cause_of_death(processes[reader])}"
                ) from None
            if isinstance(outcome, logging.LogRecord):
                _LOGGER.handle(outcome)
                continue
            results[rank := ranks.pop(reader)] = outcome
            if isinstance(outcome, RankError):
                errors.append(outcome.seen_by(rank))
            elif isinstance(outcome, Exception):
                raise outcome
            deadline = time.monotonic() + (_GRACE_SECONDS if errors else timeout)
    if ranks and (not errors or any(isinstance(each, StallError) for each in results.values())):
        silent = ", ".join(map(str, ranks.values()))
        raise RankError(
            f"rank{'s' * (len(ranks) > 1)} {silent} stalled, with no answer in {timeout:g} s"
        )
    if errors:
        raise errors[0]
    return results[0]


def _cause_of_death(process: BaseProcess) -> str:
    process.join(_GRACE_SECONDS)
    status = process.exitcode or 0
    return describe_exit(status) + "; the machine may be out of memory" * (
        status == -signal.SIGKILL
    )


def _rank_main(
    task: Callable[[World], object],
    rank: int,
    ranks: int,
    settings: Settings,
    connect: Callable[[int], None],
    store: Path,
    parent: Connection,
) -> None:
    become_child(scratch=store.parent)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # To remove the scratch after the parent exits.
    _LOGGER.handlers = [QueueHandler(SimpleNamespace(put_nowait=parent.send))] * (rank == 0)
    torch.set_num_threads(1)
    connect(rank)
    rendezvous = {"init_method": store.as_uri(), "rank": rank, "world_size": ranks}
    try:
        with joined(settings, rank, **rendezvous) as world:
            outcome = task(world)
    except ForestCollError as error:
        outcome = error
    parent.send(outcome)
