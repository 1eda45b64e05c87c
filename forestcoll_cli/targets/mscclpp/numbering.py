"""Derives each GPU's tables of channels, switch groups and remote buffers from the operands.

Peers are listed by how many ranks ahead they are, so ranks a period apart have the same ids.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from forestcoll_cli.ir.program import Buffer, Opcode, Program, Role, Via
from forestcoll_cli.support.columns import Column, group_numbers, run_positions, run_starts, spread
from forestcoll_cli.targets.spelling import Batch, batches

Group = tuple[tuple[int, ...], int]
"""Its members and their buffer."""


class Section(IntEnum):
    """Of a GPU's tables. The first three are in the order of Via."""

    MEMORY_CHANNELS = 0
    PORT_CHANNELS = 1
    SWITCH_GROUPS = 2
    MEMORY_BUFFERS = 3
    PORT_BUFFERS = 4


class Entries(NamedTuple):
    """Rows of the tables of some GPUs, or of some blocks."""

    owner: Column
    section: Column
    ahead: Column
    """How many ranks ahead the peer is; or a switch group's number."""
    which: Column
    """Among the pair's channels, or the peer's buffers."""

    def keys(self) -> Column:
        """Integers that sort as the tables list them."""
        owner, section, ahead, which = (np.asarray(each, np.int64) for each in self)
        return owner << 44 | section << 40 | ahead << 16 | which

    @staticmethod
    def of(keys: Column) -> "Entries":
        return Entries(keys >> 44, keys >> 40 & 0xF, keys >> 16 & 0xFFFFFF, keys & 0xFFFF)


class BlockIds(NamedTuple):
    """The tables of a batch's blocks, and how operands refer to them."""

    entries: Entries
    gpu_ids: Column
    """Each entry's id in its GPU's table."""
    of_operand: Column
    """An id in the block's table; -1 for a local operand, or a group's later members."""
    sections: Column
    """For each operand that has an id, the section that it indexes."""


class Numbering:
    """The tables of all listed ranks. An entry may be there only because a peer uses it."""

    def __init__(self, program: Program) -> None:
        gpus, period = program.shape.gpus, program.period
        groups: set[Group] = set()
        used = []
        for batch in batches(program):
            groups.update(_switch_operands(batch)[1])
            entries = _peer_operands(batch)[1]
            used.append(
                _distinct(entries._replace(owner=batch.rank_of_block[entries.owner]).keys())
            )
        # Members create their groups together, so all must list them in the same order.
        self.groups = sorted(groups)
        self._numbers = {group: number for number, group in enumerate(self.groups)}
        members = [(rank, n) for n, (ranks, _) in enumerate(self.groups) for rank in ranks]
        owners, numbers = np.array(members, np.int64).reshape(-1, 2).T
        if (owners >= period).any():
            raise ValueError("a switch group spans more than one period")
        switches = Entries(owners, np.full_like(owners, Section.SWITCH_GROUPS), numbers, 0 * owners)
        keys = np.concatenate(used)
        channels = _both_ends(keys[Entries.of(keys).section <= Section.PORT_CHANNELS], gpus, period)
        self._keys = _distinct(np.concatenate([keys, channels, switches.keys()]))
        owner, section, ahead, _ = Entries.of(self._keys)
        self._ids = run_positions(run_starts(owner, np.minimum(section, Section.MEMORY_BUFFERS)))
        self._peers = np.where(section == Section.SWITCH_GROUPS, -1, (owner + ahead) % period)

    def of_ranks(self, ranks: Column) -> Entries:
        first, end = np.searchsorted(self._keys, [ranks[0] << 44, ranks[-1] + 1 << 44])
        return Entries.of(self._keys[first:end])

    def naming(self, rank: int) -> Entries:
        """The channels and remote buffers that lead to a listed rank, or to a translate of it."""
        return Entries.of(self._keys[self._peers == rank])

    def of_blocks(self, batch: Batch) -> BlockIds:
        rows, entries = _peer_operands(batch)
        firsts, groups, choices = _switch_operands(batch)
        numbers = np.array([self._numbers[group] for group in groups], np.int64)[choices]
        blocks = batch.block_of_op[batch.op_of_operand[firsts]]
        switches = Entries(blocks, np.full_like(blocks, Section.SWITCH_GROUPS), numbers, 0 * blocks)
        rows = np.concatenate([rows, firsts])
        keys, uses = np.unique(np.append(entries.keys(), switches.keys()), return_inverse=True)
        entries = Entries.of(keys)
        of_gpus = entries._replace(owner=batch.rank_of_block[entries.owner]).keys()
        ids, sections = np.full((2, len(batch.operands)), -1, np.int32)
        ids[rows] = run_positions(run_starts(entries.owner, entries.section))[uses]
        sections[rows] = entries.section[uses]
        return BlockIds(entries, self._ids[np.searchsorted(self._keys, of_gpus)], ids, sections)


def _distinct(keys: Column) -> Column:
    keys = np.sort(keys)
    return keys[run_starts(keys)]


def _both_ends(channels: Column, gpus: int, period: int) -> Column:
    """A's k-th channel to B pairs with B's k-th to A, so both list all up to the last in use."""
    last = Entries.of(channels[np.roll(run_starts(channels >> 16), -1)])
    rows, which = spread(last.which + 1)
    owner, section, ahead = last.owner[rows], last.section[rows], last.ahead[rows]
    far = Entries((owner + ahead) % period, section, -ahead % gpus, which)
    return np.append(Entries(owner, section, ahead, which).keys(), far.keys())


def _peer_operands(batch: Batch) -> tuple[Column, Entries]:
    """The operands that are channels or lie in a peer's buffer, as entries of their blocks."""
    operands, ops = batch.operands, batch.op_of_operand
    ahead = operands.rank - batch.rank_of_block[batch.block_of_op][ops]
    vias = batch.ops.via[ops]
    rows = np.flatnonzero((ahead != 0) & (vias != Via.SWITCH.value))
    if not vias[rows].all():
        raise ValueError("an operation without a channel type names another rank")
    is_channel = operands.role[rows] == Role.CHANNEL.value
    sections = vias[rows] - Via.MEMORY + np.where(is_channel, 0, Section.MEMORY_BUFFERS)
    buffers = np.minimum(operands.buffer[rows], Buffer.SCRATCH.value)
    which = np.where(is_channel, operands.index[rows], buffers)
    blocks = batch.block_of_op[ops[rows]]
    return rows, Entries(blocks, sections, ahead[rows] % batch.program.shape.gpus, which)


def _switch_operands(batch: Batch) -> tuple[Column, list[Group], Column]:
    """The first row of each operand that is a switch group, the groups, and which each is."""
    operands, ops = batch.operands, batch.op_of_operand
    rows = np.flatnonzero((batch.ops.via == Via.SWITCH.value)[ops])
    rows = rows[(operands.role[rows] == Role.TARGET) | (batch.ops.code[ops[rows]] == Opcode.GLRES)]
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
