"""Records the Steps of an XML file: FIFOs, dependencies, and a proxy for each network send."""

from collections import defaultdict
from collections.abc import Sequence
from typing import cast

from forestcoll_cli.simulate.costs import Errand
from forestcoll_cli.simulate.recorder import REPEAT, Recorder, Strand
from forestcoll_cli.targets.program import Connection, Gpu, Program, Step
from forestcoll_cli.targets.runtimes import PAYLOAD

_SLICES = {"Simple": 2, "LL": 1, "LL128": 1}
"""Simple hands a FIFO slot over in two halves."""

Words = tuple[int, ...]


class StepRecorder:
    """Every block runs its whole list again for each slot's worth of a chunk."""

    def __init__(
        self, recorder: Recorder, protocol: str, slot_bytes: int, chunks_per_slot: int
    ) -> None:
        self._recorder, self._costs = recorder, recorder.costs
        self._protocol, self._slices = protocol, _SLICES[protocol]
        self._loop = recorder.loop(1, slot_bytes)
        self._chunks_per_slot = chunks_per_slot

    def record(self, program: Program) -> None:
        self._depth = program.fifo_slots * self._slices
        for gpu in program.gpus:
            self._gpu(gpu)

    def _gpu(self, gpu: Gpu) -> None:
        recorder, blocks = self._recorder, cast(Sequence[Sequence[Step]], gpu.blocks)
        publishes: dict[tuple[int, int], list[int]] = defaultdict(list)
        waits: dict[tuple[int, int], list[int]] = defaultdict(list)
        for number, block in enumerate(blocks):
            for position, step in enumerate(block):
                for awaited in step.awaits:
                    counter = "block", awaited[0], len(recorder.counters)
                    publishes[awaited].append(recorder.post(counter, self._costs.operation))
                    waits[number, position].append(recorder.take(counter))
        for number, block in enumerate(blocks):
            own: list[int] = []
            proxies: dict[int, list[int]] = defaultdict(list)
            known: dict[tuple[object, ...], tuple[Words, Words]] = {}
            for position, step in enumerate(block):
                kind = step.name, step.chunks, len(step.sources), step.receive, step.send
                words, proxied = known.get(kind) or known.setdefault(kind, self._step(gpu, step))
                own += waits.get((number, position), ())
                own += words
                own += publishes.get((number, position), ())
                if proxied and step.send:
                    proxies[step.send.receiver] += proxied
            for peer, code in ((None, own), *proxies.items()):
                recorder.add(Strand(gpu.rank, number, peer), [self._loop, *code, REPEAT])

    def _step(self, gpu: Gpu, step: Step) -> tuple[Words, Words]:
        """What the block does, and what its proxy does."""
        own: list[int] = []
        proxied: list[int] = []
        for first in range(0, step.chunks, self._chunks_per_slot):
            chunks = min(self._chunks_per_slot, step.chunks - first)
            words = self._slice(gpu.rank, step, chunks / self._slices / PAYLOAD[self._protocol])
            own += words[0] * self._slices
            proxied += words[1] * self._slices
        return tuple(own), tuple(proxied)

    def _slice(self, rank: int, step: Step, scale: float) -> tuple[list[int], list[int]]:
        recorder, source, sink = self._recorder, step.receive, step.send
        operands = max(len(step.sources) + bool(source), bool(step.target) + bool(sink))
        errand = Errand(step.name, rank, scale, operands)
        before: list[int] = []
        after: list[int] = []
        proxied: list[int] = []
        if source:
            before.append(recorder.take(("data", source)))
            after.append(recorder.post(("room", source), self._costs.latency(rank, source.sender)))
        if sink:
            recorder.initial["room", sink] = self._depth
            before.append(recorder.take(("room", sink)))
            if self._costs.is_networked(rank, sink.receiver):
                after.append(recorder.post(("proxy", sink)))
                sending = Errand("network", rank, scale, 0, writes=(sink.receiver,))
                proxied = [recorder.take(("proxy", sink)), recorder.work(sending), self._sent(sink)]
            else:
                errand = errand._replace(writes=(sink.receiver,))
                after.append(self._sent(sink))
        return [*before, recorder.work(errand), *after], proxied

    def _sent(self, sink: Connection) -> int:
        delay = self._costs.latency(sink.sender, sink.receiver, self._protocol)
        return self._recorder.post(("data", sink), delay)
