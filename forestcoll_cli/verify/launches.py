"""Checks that a launch keeps clear of the caller's work around it, and of the next launch."""

from collections.abc import Iterator
from functools import reduce
from operator import or_

from forestcoll_cli.targets.findings import Findings, Kind
from forestcoll_cli.targets.program import Buffer, Place
from forestcoll_cli.verify.machine import Machine
from forestcoll_cli.verify.memory import is_published
from forestcoll_cli.verify.strand import Visit

ONE_SIZE = (
    "Scratch is protected from the next launch only chunk by chunk, so launches of different "
    "sizes on the same allocations need a synchronisation of all ranks between them."
)


class Boundaries:
    """Where the events of a finished run stand relative to each kernel's start and end."""

    def __init__(self, machine: Machine, findings: Findings) -> None:
        self._machine = machine
        self._findings = findings
        order = machine.order
        self._exits = [
            order.event([rank, *(strand.synced for strand in strands)])
            for rank, strands in enumerate(machine.strands)
        ]
        self._started = order.started_before()
        self._ending = order.ending_after(self._exits)
        self._earlier: dict[int, int] = {}

    def check_callers_buffers(self) -> None:
        for visit, place, writes in self._machine.exposures:
            owner = place[0]
            if not self._started[visit.start] >> owner & 1:
                problem = "before hearing that its kernel has started"
                self._report(Kind.ENTRY, visit, place, writes, problem)
            if self._waiting_for(visit, writes) >> owner & 1:
                continue
            if self._waiting_for(visit, False) >> owner & 1:
                problem = "and only a relaxed signal, which publishes no writes, says it is done"
                self._report(Kind.RELAXED, visit, place, writes, problem)
            else:
                problem = "and that rank's kernel can end before it is done"
                self._report(Kind.EXIT, visit, place, writes, problem)

    def check_barrier(self) -> None:
        """Counts balance in each launch, so a signal never stands in for a later launch's."""
        everyone = (1 << len(self._exits)) - 1
        for rank, end in enumerate(self._exits):
            if unheard := everyone & ~self._started[end]:
                late = (unheard & -unheard).bit_length() - 1
                message = f"rank {rank} can leave the barrier before rank {late} has entered it"
                self._findings.add(Kind.RESULT, message)

    def check_scratch(self, double: bool) -> list[str]:
        """A cell is safe if some kernel both ends after its last use and, in the launch that uses
        it next, starts before its first. Returns notes."""
        any_size = True
        for rank in range(len(self._exits)):
            starts, ends = set(), set()
            for cell, first, last, writes in self._scratch_uses(rank):
                started = self._started[first.start]
                if double:
                    started = self._started_a_launch_earlier(started)
                ended = self._waiting_for(last, writes)
                if not started & ended:
                    self._report_overlap(first, last, cell)
                starts.add(started)
                ends.add(ended)
            any_size = any_size and all(start & end for start in starts for end in ends)
        return [] if any_size else [ONE_SIZE]

    def _scratch_uses(self, rank: int) -> Iterator[tuple[int, Visit, Visit, bool]]:
        """A cell, its first write, one of its last uses, and whether that one writes."""
        layout, memory = self._machine.layout, self._machine.memory
        for buffer in (Buffer.SCRATCH, Buffer.PACKETS):
            for cell in layout.cells_of(rank, buffer):
                first, writer = memory.first_writers[cell], memory.writers[cell]
                if first is None or writer is None:
                    continue
                for reader in memory.readers[cell] or ():
                    yield cell, first, reader, False
                if not is_published(writer, memory.readers[cell]):
                    yield cell, first, writer, True

    def _waiting_for(self, visit: Visit, strongly: bool) -> int:
        """The set of ranks whose kernels cannot end before the visit does."""
        gpus = len(self._exits)
        ranks = self._ending[visit.end]
        return ranks >> gpus if strongly else ranks & (1 << gpus) - 1

    def _started_a_launch_earlier(self, ranks: int) -> int:
        if ranks not in self._earlier:
            known = (self._started[end] for n, end in enumerate(self._exits) if ranks >> n & 1)
            self._earlier[ranks] = reduce(or_, known, 0)
        return self._earlier[ranks]

    def _report(self, kind: Kind, visit: Visit, place: Place, writes: bool, problem: str) -> None:
        owner, buffer, chunk = place
        access = f"{'writes' if writes else 'reads'} {buffer.name.lower()} chunk {chunk}"
        self._findings.add(kind, f"{visit.where()} {access} of rank {owner} {problem}")

    def _report_overlap(self, first: Visit, last: Visit, cell: int) -> None:
        if self._findings.has_room_for(Kind.ENTRY):
            self._findings.add(
                Kind.ENTRY,
                f"{first.where()} can write {self._machine.layout.describe(cell)} while "
                f"{last.where()} of an earlier launch still uses it",
            )
