"""Gives ids to the channels, switch groups and remote buffers of each GPU and each block.

Peers are listed by how many ranks ahead they are, so ranks a period apart have the same ids.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from forestcoll_cli.ir.program import Buffer, Program, Role, Via
from forestcoll_cli.support.columns import Column, run_positions, run_starts, spread
from forestcoll_cli.targets.batches import Batch
from forestcoll_cli.targets.mscclpp.wiring import implied_wiring, switch_operands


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
        channels, remotes, groups = implied_wiring(program)
        # Members create their groups together, so all must list them in the same order.
        self.groups = sorted({(ranks, buffer) for _, buffer, ranks in groups})
        if any(max(ranks) >= period for ranks, _ in self.groups):
            raise ValueError("a switch group spans more than one period")
        self._numbers = {group: number for number, group in enumerate(self.groups)}
        members = [
            (owner, Section.SWITCH_GROUPS, self._numbers[ranks, buffer], 0)
            for owner, buffer, ranks in groups
        ]
        rows, which = spread(channels.number * (channels.via != Via.SWITCH))
        tables = [Entries(*np.array(members, np.int64).reshape(-1, 4).T)] + [
            Entries(each.rank, each.via - Via.MEMORY + first, (each.peer - each.rank) % gpus, last)
            for each, first, last in (
                (channels[rows], Section.MEMORY_CHANNELS, which),
                (remotes, Section.MEMORY_BUFFERS, remotes.buffer),
            )
        ]
        self._keys = np.sort(np.concatenate([table.keys() for table in tables]))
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
        firsts, groups, choices = switch_operands(batch)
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
