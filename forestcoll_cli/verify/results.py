"""What each collective starts from, and must end with."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

from forestcoll_cli.targets.findings import Findings, Kind
from forestcoll_cli.targets.program import Buffer, Shape
from forestcoll_cli.verify.layout import Layout
from forestcoll_cli.verify.memory import MISMATCHED, NOTHING, REPEATED, Memory, Value
from forestcoll_cli.verify.strand import Visit

CLOBBERED_INPUT = "In place, it overwrites parts of the input that lie outside the rank's output."

_FROM_ROOT = ("broadcast", "scatter")
_TO_ROOT = ("reduce", "gather")
_SPOILED = {
    NOTHING: "uninitialised data",
    MISMATCHED: "a sum of different chunks",
    REPEATED: "a sum that counts a rank twice",
}
_RANKS_SHOWN = 8

Run = tuple[int, int, int]
"""The set of ranks whose inputs are summed, the first chunk there, and the number of chunks."""


class Results:
    def __init__(self, shape: Shape, root: int, layout: Layout, memory: Memory) -> None:
        self._shape = shape
        self._root = root
        self._layout = layout
        self._memory = memory
        self._shards = shape.shards or (shape.chunks // shape.gpus,) * shape.gpus
        self._incoming: dict[int, list[Run]] = defaultdict(list)
        sent = [0] * shape.gpus
        for sender, receiver, chunks in shape.sends:
            self._incoming[receiver].append((1 << sender, sent[sender], chunks))
            sent[sender] += chunks

    def load_inputs(self) -> None:
        everyone = range(self._shape.gpus)
        for rank in (self._root,) if self._shape.collective in _FROM_ROOT else everyone:
            cells, own = self._layout.cells_of(rank, Buffer.INPUT), 1 << rank
            self._memory.values[cells.start : cells.stop] = [(n, own) for n in range(len(cells))]

    def check(self, in_place: bool, findings: Findings) -> list[str]:
        """Returns notes."""
        notes = set()
        for rank in range(self._shape.gpus):
            has_output = rank == self._root or self._shape.collective not in _TO_ROOT
            if self._shape.collective == "barrier":
                for buffer in (Buffer.INPUT, Buffer.OUTPUT):
                    self._check_intact(self._layout.cells_of(rank, buffer), findings)
            elif has_output:
                self._check_output(rank, findings)
            if not in_place:
                self._check_untouched(rank, Buffer.INPUT, "the caller still owns", findings)
            if self._shape.collective == "gather" and not has_output:
                self._check_untouched(rank, Buffer.OUTPUT, "only the root has", findings)
            elif in_place and self._shape.collective == "scatter" and rank != self._root:
                self._check_untouched(rank, Buffer.INPUT, "only the root has", findings)
            elif in_place and next(self._written(rank, Buffer.INPUT), None) is not None:
                notes.add(CLOBBERED_INPUT)
            self._check_packets(rank, findings)
        return list(notes)

    def _expected(self, rank: int) -> list[Value]:
        cells = self._layout.per_chunk
        return [
            (n, ranks)
            for ranks, first, chunks in self._runs(rank)
            for n in range(first * cells, (first + chunks) * cells)
        ]

    def _runs(self, rank: int) -> list[Run]:
        """What the rank's output is made of, in order."""
        shape, shards = self._shape, self._shards
        if shape.sends:
            return self._incoming[rank]
        if shape.collective in ("allgather", "gather"):
            return [(1 << owner, 0, chunks) for owner, chunks in enumerate(shards)]
        own = sum(shards[:rank]), shards[rank]
        if shape.collective == "alltoall":
            return [(1 << sender, *own) for sender in range(shape.gpus)]
        ranks = 1 << self._root if shape.collective in _FROM_ROOT else (1 << shape.gpus) - 1
        if shape.collective in ("reducescatter", "scatter"):
            return [(ranks, *own)]
        return [(ranks, 0, shape.chunks)]

    def _check_output(self, rank: int, findings: Findings) -> None:
        cells = self._layout.cells_of(rank, Buffer.OUTPUT)
        expected = self._expected(rank)
        cells, padding = cells[: len(expected)], cells[len(expected) :]
        self._check_intact(padding, findings)
        held = self._memory.values[cells.start : cells.stop]
        if held == expected:
            return
        wrong = next(n for n in range(len(cells)) if held[n] != expected[n])
        writer = self._memory.writers[cells[wrong]]
        findings.add(
            Kind.RESULT,
            f"output chunk {wrong // self._layout.per_chunk} of rank {rank} ends with "
            f"{self._describe(held[wrong])}, not {self._describe(expected[wrong])}; "
            + (f"{writer.where()} writes it last" if writer else "nothing writes it"),
        )

    def _check_intact(self, cells: range, findings: Findings) -> None:
        for cell in cells:
            if writer := self._memory.writers[cell]:
                message = f"{writer.where()} writes {self._layout.describe(cell)}"
                findings.add(Kind.RESULT, f"{message}, which is no part of the result")
                return

    def _written(self, rank: int, buffer: Buffer) -> Iterator[tuple[int, Visit]]:
        """The written cells of the input or output that are not also part of the other."""
        other = self._layout.cells_of(rank, Buffer(1 - buffer))
        for cell in self._layout.cells_of(rank, buffer):
            if (writer := self._memory.writers[cell]) and cell not in other:
                yield cell, writer

    def _check_untouched(self, rank: int, buffer: Buffer, reason: str, findings: Findings) -> None:
        for cell, writer in islice(self._written(rank, buffer), 1):
            message = f"{writer.where()} writes {self._layout.describe(cell)}, which {reason}"
            findings.add(Kind.RESULT, message)

    def _check_packets(self, rank: int, findings: Findings) -> None:
        """Packet chunk c lies on scratch chunks 2c and 2c + 1."""
        layout, writers = self._layout, self._memory.writers
        plain, stride = layout.cells_of(rank, Buffer.SCRATCH), layout.strides[Buffer.SCRATCH]
        for offset, cell in enumerate(layout.cells_of(rank, Buffer.PACKETS)):
            first = 2 * (offset - offset % stride)
            beneath = (writers[other] for other in plain[first : first + 2 * stride])
            if (writer := writers[cell]) and (rival := next(filter(None, beneath), None)):
                message = f"{writer.where()} writes {layout.describe(cell)}, which lies on scratch"
                findings.add(Kind.TRAP, f"{message} that {rival.where()} fills with plain data")
                return

    def _describe(self, value: Value) -> str:
        if value in _SPOILED:
            return _SPOILED[value]
        position, members = value
        ranks = [rank for rank in range(self._shape.gpus) if members >> rank & 1]
        absent = [rank for rank in range(self._shape.gpus) if not members >> rank & 1]
        chunk = f"input chunk {position // self._layout.per_chunk}"
        if len(ranks) == 1:
            return f"{chunk} of rank {ranks[0]}"
        if not absent:
            return f"{chunk} summed over all ranks"
        if len(absent) < len(ranks):
            return f"{chunk} summed over all ranks but {_listed(absent)}"
        return f"{chunk} summed over ranks {_listed(ranks)}"


def _listed(ranks: list[int]) -> str:
    more = f" and {len(ranks) - _RANKS_SHOWN} more" if len(ranks) > _RANKS_SHOWN else ""
    return ", ".join(map(str, ranks[:_RANKS_SHOWN])) + more
