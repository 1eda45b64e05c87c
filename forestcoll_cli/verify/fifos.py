"""Runs the Steps of an XML file over its FIFOs."""

from collections import defaultdict, deque

from forestcoll_cli.targets.program import Connection, Launch, Program, Step
from forestcoll_cli.verify.memory import Memory, Value, add
from forestcoll_cli.verify.scheduler import Coroutine, Scheduler
from forestcoll_cli.verify.strand import Strand, Visit

_Chunk = tuple[Value, int]
"""A value, and the event that made it."""

_ZERO: Value = (0, 0)


class Steps:
    """Free slots decide whether a Step can run, but order no data, since how far ahead a sender
    gets depends on the size. Chunks overtake within a Step, so each gets an event of its own."""

    def __init__(
        self,
        program: Program,
        launch: Launch,
        strands: list[list[Strand]],
        memory: Memory,
        scheduler: Scheduler,
    ) -> None:
        self._depth = program.fifo_slots
        self._per_slot = launch.chunks_per_slot
        self._strands = strands
        self._memory = memory
        self._scheduler = scheduler
        self._fifos: dict[Connection, deque[list[_Chunk]]] = defaultdict(deque)

    def run(self, strand: Strand, op: Step) -> Coroutine:
        parents: tuple[int, ...] = (strand.synced,)
        for block, position in op.awaits:
            finished = self._strands[strand.rank][block].finished
            while len(finished) <= position:
                yield ("step", strand.rank, block, position)
            parents += (finished[position],)
        inbox = self._fifos[op.receive] if op.receive else None
        outbox = self._fifos[op.send] if op.send else None
        done: list[_Chunk] = []
        while (first := len(done)) < op.chunks:
            while inbox is not None and not inbox:
                yield ("data", op.receive)
            while outbox is not None and len(outbox) == self._depth:
                yield ("room", op.send)
            if inbox is None:
                for offset in range(first, min(first + self._per_slot, op.chunks)):
                    done.append(self._chunk(strand, op, offset, parents, _ZERO))
            else:
                if len(inbox) == self._depth:
                    self._scheduler.wake(("room", op.receive))
                for value, sent in inbox.popleft():
                    done.append(self._chunk(strand, op, len(done), (*parents, sent), value))
            if outbox is not None:
                if not outbox:
                    self._scheduler.wake(("data", op.send))
                outbox.append(done[first:])
        self._finish(strand, done)

    def _chunk(
        self, strand: Strand, op: Step, offset: int, parents: tuple[int, ...], value: Value
    ) -> _Chunk:
        memory = self._memory
        event = memory.order.event(parents)
        visit = Visit(strand, op, None, event, event, strand.synced, (), 1)
        bases = memory.layout.bases[strand.rank]
        for _, buffer, chunk in op.sources:
            addend = memory.read(visit, source := bases[buffer] + chunk + offset)
            value = addend if value is _ZERO else add(value, addend)
        if op.target:
            _, buffer, chunk = op.target
            target = bases[buffer] + chunk + offset
            # In place, a copy onto itself changes nothing that a reader could see.
            if op.name != "cpy" or target != source:
                memory.write(visit, target, value)
        return value, event

    def _finish(self, strand: Strand, done: list[_Chunk]) -> None:
        if len(done) == 1:
            strand.synced = done[0][1]
        else:
            strand.synced = self._memory.order.event([event for _, event in done])
        self._scheduler.wake(("step", strand.rank, strand.block, len(strand.finished)))
        strand.finished.append(strand.synced)
