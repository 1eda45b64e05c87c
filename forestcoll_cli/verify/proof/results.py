"""What each collective must end with, and must leave alone."""

from collections.abc import Iterator

import numpy as np

from forestcoll_cli.ir.program import Buffer, Shape
from forestcoll_cli.support.columns import Column, offsets, spread
from forestcoll_cli.targets.findings import MOST_OF_A_KIND, Findings, Kind
from forestcoll_cli.verify.proof.execution import Execution
from forestcoll_cli.verify.proof.values import UNINITIALISED, Dataflow

CLOBBERED_INPUT = "In place, it overwrites parts of the input that lie outside the rank's output."

_ALL_RANKS = -1
_RANKS_SHOWN = 8
_REPEATED = "a sum that counts a rank twice"


def check_initialised(run: Execution, dataflow: Dataflow, findings: Findings) -> None:
    addends = run.trace.addends
    rows = np.flatnonzero(addends.value < 0)
    _, positions = dataflow.inputs(~addends.value[rows], addends.turn[rows])
    for row in rows[positions == UNINITIALISED][:MOST_OF_A_KIND]:
        reader = run.maker(int(np.searchsorted(run.trace.values.first_addend, row, "right")) - 1)
        cell = run.layout.describe(~addends.value[row])
        findings.add(Kind.UNINITIALISED, f"{reader} reads {cell} before any write")


class Results:
    def __init__(self, run: Execution, dataflow: Dataflow, root: int, findings: Findings) -> None:
        self._run, self._dataflow, self._root, self._findings = run, dataflow, root, findings
        self._shape, self._layout, self._cells = run.program.shape, run.layout, run.trace.cells
        self._per_chunk = int(run.layout.strides[Buffer.INPUT])
        self._written = self._cells.value >= 0

    def check(self) -> list[str]:
        """Returns notes."""
        collective, in_place = self._shape.collective, self._run.launch.in_place
        ranks = range(self._run.program.period)
        receivers = [self._root] if collective.to_root else ranks
        if collective.moves_data:
            self._check_outputs([*receivers])
        notes = []
        for rank in ranks:
            if not collective.moves_data:
                for buffer in (Buffer.INPUT, Buffer.OUTPUT):
                    self._forbid(self._writes(self._layout.cells_of(rank, buffer)))
            inputs = self._writes_outside(rank, Buffer.INPUT)
            if not in_place:
                self._forbid(inputs, "the caller still owns")
            if collective.to_root and collective.gathers and rank != self._root:
                self._forbid(self._writes_outside(rank, Buffer.OUTPUT), "only the root has")
            elif in_place and collective.from_root and collective.scatters and rank != self._root:
                self._forbid(inputs, "only the root has")
            elif in_place and len(inputs):
                notes = [CLOBBERED_INPUT]
            if self._run.resolved.has_packets:
                self._check_packets(rank)
        return notes

    def _check_outputs(self, ranks: list[int]) -> None:
        outputs = [self._layout.cells_of(rank, Buffer.OUTPUT) for rank in ranks]
        cells, dataflow, values = self._cells, self._dataflow, self._run.trace.values
        is_final = np.zeros(len(values), bool)
        held = [dataflow.origins(cells.value[output], cells.turn[output]) for output in outputs]
        for origin, _ in held:
            is_final[origin[origin >= 0]] = True
        sums = np.flatnonzero(is_final)
        totals = dataflow.totals(sums)
        expectations = _expectations(self._shape, ranks, self._root, self._per_chunk)
        for output, (origin, turn), expected in zip(outputs, held, expectations, strict=True):
            length = len(expected[0])
            self._forbid(self._writes(slice(output.start + length, output.stop)))
            origin, turn = origin[:length], turn[:length]
            rank, position = dataflow.inputs(np.maximum(~origin, 0), turn)
            if (summed := origin >= 0).any():
                its_totals = totals[np.searchsorted(sums, origin[summed])]
                rank[summed], position[summed] = (
                    _ALL_RANKS,
                    dataflow.moved(its_totals, turn[summed]),
                )
            wrong = (rank != expected[0]) | (position != expected[1])
            if wrong.any() and self._findings.has_room_for(Kind.RESULT):
                n = int(wrong.argmax())
                self._report(output.start, n, origin[n], turn[n], expected[0][n], expected[1][n])

    def _report(self, first: int, n: int, origin: int, turn: int, rank: int, position: int) -> None:
        gpus, dataflow = self._shape.gpus, self._dataflow
        if origin < 0:
            held = self._describe(*dataflow.inputs(np.array([~origin]), np.array([turn])))
        else:
            terms, too_long = dataflow.terms(np.array([origin]), 4 * gpus)
            ranks = (terms.rank + turn * self._run.program.period) % gpus
            positions = dataflow.moved(terms.position, np.array(turn))
            held = _REPEATED if too_long[0] else self._describe(ranks, positions)
        wanted = np.arange(gpus) if rank == _ALL_RANKS else np.array([rank])
        written = self._written[first + n]
        self._findings.add(
            Kind.RESULT,
            f"output chunk {n // self._per_chunk} of rank {first // self._layout.per_rank} ends "
            f"with {held}, not {self._describe(wanted, np.array([position]))}; "
            + (f"{self._run.writer(first + n)} writes it last" if written else "nothing writes it"),
        )

    def _describe(self, ranks: Column, positions: Column) -> str:
        present, absent = np.unique(ranks), np.setdiff1d(np.arange(self._shape.gpus), ranks)
        chunk = f"input chunk {positions[0] // self._per_chunk}"
        if (positions == UNINITIALISED).any():
            return "uninitialised data"
        if (positions != positions[0]).any():
            return "a sum of different chunks"
        if len(present) < len(ranks):
            return _REPEATED
        if len(ranks) == 1:
            return f"{chunk} of rank {ranks[0]}"
        if len(absent) >= len(ranks):
            return f"{chunk} summed over ranks {_listed(present)}"
        return f"{chunk} summed over all ranks" + f" but {_listed(absent)}" * bool(len(absent))

    def _writes(self, cells: slice) -> Column:
        written: Column = cells.start + np.flatnonzero(self._written[cells])
        return written

    def _writes_outside(self, rank: int, buffer: Buffer) -> Column:
        """The written cells of the input or output that are not also part of the other."""
        cells = self._writes(self._layout.cells_of(rank, buffer))
        other = self._layout.cells_of(rank, Buffer(1 - buffer))
        outside: Column = cells[(cells < other.start) | (cells >= other.stop)]
        return outside

    def _forbid(self, cells: Column, reason: str = "is no part of the result") -> None:
        if len(cells) and self._findings.has_room_for(Kind.RESULT):
            message = f"{self._run.writer(cells[0])} writes {self._layout.describe(cells[0])}"
            self._findings.add(Kind.RESULT, f"{message}, which {reason}")

    def _check_packets(self, rank: int) -> None:
        """Packet chunk c lies on scratch chunks 2c and 2c + 1."""
        layout, stride = self._layout, self._layout.strides[Buffer.SCRATCH]
        plain, packets = (self._writes(layout.cells_of(rank, kind)) for kind in list(Buffer)[2:])
        above = (plain - layout.bases[rank, Buffer.SCRATCH]) // (2 * stride)
        chunks = (packets - layout.bases[rank, Buffer.PACKETS]) // stride
        _, rivals, cells = np.intersect1d(above, chunks, return_indices=True)
        for rival, cell in zip(plain[rivals[:1]], packets[cells[:1]], strict=True):
            self._findings.add(
                Kind.TRAP,
                f"{self._run.writer(cell)} writes {layout.describe(cell)}, which lies on scratch "
                f"that {self._run.writer(rival)} fills with plain data",
            )


def _expectations(
    shape: Shape, ranks: list[int], root: int, per_chunk: int
) -> Iterator[tuple[Column, Column]]:
    """For each cell of each rank's output: whose input it holds, and which cell of that."""

    def cells(owners: Column, firsts: Column, chunks: Column) -> tuple[Column, Column]:
        run, offset = spread(chunks * per_chunk)
        return owners[run], firsts[run] * per_chunk + offset

    everyone = np.arange(shape.gpus)
    shards = np.array(shape.shards or [shape.chunks // shape.gpus] * shape.gpus)
    summed = _ALL_RANKS if shape.gpus > 1 else 0
    owner, starts = (
        np.array([root if shape.collective.from_root else summed]),
        offsets(shards),
    )
    if shape.sends:
        sent, incoming = [0] * shape.gpus, {rank: [(0, 0, 0)] for rank in ranks}
        for sender, receiver, chunks in shape.sends:
            incoming[receiver].append((sender, sent[sender], chunks))
            sent[sender] += chunks
        yield from (cells(*np.array(incoming[rank]).T) for rank in ranks)
    elif shape.collective.gathers:
        yield from [cells(everyone, 0 * everyone, shards)] * len(ranks)
    elif shape.collective.exchanges:
        yield from (
            cells(everyone, 0 * everyone + starts[r], 0 * everyone + shards[r]) for r in ranks
        )
    elif shape.collective.scatters:
        yield from (cells(owner, starts[[rank]], shards[[rank]]) for rank in ranks)
    else:
        yield from [cells(owner, starts[:1], np.array([shape.chunks]))] * len(ranks)


def _listed(ranks: Column) -> str:
    more = f" and {len(ranks) - _RANKS_SHOWN} more" if len(ranks) > _RANKS_SHOWN else ""
    return ", ".join(map(str, ranks[:_RANKS_SHOWN])) + more
