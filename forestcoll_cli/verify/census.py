"""Totals over a Program's operations, gathered one GPU at a time."""

from collections import defaultdict
from typing import NamedTuple, TypeVar

from forestcoll_cli.targets.program import (
    Barrier,
    Block,
    Buffer,
    Counter,
    Gpu,
    Move,
    Pipeline,
    Post,
    Step,
    Take,
    Via,
    place_name,
)
from forestcoll_cli.topology.traffic import Traffic

Key = TypeVar("Key")
Site = tuple[int, int, str, str]
"""The rank, block, step and name of an operation."""


class Phase(NamedTuple):
    """A stretch of a block: a pipeline's body, or the operations between pipelines."""

    earlier_pipelines: int
    unit: int = 0
    """Zero outside a pipeline."""
    chunks: int = 0

    def passes(self, chunk_bytes: int) -> int:
        return -(-self.chunks * chunk_bytes // self.unit) if self.unit else 1


class Census:
    def __init__(self) -> None:
        self.blocks = 0
        """The most on one GPU."""
        self.longest_operand = 1
        self.slicings: set[int] = set()
        """The numbers of slices that operands are cut into."""
        self.credits = 0
        """The largest initial value of a semaphore."""
        self.counters_only = True
        """Whether blocks wait on nothing but counters: no barrier, and no packet."""
        self.surplus: dict[Phase, dict[Counter, tuple[int, Site]]] = defaultdict(dict)
        """For each counter whose posts and takes differ in a phase: by how many, and where."""
        self.scratch: dict[Buffer, tuple[int, int]] = {}
        """The first and the end chunk of plain scratch and of packets, outside pipelines."""
        self._pairs: dict[tuple[int, int], float] = defaultdict(float)
        self._to_switch: dict[int, float] = defaultdict(float)
        self._from_switch: dict[int, float] = defaultdict(float)

    @property
    def pipelines(self) -> set[tuple[int, int]]:
        """The distinct (unit, chunks)."""
        return {(phase.unit, phase.chunks) for phase in self.surplus if phase.unit}

    @property
    def longest_pipeline(self) -> int:
        """In chunks."""
        return max((chunks for _, chunks in self.pipelines), default=1)

    def add(self, gpu: Gpu) -> None:
        self.blocks = max(self.blocks, len(gpu.blocks))
        self.credits = max((self.credits, *gpu.semaphores))
        for number, block in enumerate(gpu.blocks):
            self._add_ops(block, gpu.rank, number, Phase(0))

    def absorb(self, later: "Census") -> None:
        """Adds the totals of further GPUs."""
        self.blocks = max(self.blocks, later.blocks)
        self.longest_operand = max(self.longest_operand, later.longest_operand)
        self.slicings |= later.slicings
        self.credits = max(self.credits, later.credits)
        self.counters_only &= later.counters_only
        for phase, counters in later.surplus.items():
            surplus = self.surplus[phase]
            for counter, (change, site) in counters.items():
                earlier, site = surplus.pop(counter, (0, site))
                if earlier + change:
                    surplus[counter] = (earlier + change, site)
        for buffer, (first, end) in later.scratch.items():
            self._cover(buffer, first, end)
        _add_to(self._pairs, later._pairs)
        _add_to(self._to_switch, later._to_switch)
        _add_to(self._from_switch, later._from_switch)

    def traffic(self, chunks: float) -> Traffic:
        return Traffic(
            {pair: amount / chunks for pair, amount in sorted(self._pairs.items())},
            {rank: amount / chunks for rank, amount in sorted(self._to_switch.items())},
            {rank: amount / chunks for rank, amount in sorted(self._from_switch.items())},
        )

    def unbalanced(self, chunk_bytes: int) -> list[tuple[Counter, int, str]]:
        """Counters whose posts and takes differ over a launch: by how many, and an operation."""
        totals: dict[Counter, int] = defaultdict(int)
        sites: dict[tuple[Counter, bool], Site] = {}
        for phase, counters in self.surplus.items():
            for counter, (surplus, site) in counters.items():
                totals[counter] += surplus * phase.passes(chunk_bytes)
                sites.setdefault((counter, surplus > 0), site)
        return [
            (counter, total, place_name(*sites[counter, total > 0]))
            for counter, total in totals.items()
            if total
        ]

    def _add_ops(self, ops: Block, rank: int, block: int, phase: Phase) -> None:
        surplus = self.surplus[phase]
        for op in ops:
            if type(op) is Post or type(op) is Take:
                change = 1 if type(op) is Post else -1
                for counter in op.counters:
                    earlier = surplus.pop(counter, None)
                    if earlier is None:
                        surplus[counter] = (change, (rank, block, op.step, op.name))
                    elif earlier[0] + change:
                        surplus[counter] = (earlier[0] + change, earlier[1])
            elif type(op) is Move:
                self._add_move(op, rank)
                for _, buffer, first in () if phase.unit else op.sources + op.targets:
                    if buffer >= Buffer.SCRATCH:
                        self._cover(buffer, first, first + op.chunks)
            elif type(op) is Step:
                self.longest_operand = max(self.longest_operand, op.chunks)
                if op.send:
                    self._pairs[rank, op.send.receiver] += op.chunks
            elif type(op) is Pipeline:
                self._add_ops(op.body, rank, block, Phase(phase[0], op.unit, op.chunks))
                phase = Phase(phase.earlier_pipelines + 1)
                surplus = self.surplus[phase]
            elif type(op) is Barrier:
                self.counters_only = False

    def _cover(self, buffer: Buffer, first: int, end: int) -> None:
        known = self.scratch.get(buffer, (first, end))
        self.scratch[buffer] = min(known[0], first), max(known[1], end)

    def _add_move(self, move: Move, rank: int) -> None:
        if move.chunks > self.longest_operand:
            self.longest_operand = move.chunks
        self.slicings.add(move.share[1])
        amount = move.chunks / move.share[1]
        if move.packets:
            amount *= 2
            self.counters_only = False
        if move.via > Via.PORT:
            self._add_switched(move, rank, amount)
            return
        for owner, _, _ in move.sources:
            if owner != rank:
                self._pairs[owner, rank] += amount
        for owner, _, _ in move.targets:
            if owner != rank:
                self._pairs[rank, owner] += amount

    def _add_switched(self, move: Move, rank: int, amount: float) -> None:
        if move.via is Via.SWITCH_SUM:
            for owner, _, _ in move.sources:
                self._to_switch[owner] += amount
            self._from_switch[rank] += amount
        self._to_switch[rank] += amount
        for owner, _, _ in move.targets:
            self._from_switch[owner] += amount


def _add_to(totals: dict[Key, float], amounts: dict[Key, float]) -> None:
    for key, amount in amounts.items():
        totals[key] += amount
