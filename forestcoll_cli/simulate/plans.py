"""Records the operations of an MSCCL++ plan. Each port of a block is a strand of its own."""

from collections import Counter as Tally
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import pairwise

from forestcoll_cli.simulate.costs import Errand
from forestcoll_cli.simulate.recorder import REPEAT, Recorder, Strand
from forestcoll_cli.simulate.tape import Code, unpack
from forestcoll_cli.targets.program import (
    Barrier,
    Block,
    Buffer,
    Counter,
    Flush,
    Move,
    Pipeline,
    Place,
    Post,
    Program,
    Take,
    Via,
)

_ONE_AFTER_ANOTHER = ("put", "ppkt")
Slot = tuple[int, int]
"""A rank, and a chunk of packets in its scratch."""


class PlanRecorder:
    def __init__(self, recorder: Recorder, put_flushes: bool) -> None:
        self._recorder, self._costs, self._put_flushes = recorder, recorder.costs, put_flushes
        self._readers: dict[Slot, list[int]] = defaultdict(list)
        self._writers: Tally[Slot] = Tally()
        # A block does the same few things again and again.
        self._posts, self._takes = cache(self._spell_posts), cache(self._spell_takes)
        self._copies = cache(self._spell_copies)

    def record(self, program: Program) -> None:
        for gpu in program.gpus:
            for block in gpu.blocks:
                self._note_packets(block)
        for gpu in program.gpus:
            self._rank = rank = gpu.rank
            for number, initial in enumerate(gpu.semaphores):
                if initial:
                    self._recorder.initial[Counter("semaphore", rank, rank, number)] = initial
            for self._block, block in enumerate(gpu.blocks):
                own, ports = self._sequence(block, pipelined=False)
                self._recorder.add(Strand(rank, self._block), own)
                for port, code in ports.items():
                    self._recorder.add(Strand(rank, self._block, port.receiver), code)

    def _note_packets(self, block: Block) -> None:
        for op in block:
            if type(op) is Move and op.packets:
                self._writers.update(_slots(op.targets, op.chunks))
                for slot in () if op.port else _slots(op.sources, op.chunks):
                    self._readers[slot].append(id(op))

    def _sequence(self, ops: Block, pipelined: bool) -> tuple[list[int], dict[Counter, list[int]]]:
        recorder = self._recorder
        own: list[int] = []
        ports: dict[Counter, list[int]] = defaultdict(list)

        def queue(port: Counter, *words: int) -> None:
            bell = "proxy", port, self._block
            own.append(recorder.post(bell))
            ports[port] += recorder.take(bell), *words

        for previous, op in pairwise((None, *ops)):
            if type(op) is Move:
                scale = (1 if pipelined else op.chunks / op.share[1]) * (1 + op.packets)
                if op.port:
                    errand = Errand(op.name, self._rank, scale, 0, writes=(op.port.receiver,))
                    queue(op.port, recorder.work(errand), *self._packets_sent(op, op.targets))
                else:
                    own += self._move(
                        op, scale, type(previous) is Move and previous.step == op.step
                    )
            elif type(op) is Take:
                own += self._takes(op.counters)
            elif type(op) is Post and op.counters and op.counters[0].kind == "port":
                for port in op.counters:
                    follows_data = ports[port] and unpack(ports[port][-1])[0] == Code.WORK
                    queue(port, *self._posts((port,), not follows_data))
            elif type(op) is Post:
                own += self._posts(op.counters, op.relaxed)
            elif type(op) is Flush and (op.name == "flush" or self._put_flushes):
                for port in op.ports:
                    flushed = "flush", port, self._block
                    queue(port, recorder.post(flushed, 2 * self._costs.latency(*port[1:3])))
                own += [recorder.take(("flush", port, self._block)) for port in op.ports]
            elif type(op) is Barrier:
                own += self._copies(Errand("barrier", self._rank, 0))
                own.append(recorder.meet(("barrier", self._rank, op.number), op.blocks))
            elif type(op) is Pipeline:
                loop = recorder.loop(op.chunks, op.unit)
                body, queued = self._sequence(op.body, pipelined=True)
                for code, inner in ((own, body), *((ports[p], queued[p]) for p in queued)):
                    code += loop, *inner, REPEAT
        return own, ports

    def _move(self, op: Move, scale: float, continues: bool) -> list[int]:
        rank, nvls = self._rank, op.via > Via.PORT
        summed = op.via is Via.SWITCH_SUM
        reads = tuple([owner for owner, _, _ in op.sources if summed or owner != rank])
        writes = tuple([owner for owner, _, _ in op.targets if nvls or owner != rank])
        operands = 1 if nvls else max(len(op.sources), len(op.targets))
        copies = self._copies(
            Errand(op.name, rank, scale, operands, reads, writes, nvls, continues)
        )
        if not op.packets:
            return copies
        words = [
            self._recorder.take(("packets", slot, id(op)))
            for slot in _slots(op.sources, op.chunks)
            for _ in range(self._writers[slot] or 1)
        ]
        parts = [(target,) for target in op.targets] if len(copies) > 1 else [op.targets]
        for copy, targets in zip(copies, parts, strict=True):
            words += copy, *self._packets_sent(op, targets)
        return words

    def _packets_sent(self, op: Move, targets: tuple[Place, ...]) -> Iterator[int]:
        for slot in _slots(targets, op.chunks):
            delay = self._costs.latency(self._rank, slot[0]) if slot[0] != self._rank else 0
            for reader in self._readers[slot]:
                yield self._recorder.post(("packets", slot, reader), delay)

    def _spell_copies(self, errand: Errand) -> list[int]:
        errands = [errand]
        if errand.name in _ONE_AFTER_ANOTHER and len(errand.writes) == errand.operands:
            errands = [
                errand._replace(operands=1, writes=(peer,), continues=errand.continues or place > 0)
                for place, peer in enumerate(errand.writes)
            ]
        return list(map(self._recorder.work, errands))

    def _spell_posts(self, counters: tuple[Counter, ...], bare: bool) -> list[int]:
        protocol = "LL" if bare else "Simple"
        return [
            self._recorder.post(each, self._costs.latency(each.sender, each.receiver, protocol))
            for each in counters
        ]

    def _spell_takes(self, counters: tuple[Counter, ...]) -> list[int]:
        return list(map(self._recorder.take, counters))


def _slots(places: tuple[Place, ...], chunks: int) -> Iterator[Slot]:
    for rank, buffer, first in places:
        if buffer is Buffer.PACKETS:
            yield from ((rank, chunk) for chunk in range(first, first + chunks))
