"""Where a collective's chunks lie in the caller's buffers."""

from dataclasses import dataclass

import numpy as np

from forestcoll_cli.ir.program import Buffer, Shape
from forestcoll_cli.ir.schedule import Schedule
from forestcoll_cli.support.columns import (
    Column,
    Mask,
    Table,
    offsets,
    run_starts,
    sort_order,
    spread,
)
from forestcoll_cli.targets.shapes import shape_of


@dataclass(frozen=True, eq=False)
class Places(Table):
    """Where runs of chunks start."""

    buffer: Column
    index: Column

    @staticmethod
    def within(buffer: int, index: Column) -> "Places":
        return Places(np.full(len(index), buffer, np.uint8), index)

    def where(self, keep: Mask, others: "Places") -> "Places":
        return Places(
            np.where(keep, self.buffer, others.buffer), np.where(keep, self.index, others.index)
        )

    def matches(self, others: "Places") -> Mask:
        same: Mask = (self.buffer == others.buffer) & (self.index == others.index)
        return same


@dataclass(frozen=True, eq=False)
class Parts(Table):
    """The shards, or what each rank of an all-to-all has for each other, in order of chunk."""

    first: Column
    length: Column
    owner: Column
    """In an all-to-all, the receiver."""
    offset: Column
    """In the owner's buffer of one shard, or in its output."""


def shape_for(schedule: Schedule) -> Shape:
    name = schedule.collective + "v" * (not schedule.is_regular)
    return shape_of(name, schedule.gpu_count, schedule.chunks, schedule.shards, schedule.sends)


def parts_of(schedule: Schedule) -> Parts:
    gpus, chunks = schedule.gpu_count, schedule.chunks
    if not schedule.collective.exchanges:
        length = np.array(schedule.shards or [chunks // gpus] * gpus)
        return Parts(offsets(length)[:-1], length, np.arange(gpus), np.zeros(gpus, int))
    sender, owner = np.divmod(np.arange(gpus * gpus), gpus)
    length = np.full(gpus * gpus, chunks // gpus)
    if schedule.sends:
        sender, owner, length = np.array(schedule.sends).T
    first = sender * chunks + running_totals(sender, length)
    return Parts(first, length, owner, running_totals(owner, length))


def running_totals(group: Column, amounts: Column) -> Column:
    """For each row, the sum of the amounts of the earlier rows of its group."""
    order = sort_order(group)
    before, totals = offsets(amounts[order])[:-1], np.empty(len(group), np.int64)
    totals[order] = before - np.maximum.accumulate(before * run_starts(group[order]))
    return totals


class Buffers:
    """In place, one buffer is part of the other, and places name only the larger.

    Not so in a gather or scatter, where only the root has the larger.
    """

    def __init__(self, schedule: Schedule, in_place: bool) -> None:
        self._schedule, self._in_place = schedule, in_place
        self._collective, self.shape = schedule.collective, shape_for(schedule)
        self._aliased = in_place and not schedule.collective.is_personal
        self._parts = parts_of(schedule)
        self._is_split = self._collective.scatters or self._collective.exchanges
        """Whether each chunk ends on one GPU that depends on the chunk."""

    def input(self, chunk: Column) -> Places:
        """Where a GPU that contributes to a chunk keeps its contribution."""
        if not self._collective.gathers:
            return Places.within(Buffer.INPUT, chunk % self.shape.input_chunks)
        if self._aliased:
            return Places.within(Buffer.OUTPUT, chunk)
        return Places.within(Buffer.INPUT, self._offset(chunk))

    def output(self, chunk: Column) -> Places:
        """Where a GPU that ends with a chunk must leave it."""
        if self._aliased and not self._collective.gathers:
            return Places.within(Buffer.INPUT, chunk)
        return Places.within(Buffer.OUTPUT, self._offset(chunk) if self._is_split else chunk)

    def ends_with(self, rank: Column, chunk: Column) -> Mask:
        if self._collective.to_root:
            return np.equal(rank, self._schedule.root)
        if self._is_split:
            return np.equal(rank, self._parts.owner[self._part(chunk)])
        return np.ones(len(rank), bool)

    def kept(self) -> tuple[Column, Column]:
        """Each chunk that starts in a GPU's input and belongs in its output: ranks, and chunks."""
        schedule, parts, collective = self._schedule, self._parts, self._collective
        whole = Parts(*np.array([[0], [schedule.chunks], [schedule.root], [0]]))
        if schedule.gpu_count == 1 and collective.moves_data:
            parts = whole
        elif collective.exchanges:
            parts = parts[parts.first // schedule.chunks == parts.owner]
        elif self._in_place or collective.reduces or not collective.moves_data:
            parts = whole[:0]
        elif collective.has_root:
            parts = parts[parts.owner == schedule.root] if collective.has_shards else whole
        else:
            parts = parts[: schedule.period]
        part, position = spread(parts.length)
        return parts.owner[part], parts.first[part] + position

    def _part(self, chunk: Column) -> Column:
        return np.searchsorted(self._parts.first, chunk, side="right") - 1

    def _offset(self, chunk: Column) -> Column:
        part = self._part(chunk)
        return chunk - self._parts.first[part] + self._parts.offset[part]
