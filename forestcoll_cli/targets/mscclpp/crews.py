"""Deals rounds to crews. A crew is one thread block on each GPU, with channels of its own.

Rounds of one flow and medium form a *stream*. Neighbouring rounds of a stream go to different
crews, to copy side by side; when those crews are full, fresh ones take over, and can work on one
pass of the pipeline while the earlier ones start the next.
"""

from collections import Counter, defaultdict
from math import ceil

import numpy as np

from forestcoll_cli.lower.schedule import Medium
from forestcoll_cli.targets.emission import BLOCK_COPY_RATE, Settings, require_within
from forestcoll_cli.targets.mscclpp.blocks import OPS_OUTSIDE_TASKS, most_ops
from forestcoll_cli.targets.mscclpp.tasks import Task
from forestcoll_cli.targets.runtimes import PlanRuntime


class Stream:
    def __init__(self, rounds: list[list[Task]], gpus: int, runtime: PlanRuntime) -> None:
        self.rounds = rounds
        self.medium = rounds[0][0].medium
        self._runtime = runtime
        self._ops = np.zeros((len(rounds), gpus), np.int32)
        peers: dict[int, set[int]] = defaultdict(set)
        copies: Counter[int] = Counter()
        for row, tasks in zip(self._ops, rounds, strict=True):
            row[[task.rank for task in tasks]] = [most_ops(task, runtime) for task in tasks]
            for task in tasks:
                peers[task.rank].update(task.senders, task.receivers)
                moves = (*task.prepare, *task.load, *task.send, *task.unload)
                copies[task.rank] += sum([len(move.sources) for move in moves])
        self._copies = max(copies.values())
        most_peers = max(map(len, peers.values()))
        # A port's farewell greets all its peers in one op.
        networked = self.medium is Medium.NETWORK
        self._channels = runtime.channels_per_op if networked else runtime.channels_per_block
        self._few_peers = most_peers <= self._channels

    def wanted_width(self, chunk_rate: float) -> int:
        """The crews that keep up if each chunk of the buffer passes at `chunk_rate` GB/s."""
        return ceil(self._copies * chunk_rate / BLOCK_COPY_RATE) or 1

    def deal(self, width: int) -> list[int]:
        """Each round's crew, `width` of them at a time."""
        room = self._runtime.ops_per_block - OPS_OUTSIDE_TASKS
        crews: list[int] = []
        seats = list(range(min(width, len(self.rounds))))
        used = np.zeros_like(self._ops)
        met: dict[tuple[int, int], set[int]] = defaultdict(set)
        opened = len(seats)
        for number, ops in enumerate(self._ops):
            seat = number % width
            fits = (used[seats[seat]] + ops).max() <= room
            if not (fits and (self._few_peers or self._meet(met, seats[seat], number))):
                seats[seat], opened = opened, opened + 1
                self._meet(met, seats[seat], number)
            used[seats[seat]] += ops
            crews.append(seats[seat])
        return crews

    def _meet(self, met: dict[tuple[int, int], set[int]], crew: int, number: int) -> bool:
        """Add a round's peers to a crew's, and say whether each block has channels for them."""
        for task in self.rounds[number]:
            met[crew, task.rank].update(task.senders, task.receivers)
        most = max(len(met[crew, task.rank]) for task in self.rounds[number])
        return most <= self._channels


def assign_crews(streams: list[Stream], widths: list[int], settings: Settings) -> None:
    """Give every task its crew, narrowing the streams until the blocks fit."""
    while True:
        dealt = [stream.deal(width) for stream, width in zip(streams, widths, strict=True)]
        blocks = sum(max(crews) + 1 for crews in dealt)
        if blocks <= settings.max_blocks or max(widths) == 1:
            break
        widths = [max(width * 4 // 5, 1) for width in widths]
    remedy = "raise --max-blocks if the GPU can keep more resident, or use fewer --trees"
    require_within(blocks, settings.max_blocks, "thread blocks on a GPU", remedy)
    first = 0
    for stream, crews in zip(streams, dealt, strict=True):
        for tasks, crew in zip(stream.rounds, crews, strict=True):
            for task in tasks:
                task.crew = first + crew
        first += max(crews) + 1
