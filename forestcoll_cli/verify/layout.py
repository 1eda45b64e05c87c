"""Cuts every buffer into cells: the largest pieces that no operation of a launch divides."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate
from math import gcd
from typing import NamedTuple

from forestcoll_cli.targets.program import Buffer, Launch, Move, Op, Pipeline, Program, Step

_LEAST_BUDGET = 1 << 21
_BUDGET_PER_OPERAND = 32


class TooLargeError(Exception):
    """Executing the launch would cost far more than the size of the file warrants."""


class Extent(NamedTuple):
    """All that decides which part of its operands a Move covers in each pass."""

    chunks: int
    share: tuple[int, int]
    unit: int
    """Zero outside a pipeline."""


Window = tuple[tuple[int, ...], int]
"""What a pass covers: for each Buffer the cells to skip from an operand's start, then a count."""


class Layout:
    """Numbers the cells of all ranks. In place, input and output share theirs."""

    def __init__(self, program: Program, launch: Launch) -> None:
        self._program = program
        self._chunk = launch.chunk_bytes
        operands = self._count_operands()
        self._slot = self._wrapping_slot(operands)
        self._period = gcd(self._chunk, self._slot or 0)
        spans = {extent: list(self._spans(extent)) for extent in operands}
        edges = {edge for passes in spans.values() for span in passes for edge in span[1:]}
        cuts = sorted({edge % self._period for edge in edges} | {0})
        self._cuts = {cut: number for number, cut in enumerate(cuts)}
        self.per_chunk = self._cells(self._chunk)
        per_slot = self._cells(min(self._chunk, self._slot or self._chunk))
        self.strides = (self.per_chunk, self.per_chunk, per_slot, per_slot)
        """Cells from one chunk to the next, for each Buffer."""
        self.windows: dict[tuple[int, tuple[int, int], int], list[Window]] = {
            extent: [self._window(*span) for span in passes] for extent, passes in spans.items()
        }
        self._place_buffers(launch.in_place)
        visits = sum(
            times * count for extent, times in operands.items() for _, count in self.windows[extent]
        )
        self._spend(max(visits, self.cells))

    def cells_of(self, rank: int, buffer: Buffer) -> range:
        first = self.bases[rank][buffer]
        return range(first, first + self._lengths(rank)[buffer] * self.strides[buffer])

    def locate(self, cell: int) -> tuple[int, Buffer, int]:
        """The rank, buffer and chunk of a cell; in place, it is named for the larger buffer."""
        rank = bisect_right(self._starts, cell) - 1
        holders = (buffer for buffer in Buffer if cell in self.cells_of(rank, buffer))
        buffer = max(holders, key=lambda buffer: self._lengths(rank)[buffer])
        return rank, buffer, (cell - self.bases[rank][buffer]) // self.strides[buffer]

    def describe(self, cell: int) -> str:
        rank, buffer, chunk = self.locate(cell)
        name = "packet" if buffer is Buffer.PACKETS else buffer.name.lower()
        return f"{name} chunk {chunk} of rank {rank}"

    def _count_operands(self) -> Counter[Extent]:
        """Also notes whether packets are used, and sets the budget and charges for the passes."""
        counts: dict[tuple[int, tuple[int, int], int], int] = {}
        self._packets = False
        listed = executed = 0
        for ops, unit, passes in self._stretches():
            listed += len(ops)
            executed += len(ops) * passes
            for op in ops:
                if type(op) is Move:
                    key, operands = (op.chunks, op.share, unit), len(op.sources) + len(op.targets)
                    self._packets |= op.packets
                elif type(op) is Step:
                    key, operands = (op.chunks, (0, 1), 0), len(op.sources) + 1
                else:
                    continue
                counts[key] = counts.get(key, 0) + operands
        self._budget = max(_LEAST_BUDGET, _BUDGET_PER_OPERAND * (listed + sum(counts.values())))
        self._spend(executed)
        return Counter({Extent(*key): count for key, count in counts.items()})

    def _stretches(self) -> Iterator[tuple[tuple[Op, ...], int, int]]:
        """Each list of operations, with its unit and number of passes."""
        for gpu in self._program.gpus:
            for block in gpu.blocks:
                yield block, 0, 1
                for op in block:
                    if type(op) is Pipeline:
                        yield op.body, op.unit, op.passes(self._chunk)

    def _spend(self, cost: int) -> None:
        if cost > self._budget:
            raise TooLargeError

    def _wrapping_slot(self, operands: Counter[Extent]) -> int | None:
        slot = self._program.scratch_slot
        piped = (extent.chunks // extent.share[1] for extent in operands if extent.unit)
        return slot if slot and max(piped, default=1) * self._chunk > slot else None

    def _spans(self, extent: Extent) -> Iterator[tuple[int, int, int]]:
        """For each pass: how far into the slice it is, and its first and end byte."""
        grain = self._program.alignment
        member, members = extent.share
        each, extra = divmod(extent.chunks * self._chunk // grain, members)
        first, end = ((n * each + min(n, extra)) * grain for n in (member, member + 1))
        if not extent.unit:
            yield 0, first, end
            return
        for start in range(first, end, extent.unit):
            yield start - first, start, min(start + extent.unit, end)

    def _cells(self, offset: int) -> int:
        periods, rest = divmod(offset, self._period)
        return periods * len(self._cuts) + self._cuts[rest]

    def _window(self, advance: int, first: int, end: int) -> Window:
        skip = self._cells(first)
        wrapped = self._cells(first - advance + advance % self._slot) if self._slot else skip
        return (skip, skip, wrapped, wrapped), self._cells(end) - skip

    def _lengths(self, rank: int) -> tuple[int, int, int, int]:
        shape, scratch = self._program.shape, self._program.gpus[rank].scratch_chunks
        return shape.input_chunks, shape.output_chunks, scratch, scratch * self._packets

    def _place_buffers(self, in_place: bool) -> None:
        self.bases: list[tuple[int, ...]] = []
        """The first cell of each Buffer, for each rank."""
        self._starts: list[int] = []
        self.cells = 0
        for rank in range(self._program.shape.gpus):
            start = self.cells
            lengths = zip(self._lengths(rank), self.strides, strict=True)
            inputs, outputs, scratch, packets = (chunks * stride for chunks, stride in lengths)
            if in_place:
                full = max(inputs, outputs)
                callers = [start + rank * cells % full for cells in (inputs, outputs)]
            else:
                full = inputs + outputs
                callers = [start, start + inputs]
            *ours, self.cells = accumulate((start + full, scratch, packets))
            self.bases.append((*callers, *ours))
            self._starts.append(start)
