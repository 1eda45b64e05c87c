"""Cuts every buffer into cells: the largest pieces that no operation of a launch divides."""

from math import gcd
from typing import NamedTuple

import numpy as np

from forestcoll_cli.ir.program import Buffer, Role
from forestcoll_cli.support.columns import Column, distinct_rows, offsets
from forestcoll_cli.targets.resolved import Extent, Resolved

_LEAST_BUDGET, _MOST_BUDGET = 1 << 21, 1 << 28
_BUDGET_PER_CHUNK = 32
_LONGEST_RUN = 71


class OverBudgetError(Exception):
    """Executing the launch would cost far more than the size of the file warrants."""


class Launch(NamedTuple):
    """What a call and its runtime add to a Program."""

    size: int
    """In bytes of the full buffer."""
    in_place: bool
    slot: int = 0
    """The bytes after which a pipeline's operands in scratch wrap around, if any do."""
    passes: int = 0
    """Makes it abstract: every pipeline has so many, and pass n moves part n of every chunk."""
    chunks_per_slot: int = 1
    """How much of an XML step fits one FIFO slot."""


def wrapping_slot(resolved: Resolved, shared_bytes: int, size: int) -> int:
    """The bytes that shared scratch gives each chunk, if a pipeline outgrows them at that size."""
    program, slot = resolved.program, resolved.program.scratch_slot(shared_bytes)
    longest = size // program.shape.chunks * int(resolved.sections.chunks.max(initial=1))
    return slot if longest > slot else 0


def slot_widths(resolved: Resolved) -> Column:
    """For each rank and index into scratch, the longest operand that starts there."""
    program, operands = resolved.program, resolved.program.operands
    staged = operands[(operands.buffer == Buffer.SCRATCH) & (operands.role <= Role.TARGET)]
    widths = np.zeros((program.period, resolved.reach[:, Buffer.SCRATCH].max() + 1), np.int32)
    np.maximum.at(widths, (staged.rank % program.period, staged.index), staged.chunks)
    return widths


class Layout:
    """Numbers the cells of the listed ranks. In place, input and output share theirs."""

    def __init__(self, resolved: Resolved, launch: Launch) -> None:
        self._resolved, self._launch = resolved, launch
        program, counts = resolved.program, resolved.operands_with
        listed = sum(times * min(extent.chunks, _LONGEST_RUN) for extent, times in counts.items())
        budget = _BUDGET_PER_CHUNK * (len(program.ops) + listed)
        self._budget = min(max(budget, _LEAST_BUDGET), _MOST_BUDGET)
        self.index = program.operands.index
        """Each operand's first chunk."""
        windows = self._abstract_windows() if launch.passes else self._real_windows()
        self.first_window = offsets(np.array([*map(len, windows)], int))
        self.windows = np.concatenate([np.zeros((0, 4), int), *windows])
        moved = zip(counts.values(), windows, strict=True)
        self.spend(sum(times * int(passes[:, 2].sum()) for times, passes in moved))
        self._place_buffers()

    def spend(self, cost: float) -> None:
        if cost > self._budget:
            raise OverBudgetError

    def cells_of(self, rank: int, buffer: Buffer) -> slice:
        first = int(self.bases[rank, buffer])
        return slice(first, first + int(self._lengths[rank, buffer]))

    def first_cells(self, rows: Column) -> Column:
        """Of these operands, as their owner's listed copy numbers them."""
        program, buffer = self._resolved.program, self._resolved.program.operands.buffer[rows]
        turn, rank = np.divmod(program.operands.rank[rows], program.period)
        index = self.index[rows] - turn * self._resolved.shifts[buffer]
        index[index < 0] += program.shape.chunks
        cells: Column = self.bases[rank, buffer] + index * self.strides[buffer]
        return cells

    def owners(self, cells: Column) -> Column:
        in_scratch = np.searchsorted(self.bases[:, Buffer.SCRATCH], cells, "right") - 1
        return np.where(cells < self.first_scratch, cells // self.per_rank, in_scratch)

    def locate(self, cell: int) -> tuple[int, Buffer, int]:
        """The rank, buffer and chunk of a cell; in place, it is named for the larger buffer."""
        rank = int(self.owners(np.array(cell)))
        offset, lengths = cell - self.bases[rank], self._lengths[rank]
        buffer = Buffer(int(np.argmax(lengths * ((offset >= 0) & (offset < lengths)))))
        return rank, buffer, int(offset[buffer] // self.strides[buffer])

    def describe(self, cell: int) -> str:
        rank, buffer, chunk = self.locate(cell)
        name = "packet" if buffer is Buffer.PACKETS else buffer.name.lower()
        return f"{name} chunk {chunk} of rank {rank}"

    def _abstract_windows(self) -> list[Column]:
        passes = self._launch.passes
        self.strides = np.full(len(Buffer), passes)
        skips = [(iteration, 0 if self._launch.slot else iteration) for iteration in range(passes)]
        return [
            np.array(
                [(*skip, chunks, passes) for skip in skips]
                if unit
                else [(0, 0, chunks * passes, 1)]
            )
            for chunks, _, _, unit in self._resolved.extents
        ]

    def _real_windows(self) -> list[Column]:
        resolved, slot = self._resolved, self._launch.slot
        chunk, sections = self._launch.size // resolved.program.shape.chunks, resolved.sections
        iterations = sections.chunks * float(chunk) / np.maximum(sections.unit, 1)
        self.spend(iterations @ (1 + np.diff(sections.first_op, append=len(resolved.program.ops))))
        edges = [self._edges(extent, chunk) for extent in resolved.extents]
        period = gcd(chunk, slot)
        cuts = np.concatenate([[0], *edges]) % period
        cuts = cuts[distinct_rows(cuts)]

        def cells(offset: Column) -> Column:
            return offset // period * len(cuts) + np.searchsorted(cuts, offset % period)

        self.strides = cells(np.array([chunk] * 2 + [min(chunk, slot or chunk)] * 2))
        windows = []
        for edge in edges:
            wrapped = edge[0] + (edge - edge[0]) % slot if slot else edge
            skips, counts = (cells(edge[:-1]), cells(wrapped[:-1])), np.diff(cells(edge))
            windows.append(np.column_stack([*skips, counts, np.ones_like(counts)]))
        return windows

    def _edges(self, extent: Extent, chunk: int) -> Column:
        """The byte at which each pass starts, and then the end."""
        grain = self._resolved.program.header.alignment
        each, extra = divmod(extent.chunks * chunk // grain, extent.members)
        first, end = (
            (n * each + min(n, extra)) * grain for n in (extent.member, extent.member + 1)
        )
        return np.append(np.arange(first, end, extent.unit) if extent.unit else first, end)

    def _place_buffers(self) -> None:
        program, launch = self._resolved.program, self._launch
        chunks = self._resolved.reach.copy()
        chunks[:, :2] = program.shape.input_chunks, program.shape.output_chunks
        if launch.passes and launch.slot and self._resolved.sections.chunks.max() > 1:
            self.spend(program.period * int(chunks[:, Buffer.SCRATCH].max()))
            chunks[:, Buffer.SCRATCH] = self._separate_slots()
        self._lengths = chunks * self.strides
        inputs, outputs = self._lengths[0, :2].tolist()
        self.per_rank = max(inputs, outputs) if launch.in_place else inputs + outputs
        self.first_scratch = self.per_rank * program.period
        ranks = np.arange(program.period)[:, None]
        within = ranks * [inputs, outputs] % self.per_rank if launch.in_place else [0, inputs]
        ours = self.first_scratch + offsets(self._lengths[:, 2:].ravel())
        self.bases = np.hstack([ranks * self.per_rank + within, ours[:-1].reshape(-1, 2)])
        self.cells = int(ours[-1])
        self.spend(self.cells)

    def _separate_slots(self) -> Column:
        """Gives each slot a chunk for each that wraps in it. Returns each rank's total."""
        program, operands = self._resolved.program, self._resolved.program.operands
        widths = slot_widths(self._resolved)
        ends: Column = np.cumsum(widths, axis=1)
        rows = np.flatnonzero((operands.buffer == Buffer.SCRATCH) & (operands.role <= Role.TARGET))
        self.index = self.index.copy()
        self.index[rows] = (ends - widths)[operands.rank[rows] % program.period, self.index[rows]]
        return ends[:, -1]
