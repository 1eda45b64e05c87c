"""Executes a Program once, in one order that its waits allow.

No operation chooses between alternatives, so every order deadlocks or none does; and if no two
accesses race, every order leaves the same data.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

from forestcoll_cli.targets.findings import Findings, Kind
from forestcoll_cli.targets.program import (
    Barrier,
    Block,
    Buffer,
    Flush,
    Launch,
    Move,
    Pipeline,
    Place,
    Post,
    Program,
    Step,
    Sync,
    Take,
)
from forestcoll_cli.verify.counters import Counters
from forestcoll_cli.verify.fifos import Steps
from forestcoll_cli.verify.layout import Layout
from forestcoll_cli.verify.memory import Memory, Value, add
from forestcoll_cli.verify.order import Order
from forestcoll_cli.verify.scheduler import Coroutine, Need, Scheduler
from forestcoll_cli.verify.strand import NOT_YET, Strand, Visit

_SCRATCH, _PACKETS = Buffer.SCRATCH, Buffer.PACKETS


class Machine:
    def __init__(self, program: Program, launch: Launch, findings: Findings) -> None:
        self.layout = Layout(program, launch)
        self.order = Order(len(program.gpus))
        self.memory = Memory(self.layout, self.order, findings)
        self._scheduler = Scheduler()
        self.counters = Counters(program, self.order, self._scheduler)
        self.strands = [
            [Strand(gpu.rank, number, synced=gpu.rank) for number in range(len(gpu.blocks))]
            for gpu in program.gpus
        ]
        self.exposures: list[tuple[Visit, Place, bool]] = []
        """Each access to an input or output by a peer or a port, and whether it writes."""
        self._program = program
        self._launch = launch
        self._findings = findings
        steps = Steps(program, launch, self.strands, self.memory, self._scheduler)
        self._handlers: dict[type, Callable[[Strand, Any], Coroutine | None]] = {
            Move: self._move,
            Post: self.counters.post,
            Take: self.counters.take,
            Flush: self._flush,
            Sync: self.counters.sync,
            Barrier: self.counters.barrier,
            Pipeline: self._pipeline,
            Step: steps.run,
        }

    def run(self) -> dict[Strand, Need]:
        """Returns the blocks that never finish."""
        for gpu, strands in zip(self._program.gpus, self.strands, strict=True):
            for block, strand in zip(gpu.blocks, strands, strict=True):
                self._scheduler.start(strand, self._block(strand, block))
        return self._scheduler.run()

    def _block(self, strand: Strand, block: Block) -> Coroutine:
        yield from self._sequence(strand, block)
        self.counters.sync(strand)

    def _sequence(self, strand: Strand, ops: Block) -> Coroutine:
        handlers = self._handlers
        for op in ops:
            strand.op = op
            if waits := handlers[type(op)](strand, op):
                yield from waits

    def _pipeline(self, strand: Strand, op: Pipeline) -> Coroutine:
        strand.unit = op.unit
        for lap in range(op.passes(self._launch.chunk_bytes) if op.body else 0):
            strand.lap = lap
            yield from self._sequence(strand, op.body)
        strand.unit, strand.lap = 0, None

    def _flush(self, strand: Strand, op: Flush) -> None:
        if op.name == "flush" or self._launch.put_flushes:
            self.counters.flush(strand, op)

    def _move(self, strand: Strand, op: Move) -> Coroutine | None:
        skips, count = self.layout.windows[op.chunks, op.share, strand.unit][strand.lap or 0]
        bases, strides = self.layout.bases, self.layout.strides
        starts = [
            bases[rank][buffer] + chunk * strides[buffer] + skips[buffer]
            for rank, buffer, chunk in op.sources + op.targets
        ]
        if op.packets:
            return self._move_packets(strand, op, starts, count)
        if op.port:
            start = self.counters.begin_transfer(strand, op.thread, op.port)
            visit = Visit(strand, op, strand.lap, start, self.order.event((start,)))
            self.counters.end_transfer(strand, op.thread, op.port, visit.end)
        else:
            synced = strand.synced
            visit = Visit(strand, op, strand.lap, synced, NOT_YET, synced, starts, count)
            strand.unfinished.append(visit)
        if count:
            self._expose(visit, op)
        read, write = self.memory.read, self.memory.write
        addends, targets = starts[1 : len(op.sources)], starts[len(op.sources) :]
        if op.name in ("copy", "gstore") and starts[0] in targets:
            # A copy onto itself, like a multicast's echo, changes nothing that a reader could see.
            targets.remove(starts[0])
        for offset in range(count):
            value = read(visit, starts[0] + offset)
            for start in addends:
                value = add(value, read(visit, start + offset))
            for start in targets:
                write(visit, start + offset, value)
        return None

    def _expose(self, visit: Visit, op: Move) -> None:
        rank = None if op.port else visit.strand.rank
        for places, writes in ((op.sources, False), (op.targets, True)):
            for place in places:
                if place[1] < _SCRATCH and place[0] != rank:
                    self.exposures.append((visit, place, writes))

    def _move_packets(self, strand: Strand, op: Move, starts: list[int], count: int) -> Coroutine:
        """A packet orders only the data in it, so each cell gets an event of its own."""
        port, memory = op.port, self.memory
        start = self.counters.begin_transfer(strand, op.thread, port) if port else strand.synced
        sources = list(zip(op.sources, starts, strict=False))
        targets = list(zip(op.targets, starts[len(sources) :], strict=True))
        events = [start]
        for offset in range(count):
            parents = [start]
            for place, first in sources:
                if place[1] is _PACKETS and not port:
                    while (sender := memory.writers[first + offset]) is None:
                        yield ("packet", *self.layout.locate(first + offset))
                    parents.append(~sender.end)
            events.append(event := self.order.event(parents))
            since = None if port else start
            visit = Visit(strand, op, None, event, event, since, starts, count)
            if not port:
                strand.unfinished.append(visit)
            read_packet = memory.forward if port else memory.poll
            value = reduce(
                add,
                [
                    (read_packet if place[1] is _PACKETS else memory.read)(visit, first + offset)
                    for place, first in sources
                ],
            )
            for place, first in targets:
                write = self._write_packet if place[1] is _PACKETS else memory.write
                write(visit, first + offset, value)
        if port:
            self.counters.end_transfer(strand, op.thread, port, self.order.event(events))

    def _write_packet(self, visit: Visit, cell: int, value: Value) -> None:
        if earlier := self.memory.writers[cell]:
            self._findings.add(
                Kind.RACE,
                f"{earlier.where()} and {visit.where()} both write {self.layout.describe(cell)}; "
                "a launch has one flag, so a reader cannot tell their packets apart",
            )
            return
        self.memory.write(visit, cell, value)
        self._scheduler.wake(("packet", *self.layout.locate(cell)))
