"""Deals rounds to thread blocks, where a block can have many peers.

Rounds of one flow, medium and length of run form a *stream*. They are dealt to *groups* of blocks:
one on each GPU, or two if it is duplex. The rounds of a step go to groups that copy side by side.
When those have their share, fresh ones take over, and work on one pass of the pipeline while the
earlier ones start the next. A group with distant steps would wait a whole chain for each pass.
"""

from collections import Counter, defaultdict
from math import ceil, inf
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from forestcoll_cli.ir.program import Opcode, Role
from forestcoll_cli.ir.schedule import Medium, Schedule
from forestcoll_cli.lower.code import Code, Side
from forestcoll_cli.lower.settings import PIPELINE_UNIT, Limit, Settings, require_within
from forestcoll_cli.lower.synchronise import most_ops, ops_outside_tasks, peers_of
from forestcoll_cli.support.columns import Column, Mask, distinct_rows, packed, run_starts
from forestcoll_cli.targets.runtimes import FENCES, Limits

_SLACK = 1.5
"""A link is full only while transfers queue for it, and a block that queues does nothing else."""
_BLOCKS_FOR_SINGLE_CHUNKS = 4
"""Beside merged runs. They carry little, but all else waits for them."""


class Dealt(NamedTuple):
    groups: Column
    """Of each task of the stream."""
    blocks: Column
    """Of each rank. A GPU has a block only in those groups that have a task for it."""


class _Work(NamedTuple):
    """Of each task."""

    ops: Column
    copies: Column


def least_blocks(
    remote: ArrayLike, in_box: ArrayLike, copies: ArrayLike, limits: Limits, zero_copy: bool
) -> NDArray[np.float64]:
    """For a GPU that is an end of so many transfers between boxes and in its box, and `copies` of
    whose transfers in the box it has to unload. Only there can a round have many peers."""
    weights = np.array([5, 4 / limits.channels_per_op, 1]) - np.array([2, 0, 1]) * zero_copy
    return np.asarray(weights @ np.array([remote, in_box, copies]) / limits.ops_per_block)


def require_room(schedule: Schedule, limits: Limits, settings: Settings) -> None:
    """Refuses from the counts of transfers alone what no dealing could fit."""
    if limits.has_fifos or not schedule.collective.moves_data:
        return
    rows, period = schedule.transfers, schedule.period
    is_remote, in_box = (
        rows.medium == Medium.NETWORK,
        np.isin(rows.medium, (Medium.BOX, Medium.SWITCH)),
    )

    def count(ranks: Column, chosen: Mask) -> Column:
        return np.bincount(ranks[chosen] % period, minlength=period)

    remote, local = (
        count(rows.hub, each) + count(rows.spoke, each) for each in (is_remote, in_box)
    )
    copies = count(rows.spoke, in_box & (rows.reduces == 0))
    blocks = ceil(np.max(least_blocks(remote, local, copies, limits, settings.zero_copy)))
    require_within(blocks, settings.max_blocks, Limit.RESIDENT_BLOCKS)


def streams_of(code: Code, limits: Limits, settings: Settings) -> list["Stream"]:
    tasks, rows = code.tasks, code.instructions
    # A switch's sum is one copy, however many GPUs it reads.
    is_own = (rows.code != Opcode.GLRES) | (rows.rank == tasks.rank[rows.task])
    copies = np.bincount(rows.task[(rows.role == Role.SOURCE) & is_own], minlength=len(tasks))
    work, peers = _Work(most_ops(code, limits), copies), peers_of(code)
    kind = packed(tasks.reduces, tasks.medium, tasks.count)
    members = [np.flatnonzero(kind == each) for each in np.unique(kind)]
    members.sort(key=lambda own: tasks.round[own].min())
    return [Stream(code, own, work, peers, limits, settings) for own in members]


class Stream:
    def __init__(
        self,
        code: Code,
        members: Column,
        work: _Work,
        peers: tuple[Column, Column],
        limits: Limits,
        settings: Settings,
    ) -> None:
        self.tasks, tasks, schedule = members, code.tasks[members], code.schedule
        self._dealt: dict[int, Dealt] = {}
        self.medium, self._gpus = Medium(tasks.medium[0]), schedule.gpu_count
        self._round = np.unique(tasks.round, return_inverse=True)[1]
        self.rounds = int(self._round.max()) + 1
        self._sides = 1 if tasks.side[0] == Side.BOTH else 2
        self._widest_step = int(np.bincount(tasks.step[distinct_rows(self._round)]).max())
        self._ops = np.zeros((self.rounds, self._sides, schedule.period), np.int16)
        self._ops[self._round, tasks.side % self._sides, tasks.rank] = work.ops[members]

        round_of = np.full(len(code.tasks), -1)
        round_of[members] = self._round
        task, peer = (column[round_of[peers[0]] >= 0] for column in peers)
        owner = code.tasks.rank[task] * len(Side) + code.tasks.side[task]
        pair, rounds = owner * self._gpus + peer, round_of[task]
        distinct = distinct_rows(rounds, pair)
        pairs, numbers = np.unique(pair[distinct], return_inverse=True)
        # A port's last op greets all its peers at once.
        is_remote = self.medium is Medium.NETWORK
        self._channels = limits.channels_per_op if is_remote else limits.channels_per_block
        self._owners = pairs // self._gpus
        """Of each distinct pair of a block and a peer."""
        most_peers = int(np.bincount(self._owners).max(initial=0))
        starts = np.flatnonzero(run_starts(rounds[distinct]))
        self._pairs = np.split(numbers, starts[1:]) if most_peers > self._channels else []
        """Those of each round, if a block could have too many."""
        outside = ops_outside_tasks(code, min(most_peers, self._channels), limits)
        self._room = limits.ops_per_block - outside

        heaviest = np.zeros(self.rounds, int)
        np.maximum.at(heaviest, self._round, work.copies[members])
        runs = schedule.chunks / tasks.count[0]
        self.wanted = self._keeping_up(self._sides * int(heaviest.sum()), runs, settings)
        if tasks.count[0] == 1 and schedule.is_minor.any():
            self.wanted = max(self.wanted, _BLOCKS_FOR_SINGLE_CHUNKS)
        most = self._widest_step if settings.staged else self.rounds
        self.width, self.is_saturated = min(ceil(self.wanted) or 1, most), self.wanted > 1.4 * most

    def deal(self, blocks: int) -> Dealt:
        """For about so many blocks. A duplex group takes two rounds at a time."""
        if blocks not in self._dealt:
            self._dealt[blocks] = self._deal(blocks)
        return self._dealt[blocks]

    def _deal(self, blocks: int) -> Dealt:
        run = self._sides
        share = run * ceil(self.rounds / blocks)
        opened = ceil(min(blocks, self._widest_step) / run)
        current, groups = list(range(opened)), list[int]()
        used: dict[int, Any] = defaultdict(int)
        dealt: Counter[int] = Counter()
        met: dict[int, Mask] = defaultdict(lambda: np.zeros(len(self._owners), bool))
        for number, ops in enumerate(self._ops):
            group = current[turn := number // run % len(current)]
            fits = dealt[group] < share and (used[group] + ops).max() <= self._room
            if not (fits and self._meet(met[group], number)):
                current[turn] = group = opened
                opened += 1
                self._meet(met[group], number)
            used[group] += ops
            dealt[group] += 1
            groups.append(group)
        blocks_by_rank = np.count_nonzero(list(used.values()), axis=(0, 1))
        return Dealt(np.array(groups)[self._round], blocks_by_rank)

    def _keeping_up(self, copies: int, runs: float, settings: Settings) -> float:
        """In blocks: what a pass would take one, over the time that it may take."""
        timing, is_remote = settings.timing, self.medium is Medium.NETWORK
        unit = min(PIPELINE_UNIT, (settings.size or inf) / runs)
        hop = timing.network_latency if is_remote else timing.box_latency
        waiting = self.rounds * (2 * hop + FENCES["Simple"][is_remote])
        copying = copies * (timing.operation_latency + unit / timing.block_rate / 1e9)
        return _SLACK * settings.effort * (waiting + copying) * settings.algbw * 1e9 / runs / unit

    def _meet(self, met: Mask, number: int) -> bool:
        """Add a round's peers to a group's, and say whether each block has channels for them."""
        if not self._pairs:
            return True
        met[self._pairs[number]] = True
        return bool(np.bincount(self._owners[met]).max() <= self._channels)
