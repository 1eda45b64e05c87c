"""What each GPU is wired to: its channels, remote buffers and switch groups."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, SupportsInt
from weakref import WeakKeyDictionary

import numpy as np

from forestcoll_cli.ir.program import Buffer, Opcode, Program, Role, Via
from forestcoll_cli.support.columns import (
    Column,
    Table,
    distinct_rows,
    group_numbers,
    run_positions,
    run_starts,
    sort_order,
)
from forestcoll_cli.targets.batches import Batch, batches
from forestcoll_cli.targets.faults import Faults
from forestcoll_cli.targets.findings import Findings, Kind

Group = tuple[tuple[int, ...], int]
"""A switch group's members and their buffer."""


@dataclass(frozen=True, eq=False)
class Channels(Table):
    """A row for each rank, peer and type. Each peer in a switch group has one too."""

    rank: Column
    peer: Column
    via: Column
    number: Column
    """How many there are."""

    def merged(self) -> "Channels":
        """The largest `number` of each rank, peer and type, in that order."""
        rows = self[sort_order(self.rank, self.peer, self.via, -self.number)]
        return rows[run_starts(rows.rank, rows.peer, rows.via)]


@dataclass(frozen=True, eq=False)
class Remotes(Table):
    """A row for each remote buffer, in the order of the file."""

    rank: Column
    peer: Column
    via: Column
    """`MEMORY` and `PORT` are bits here, so it may be both or neither."""
    buffer: Column


class SwitchGroup(NamedTuple):
    owner: int
    buffer: int
    ranks: tuple[int, ...]


class Wiring(NamedTuple):
    channels: Channels
    remotes: Remotes
    groups: Sequence[SwitchGroup] = ()

    @staticmethod
    def concatenate(parts: Sequence["Wiring"]) -> "Wiring":
        channels, remotes, groups = zip(*parts, strict=True)
        every_group = [group for some in groups for group in some]
        return Wiring(Channels.concatenate(channels), Remotes.concatenate(remotes), every_group)

    def of(self, rank: int) -> "Wiring":
        channels, remotes, groups = self
        own = [group for group in groups if group.owner == rank]
        return Wiring(channels[channels.rank == rank], remotes[remotes.rank == rank], own)

    def with_both_ends(self, period: int, gpus: int) -> "Wiring":
        """Both ends of a channel open it, even if only one lists it."""
        near = self.channels
        listed = near.peer % period
        far = replace(near, rank=listed, peer=(near.rank + listed - near.peer) % gpus)
        return self._replace(channels=Channels.concatenate([near, far]).merged())

    def access(self) -> tuple[Column, Column, Column]:
        """Each rank, peer and channel type. Memory access stands for port access too."""
        channels, remotes = self.channels, self.remotes
        via = np.where(remotes.via & Via.MEMORY, Via.MEMORY, Via.PORT)
        pairs = (channels.rank, remotes.rank), (channels.peer, remotes.peer), (channels.via, via)
        rank, peer, via = map(np.concatenate, pairs)
        return rank, peer, via


_implied: WeakKeyDictionary[Program, Wiring] = WeakKeyDictionary()


def implied_wiring(program: Program) -> Wiring:
    """What the listed ranks' operations need. Cached, as each rank's file needs it again."""
    if program in _implied:
        return _implied[program]
    parts, groups = [], set[Group]()
    for batch in batches(program):
        operands, rank, via = (
            batch.operands,
            batch.rank_of_op[batch.op_of_operand],
            batch.ops.via[batch.op_of_operand],
        )
        remote = (operands.role <= Role.TARGET) & (operands.rank != rank)
        switched, is_channel = via == Via.SWITCH, operands.role == Role.CHANNEL
        channels = Channels(rank, operands.rank, via, np.where(is_channel, operands.index + 1, 1))
        remotes = Remotes(rank, operands.rank, via, np.minimum(operands.buffer, Buffer.SCRATCH))
        remotes = remotes[remote & ~switched]
        remotes = remotes[distinct_rows(*remotes.columns().values())]
        parts.append(Wiring(channels[is_channel | (remote & switched)].merged(), remotes))
        groups.update(switch_operands(batch)[1])
    period, gpus = program.period, program.shape.gpus
    # Every member opens a group, even one that does not use it.
    opened = {
        SwitchGroup(own % period, buffer, tuple((r - own + own % period) % gpus for r in ranks))
        for ranks, buffer in groups
        for own in ranks
    }
    wiring = Wiring.concatenate(parts)._replace(groups=sorted(opened))
    return _implied.setdefault(program, wiring.with_both_ends(period, gpus))


def switch_operands(batch: Batch) -> tuple[Column, list[Group], Column]:
    """The first row of each operand that is a switch group, the groups, and which each is."""
    operands, ops = batch.operands, batch.op_of_operand
    rows = np.flatnonzero((batch.ops.via == Via.SWITCH.value)[ops])
    is_summed = (operands.role[rows] == Role.SOURCE) & (batch.ops.code[ops[rows]] == Opcode.GLRES)
    rows = rows[is_summed | (operands.role[rows] == Role.TARGET)]
    if not len(rows):
        return rows, [], rows
    starts = run_starts(ops[rows], operands.role[rows])
    firsts, positions = rows[starts], run_positions(starts)
    members = np.full((positions.max() + 1, len(firsts)), -1, np.int16)
    members[positions, np.cumsum(starts) - 1] = operands.rank[rows]
    buffers = np.minimum(operands.buffer[firsts], Buffer.SCRATCH.value)
    choices = group_numbers(*members, buffers)
    examples = np.empty(choices.max() + 1, np.int64)
    examples[choices] = np.arange(len(firsts))
    distinct = zip(members.T[examples].tolist(), buffers[examples].tolist(), strict=True)
    return (
        firsts,
        [(tuple(r for r in ranks if r >= 0), buffer) for ranks, buffer in distinct],
        choices,
    )


def check_peers(wiring: Wiring, gpus: int, findings: Findings) -> bool:
    """Whether they all exist."""
    faults, (rank, peer, via) = Faults(findings, gpus, "rank {}".format), wiring.access()
    message = "it has {} access to rank {}, of {} GPUs"
    values = (lambda row: via_name(via[row]), peer, gpus)
    faults.add((peer < 0) | (peer >= gpus), Kind.INVALID, message, *values, of=rank)
    return not faults.bad.any()


def check_groups(groups: Sequence[SwitchGroup], gpus: int, findings: Findings) -> None:
    """Opening a group blocks until all its members open it, so play that through."""
    queues: list[deque[tuple[int, tuple[int, ...]]]] = [deque() for _ in range(gpus)]
    for owner, buffer, ranks in groups:
        queues[owner].append((buffer, ranks))
    ready = list(range(gpus))
    while ready:
        queue = queues[ready.pop()]
        if queue and all(queues[r] and queues[r][0] == queue[0] for r in queue[0][1]):
            members = queue[0][1]
            for member in members:
                queues[member].popleft()
            ready += members
    for rank, queue in enumerate(queues):
        if queue:
            findings.add(
                Kind.PAIRING,
                f"rank {rank} opens a switch group of ranks {list(queue[0][1])} that they "
                "do not all list, on the same buffer and in the same order",
            )


def via_name(via: SupportsInt) -> str:
    return Via(int(via)).name.lower()
