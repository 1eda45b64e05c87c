"""Follows the values of a launch back to the inputs that they are made of."""

from typing import NamedTuple

import numpy as np

from forestcoll_cli.ir.program import Buffer
from forestcoll_cli.support.columns import Column, Mask, spread
from forestcoll_cli.verify.proof.event_trace import Conflicts, Hazard
from forestcoll_cli.verify.proof.execution import Execution

UNINITIALISED = -1
_TERMS_PER_BATCH = 1 << 20


class Terms(NamedTuple):
    """The inputs in some sums."""

    total: Column
    rank: Column
    position: Column
    """In cells of the rank's input, or UNINITIALISED."""


class Dataflow:
    """No value carries a set of ranks. Only the sums that end in an output are taken apart."""

    def __init__(self, run: Execution, root: int) -> None:
        self._run, self._root = run, root
        self._values, self._addends = run.trace.values, run.trace.addends
        self._first_addend = np.append(self._values.first_addend, np.int32(len(self._addends)))
        self._feeds = np.zeros((len(self._values), 2), np.int32)
        """For a value that went into a final sum: that sum plus one, and its turn from there."""

    def origins(self, value: Column, turn: Column) -> tuple[Column, Column]:
        """The sums and initial contents that these values are, or are copies of."""
        origin, turn, made = value.copy(), turn.copy(), value >= 0
        origin[made] = self._values.origin[value[made]]
        turn[made] += self._values.turn[value[made]]
        return origin, turn

    def inputs(self, cell: Column, turn: Column) -> tuple[Column, Column]:
        """The rank and position of the input that these cells held at first."""
        layout, program = self._run.layout, self._run.program
        length = program.shape.input_chunks * int(layout.strides[Buffer.INPUT])
        rank = np.minimum(cell // layout.per_rank, program.period - 1)
        position = cell - layout.bases[:, Buffer.INPUT][rank]
        loaded = (position >= 0) & (position < length)
        if program.shape.collective.from_root:
            loaded &= rank == self._root
        position = self.moved(np.where(loaded, position, UNINITIALISED), turn)
        return (rank + turn * program.period) % program.shape.gpus, position

    def moved(self, position: Column, turn: Column) -> Column:
        """Positions in the input, so many periods on."""
        resolved = self._run.resolved
        shift = int(resolved.shifts[Buffer.INPUT] * self._run.layout.strides[Buffer.INPUT])
        if resolved.turns == 1 or not shift:
            return position
        return np.where(
            position < 0, position, (position + turn * shift) % (shift * resolved.turns)
        )

    def totals(self, sums: Column) -> Column:
        """The position that each sums once over every rank, or else a negative number."""
        gpus = self._run.program.shape.gpus
        self._run.layout.spend(len(sums) * gpus // 16)
        positions = [sums[:0]]
        for first in range(0, len(sums), step := max(1, _TERMS_PER_BATCH // gpus)):
            batch = sums[first : first + step]
            terms, too_long = self.terms(batch, gpus)
            table = np.full((len(batch), gpus), UNINITIALISED, np.int32)
            table[terms.total, terms.rank] = terms.position
            is_total = (table == table[:, :1]).all(axis=1) & ~too_long
            positions.append(np.where(is_total, table[:, 0], UNINITIALISED))
        return np.concatenate(positions)

    def terms(self, sums: Column, most: int) -> tuple[Terms, Mask]:
        """Also says which sums have more than `most` terms. Those are left unfinished."""
        total, value, turn = np.arange(len(sums)), sums, np.zeros(len(sums), np.int32)
        lengths, found = np.ones(len(sums), np.int64), []
        while len(value):
            self._feeds[value, 0], self._feeds[value, 1] = sums[total] + 1, turn
            first = self._first_addend[value]
            counts = self._first_addend[value + 1] - first
            np.add.at(lengths, total, counts - np.int64(1))
            rows, nth = spread(counts * (lengths[total] <= most))
            addends = self._addends[first[rows] + nth]
            total, value = total[rows], addends.value
            turn = (turn[rows] + addends.turn) % self._run.resolved.turns
            made = value >= 0
            found.append((total[~made], ~value[~made], turn[~made]))
            total, value, turn = total[made], value[made], turn[made]
        total, cell, turn = map(np.concatenate, zip(*found, strict=True))
        return Terms(total, *self.inputs(cell, turn)), lengths > most

    def orders(self, conflicts: Conflicts) -> Mask:
        """Whether each is a write of something made from the earlier access. False means unknown.

        An allreduce overwrites addends with totals from across the cluster. Every step of the data
        flow between them is a conflict too, so the long path needs no search of its own.
        """
        # A packet publishes no write but its own.
        hazards = Hazard.LATER_WRITES, Hazard.LATER_WRITES | (not self._run.resolved.has_packets)
        overwrites = (conflicts.hazard == hazards[0]) | (conflicts.hazard == hazards[1])
        rows = np.flatnonzero(overwrites & (conflicts.cell < self._run.layout.first_scratch))
        earlier, value, turn = conflicts.earlier[rows], conflicts.later[rows], conflicts.turn[rows]
        origin, turns = self._values.origin[value], self._run.resolved.turns
        ordered = np.zeros(len(conflicts), bool)
        total, its_turn = self._feeds[earlier].T
        is_aligned = (self._values.turn[value] + its_turn - turn) % turns == 0
        ordered[rows] = (total > 0) & (total - 1 == origin) & is_aligned & (earlier != value)
        # A chunk that is received again is a copy of a copy of the one that was sent.
        going = (origin == self._values.origin[earlier]) & (value > earlier) & ~ordered[rows]
        while going.any():
            rows, earlier, value, turn = rows[going], earlier[going], value[going], turn[going]
            copied = self._addends[self._first_addend[value]]
            value, turn = copied.value, (turn - copied.turn) % turns
            ordered[rows] = (value == earlier) & (turn == 0)
            going = value > earlier
        return ordered
