"""Writes a Schedule as MSCCL XML.

Each connection has one sending and one receiving block, and both run their steps in the schedule's
order. The earliest unfinished transfer therefore always has both ends ready, whatever the FIFO
depth. The runtime pipelines by running every block again for each slice of the chunks.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from math import ceil
from typing import NamedTuple

from forestcoll_cli.collectives import Collective, Flow
from forestcoll_cli.lower.schedule import Schedule
from forestcoll_cli.targets.buffers import Buffers, Slot
from forestcoll_cli.targets.emission import (
    BLOCK_COPY_RATE,
    DoesNotFitError,
    Emission,
    Settings,
    SizeRange,
    lane_counts,
    power_of_two_below,
    require_within,
)
from forestcoll_cli.targets.runtimes import GIB, XmlRuntime

_ELEMENT_BYTES = 4
_LARGEST_MESSAGE = 64 * GIB
_MOST_STARTUP_SCRATCH = 2 * GIB
_SMALLER = "use fewer --trees, --cross-box ring, or --target mscclpp"

Stream = tuple[int, int, Flow | None]
"""A sender, a receiver, and the phase if each phase has its own connections."""


class _Step(NamedTuple):
    type: str
    source: Slot
    destination: Slot
    after: "tuple[_Block, int] | None" = None


@dataclass(eq=False)
class _Block:
    send: int = -1
    recv: int = -1
    channel: int = 0
    steps: list[_Step] = field(default_factory=list)
    awaited: set[int] = field(default_factory=set)
    landing: Slot | None = None


def emit_xml(schedule: Schedule, runtime: XmlRuntime, settings: Settings) -> Emission:
    """The file with the most parallel blocks that fits. Raises DoesNotFitError if none does."""
    require_within(schedule.gpu_count, runtime.gpus, "GPUs", "use --target mscclpp")
    width_per_chunk = settings.algbw / schedule.chunks / BLOCK_COPY_RATE
    for lanes in lane_counts(width_per_chunk, schedule.chunks):
        finer = schedule.subdivided(lanes)
        # With no effort, each pair of GPUs has as few connections as its steps allow.
        for effort in (1, 0.7, 0.5, 0.25, 0):
            try:
                return _Algorithm(finer, runtime, settings, effort * width_per_chunk / lanes).emit()
            except DoesNotFitError as error:
                failure = error
    raise failure


class _Algorithm:
    def __init__(
        self, schedule: Schedule, runtime: XmlRuntime, settings: Settings, width_per_chunk: float
    ) -> None:
        self._schedule, self._runtime, self._settings = schedule, runtime, settings
        self._width_per_chunk = width_per_chunk
        self._buffers = Buffers(schedule, settings.in_place)
        self._blocks: list[list[_Block]] = [[] for _ in range(schedule.gpu_count)]
        self._latest: dict[tuple[int, int], tuple[Slot, tuple[_Block, int] | None]] = {}
        self._open: dict[tuple[Stream, int], tuple[_Block, _Block]] = {}
        self._pair_channels: Counter[tuple[int, int]] = Counter()
        self._channel_ends: Counter[tuple[str, int, int]] = Counter()

    def emit(self) -> Emission:
        edges = [
            ((*pair, transfer.flow if self._width_per_chunk else None), transfer)
            for transfer in self._schedule.transfers
            for pair in transfer.pairs()
        ]
        lengths, turns = Counter(stream for stream, _ in edges), Counter[Stream]()
        for stream, transfer in edges:
            width = ceil(lengths[stream] * self._width_per_chunk) or 1
            self._add_edge(stream, turns[stream] % width, transfer.flow, transfer.chunk)
            turns[stream] += 1
        self._copy_own_shards()
        for blocks in self._blocks:
            blocks.sort(key=lambda block: not block.awaited)
            self._check_limits(blocks)
        scratch = max(self._buffers.scratch_chunks) / self._schedule.chunks
        sizes = SizeRange(self._schedule.chunks * _ELEMENT_BYTES, self._largest_message(scratch))
        sizes.require(self._settings.size)
        name = f"forestcoll-{self._schedule.collective}-{self._schedule.gpu_count}"
        most_blocks = max(map(len, self._blocks))
        text = partial(self._text, name, sizes)
        return Emission(name, text, self._schedule.chunks, sizes, most_blocks, scratch)

    def _add_edge(self, stream: Stream, stripe: int, flow: Flow, chunk: int) -> None:
        sender, receiver, _ = stream
        fused = "rrc" in self._runtime.step_types
        steps = 1 if flow is Flow.BROADCAST or fused else 2
        ends = self._open.get((stream, stripe))
        if not ends or len(ends[1].steps) + steps > self._runtime.steps_per_block:
            ends = self._open[stream, stripe] = self._connect(sender, receiver)
        sending, block = ends
        source, written = self._held(sender, chunk)
        _append(sending, _Step("s", source, source, written))

        if flow is Flow.BROADCAST:
            home = self._buffers.output(chunk)
            _append(block, _Step("r", home, home))
        else:
            own, written = self._held(receiver, chunk)
            home = own if written else self._buffers.accumulator(receiver, chunk)
            if fused:
                _append(block, _Step("rrc", own, home, written))
            elif home != own:
                _append(block, _Step("r", home, home))
                _append(block, _Step("re", own, home))
            else:
                block.landing = block.landing or self._buffers.new_scratch(receiver)
                _append(block, _Step("r", block.landing, block.landing))
                _append(block, _Step("re", block.landing, home, written))
        self._latest[receiver, chunk] = home, (block, len(block.steps) - 1)

    def _held(self, rank: int, chunk: int) -> tuple[Slot, tuple[_Block, int] | None]:
        """Where a GPU's latest version of a chunk is, and the step that wrote it."""
        return self._latest.get((rank, chunk)) or (self._buffers.input(chunk), None)

    def _connect(self, sender: int, receiver: int) -> tuple[_Block, _Block]:
        channel, used = self._pair_channels[sender, receiver], self._channel_ends
        most = self._runtime.peers_per_channel
        while most in (used["send", sender, channel], used["recv", receiver, channel]):
            channel += 1
        require_within(channel + 1, self._runtime.channels, "channels or more", _SMALLER)
        self._pair_channels[sender, receiver] = channel + 1
        used.update([("send", sender, channel), ("recv", receiver, channel)])
        ends = _Block(send=receiver, channel=channel), _Block(recv=sender, channel=channel)
        self._add_block(sender, ends[0])
        self._add_block(receiver, ends[1])
        return ends

    def _add_block(self, rank: int, block: _Block) -> None:
        self._blocks[rank].append(block)
        count, what = len(self._blocks[rank]), f"or more thread blocks on rank {rank}"
        require_within(count, self._runtime.blocks, what, _SMALLER)
        require_within(count, self._settings.max_blocks, what, f"raise --max-blocks, or {_SMALLER}")

    def _copy_own_shards(self) -> None:
        """The runtime copies nothing itself, and wants at least one block on each GPU."""
        buffers, alone = self._buffers, self._schedule.gpu_count == 1
        gathers = self._schedule.collective is Collective.ALLGATHER
        if not alone and (self._settings.in_place or not gathers):
            return
        shard = buffers.input_chunks
        width = max(
            ceil(shard * self._width_per_chunk), ceil(shard / self._runtime.steps_per_block)
        )
        for rank in range(self._schedule.gpu_count):
            chunks = range(rank * shard, (rank + 1) * shard)
            for stripe in range(min(width, shard)):
                steps = [_Step("cpy", buffers.input(c), buffers.output(c)) for c in chunks]
                self._add_block(rank, _Block(steps=steps[stripe::width]))

    def _check_limits(self, blocks: list[_Block]) -> None:
        runtime, schedule = self._runtime, self._schedule
        elements = 1 + schedule.gpu_count + sum(1 + len(block.steps) for block in blocks)
        require_within(elements, runtime.elements_per_rank, "XML elements on a rank", _SMALLER)
        awaited = sum(bool(block.awaited) for block in blocks)
        require_within(awaited, runtime.awaitable_blocks, "blocks that others wait for", _SMALLER)
        require_within(schedule.chunks, runtime.largest_offset + 1, "chunks", _SMALLER)

    def _largest_message(self, scratch: float) -> int:
        largest = _LARGEST_MESSAGE
        if self._runtime.original and scratch:
            largest = min(largest, power_of_two_below(_MOST_STARTUP_SCRATCH / scratch))
        return max(largest, self._settings.size or 0)

    def _text(self, name: str, sizes: SizeRange) -> Iterator[bytes]:
        """Written by hand: the runtimes' parser reads only a narrow subset of XML."""
        schedule, runtime, buffers = self._schedule, self._runtime, self._buffers
        scatters = schedule.collective is Collective.REDUCESCATTER
        channels = 1 + max(block.channel for blocks in self._blocks for block in blocks)
        yield (
            f'<algo name="{name}" proto="{self._settings.protocol}" nchannels="{channels}" '
            f'nchunksperloop="{schedule.chunks}" ngpus="{schedule.gpu_count}" '
            f'coll="{runtime.reduce_scatter_spelling if scatters else schedule.collective}" '
            f'inplace="{self._settings.in_place:d}" outofplace="{not self._settings.in_place:d}" '
            f'minBytes="0" maxBytes="{sizes.largest + runtime.original}">\n'
        ).encode()
        for rank, blocks in enumerate(self._blocks):
            yield (
                f'  <gpu id="{rank}" i_chunks="{buffers.input_chunks}" '
                f'o_chunks="{buffers.output_chunks}" s_chunks="{buffers.scratch_chunks[rank]}">\n'
                f"{''.join(_block_lines(blocks))}  </gpu>\n"
            ).encode()
        yield b"</algo>\n"


def _append(block: _Block, step: _Step) -> None:
    if step.after:
        other, position = step.after
        if other is block:
            step = step._replace(after=None)
        else:
            other.awaited.add(position)
    block.steps.append(step)


def _block_lines(blocks: list[_Block]) -> Iterator[str]:
    ids: dict[_Block, int] = {block: number for number, block in enumerate(blocks)}
    for block, number in ids.items():
        peers = f'send="{block.send}" recv="{block.recv}"'
        yield f'    <tb id="{number}" {peers} chan="{block.channel}">\n'
        for position, (kind, source, destination, after) in enumerate(block.steps):
            depid, deps = (ids[after[0]], after[1]) if after else (-1, -1)
            yield (
                f'      <step s="{position}" type="{kind}" srcbuf="{source.buffer}" '
                f'srcoff="{source.offset}" dstbuf="{destination.buffer}" '
                f'dstoff="{destination.offset}" cnt="1" depid="{depid}" deps="{deps}" '
                f'hasdep="{position in block.awaited:d}"/>\n'
            )
        yield "    </tb>\n"
