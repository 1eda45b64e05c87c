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
    run_positions,
    run_starts,
    sort_order,
)
from forestcoll_cli.targets.batches import Batch, batches
from forestcoll_cli.targets.findings import Faults, Findings, Kind
from forestcoll_cli.targets.mscclpp.signatures import SWITCHED
from forestcoll_cli.targets.runtimes import PlanRuntime

_OWN_BUFFERS = 3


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

    def access(self) -> tuple[Column, Column, Column]:
        """Each rank, peer and channel type. Memory access stands for port access too."""
        channels, remotes = self.channels, self.remotes
        via = np.where(remotes.via & Via.MEMORY, Via.MEMORY, Via.PORT)
        pairs = (channels.rank, remotes.rank), (channels.peer, remotes.peer), (channels.via, via)
        rank, peer, via = map(np.concatenate, pairs)
        return rank, peer, via


_implied: WeakKeyDictionary[Program, Wiring] = WeakKeyDictionary()


def implied_wiring(program: Program) -> Wiring:
    """What the listed ranks' operations need. Kept, as every rank's file is compared with it."""
    if program in _implied:
        return _implied[program]
    parts, groups = [], set[SwitchGroup]()
    for batch in batches(program):
        operands, rank, via = batch.operands, batch.rank[batch.op], batch.ops.via[batch.op]
        remote = (operands.role <= Role.TARGET) & (operands.rank != rank)
        switched, is_channel = via == Via.SWITCH, operands.role == Role.CHANNEL
        channels = Channels(rank, operands.rank, via, np.where(is_channel, operands.index + 1, 1))
        remotes = Remotes(rank, operands.rank, via, np.minimum(operands.buffer, Buffer.SCRATCH))
        remotes = remotes[remote & ~switched]
        remotes = remotes[distinct_rows(*remotes.columns().values())]
        parts.append(Wiring(channels[is_channel | (remote & switched)].merged(), remotes))
        groups |= _used_groups(batch)
    channels, remotes, _ = Wiring.concatenate(parts)
    # Both ends open a channel that either uses.
    listed = channels.peer % program.period
    back = (channels.rank + listed - channels.peer) % program.shape.gpus
    both = Channels.concatenate([channels, replace(channels, rank=listed, peer=back)])
    return _implied.setdefault(program, Wiring(both.merged(), remotes, sorted(groups)))


def _used_groups(batch: Batch) -> set[SwitchGroup]:
    """Every member opens a group, even one that does not use it."""
    code, operands = batch.ops.code[batch.op], batch.operands
    is_summed = (operands.role == Role.SOURCE) & (code == Opcode.GLRES)
    rows = np.flatnonzero(is_summed | ((operands.role == Role.TARGET) & SWITCHED[code]))
    if not len(rows):
        return set()
    starts = run_starts(batch.op[rows], operands.role[rows])
    positions, buffers = run_positions(starts), np.minimum(operands.buffer[rows[starts]], 2)
    members = np.full((positions.max() + 1, len(buffers)), -1)
    members[positions, np.cumsum(starts) - 1] = operands.rank[rows]
    groups, period, gpus = set(), batch.program.period, batch.program.shape.gpus
    for group in distinct_rows(buffers, *members):
        ranks = members[members[:, group] >= 0, group]
        for member in ranks.tolist():
            moved = (ranks - member + member % period) % gpus
            groups.add(SwitchGroup(member % period, int(buffers[group]), tuple(moved.tolist())))
    return groups


def check_wiring(wiring: Wiring, gpus: int, limits: PlanRuntime, findings: Findings) -> None:
    faults = Faults(findings, np.zeros(gpus, bool), "rank {}".format)
    channels = wiring.channels[wiring.channels.via == Via.PORT]
    remotes = wiring.remotes[wiring.remotes.via >= Via.PORT]
    ports = np.bincount(channels.rank, channels.number, gpus).astype(np.int64)
    faults.limit(ports, limits.port_channels, "port channels")
    memories = _OWN_BUFFERS + np.bincount(remotes.rank, minlength=gpus)
    faults.limit(memories, limits.proxy_memories, "buffers registered with the proxy")
    rank, peer, via = wiring.access()
    message = "it has {} access to rank {}, of {} GPUs"
    values = (lambda row: via_name(via[row]), peer, gpus)
    faults.add((peer < 0) | (peer >= gpus), Kind.INVALID, message, *values, of=rank)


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
