"""Deals rounds to crews. A crew is one thread block on each GPU, or two if it is duplex.

Rounds of one flow and medium form a *stream*. The rounds of a step go to crews that copy side by
side. When those have their share, fresh ones take over, and work on one pass of the pipeline while
the earlier ones start the next. A crew with distant steps would wait a whole chain for each pass.
"""

from collections import Counter, defaultdict
from math import ceil
from typing import Any

import numpy as np
from numpy.typing import NDArray

from forestcoll_cli.lower.schedule import Medium
from forestcoll_cli.targets.emission import Settings, require_within
from forestcoll_cli.targets.mscclpp.blocks import most_ops, ops_outside_tasks
from forestcoll_cli.targets.mscclpp.tasks import Role, Task
from forestcoll_cli.targets.runtimes import FENCES, PlanRuntime

_SLACK = 1.5
"""A link is full only while transfers queue for it, and a crew that queues does nothing else."""


class Stream:
    def __init__(
        self, rounds: list[list[Task]], steps: list[int], gpus: int, runtime: PlanRuntime
    ) -> None:
        self.rounds = rounds
        self.medium = rounds[0][0].medium
        self.blocks_per_crew = 1 if rounds[0][0].role is Role.BOTH else 2
        self._widest_step = max(Counter(steps).values())
        self._ops = np.zeros((len(rounds), len(Role) * gpus), np.int32)
        peers: dict[int, set[int]] = defaultdict(set)
        self._copies = 0
        """Those of a GPU that had the heaviest task of every round, for which the others wait."""
        for row, tasks in zip(self._ops, rounds, strict=True):
            places = [task.role * gpus + task.rank for task in tasks]
            row[places] = [most_ops(task, runtime) for task in tasks]
            self._copies += self.blocks_per_crew * max(map(_copies, tasks))
            for task in tasks:
                peers[task.rank].update(task.senders, task.receivers)
        most_peers = max(map(len, peers.values()))
        # A port's farewell greets all its peers in one op.
        networked = self.medium is Medium.NETWORK
        self._channels = runtime.channels_per_op if networked else runtime.channels_per_block
        self._few_peers = most_peers <= self._channels
        outside = ops_outside_tasks(min(most_peers, self._channels), runtime)
        self._room = runtime.ops_per_block - outside

    def most_blocks(self, staged: bool) -> int:
        return self._widest_step if staged else len(self.rounds)

    def wanted_blocks(self, chunks: int, unit: float, settings: Settings) -> float:
        """Those that keep up: what a pass would take one block, over the time it may take."""
        timing, networked = settings.timing, self.medium is Medium.NETWORK
        hop = timing.network_latency if networked else timing.box_latency
        waiting = len(self.rounds) * (2 * hop + FENCES["Simple"][networked])
        copying = self._copies * (timing.operation_latency + unit / timing.block_rate / 1e9)
        return _SLACK * settings.effort * (waiting + copying) * settings.algbw * 1e9 / chunks / unit

    def deal(self, blocks: int) -> list[int]:
        """Each round's crew, for about so many blocks. A duplex crew takes two rounds at a time."""
        run = self.blocks_per_crew
        share = run * ceil(len(self.rounds) / blocks)
        opened = ceil(min(blocks, self._widest_step) / run)
        seats, crews = list(range(opened)), list[int]()
        used: dict[int, Any] = defaultdict(int)
        dealt: Counter[int] = Counter()
        met: dict[tuple[int, int], set[int]] = defaultdict(set)
        for number, ops in enumerate(self._ops):
            crew = seats[seat := number // run % len(seats)]
            fits = dealt[crew] < share and (used[crew] + ops).max() <= self._room
            if not (fits and (self._few_peers or self._meet(met, crew, number))):
                seats[seat] = crew = opened
                opened += 1
                self._meet(met, crew, number)
            used[crew] += ops
            dealt[crew] += 1
            crews.append(crew)
        return crews

    def blocks_by_rank(self, crews: list[int]) -> NDArray[np.int64]:
        """A GPU has a block only in those crews that have a task for it."""
        staffed = np.zeros((max(crews) + 1, self._ops.shape[1]), bool)
        for crew, ops in zip(crews, self._ops, strict=True):
            staffed[crew] |= ops > 0
        blocks: NDArray[np.int64] = staffed.sum(axis=0).reshape(len(Role), -1).sum(axis=0)
        return blocks

    def _meet(self, met: dict[tuple[int, int], set[int]], crew: int, number: int) -> bool:
        """Add a round's peers to a crew's, and say whether each block has channels for them."""
        for task in self.rounds[number]:
            met[crew, task.rank].update(task.senders, task.receivers)
        most = max(len(met[crew, task.rank]) for task in self.rounds[number])
        return most <= self._channels


def _copies(task: Task) -> int:
    """A GPU's own copies, being few, are left to the slack."""
    moves = (*task.prepare, *task.load, *task.send, *task.unload)
    return sum([len(move.sources) for move in moves]) or len(task.keep)


def assign_crews(streams: list[Stream], widths: list[int], settings: Settings) -> None:
    """Give every task its crew, narrowing the streams until the blocks fit."""
    while True:
        dealt = [stream.deal(width) for stream, width in zip(streams, widths, strict=True)]
        blocks = int(np.sum(list(map(Stream.blocks_by_rank, streams, dealt)), axis=0).max())
        if blocks <= settings.max_blocks or max(widths) == 1:
            break
        widths = [max(width * 9 // 10, 1) for width in widths]
    remedy = "raise --max-blocks if the GPU can keep more resident, or use fewer --trees"
    require_within(blocks, settings.max_blocks, "thread blocks on a GPU", remedy)
    first = 0
    for stream, crews in zip(streams, dealt, strict=True):
        for tasks, crew in zip(stream.rounds, crews, strict=True):
            for task in tasks:
                task.crew = first + crew
        first += max(crews) + 1
