"""Deals a schedule's hops to the thread blocks of an XML file.

Each connection has one sending and one receiving block, and all blocks run their steps in one
global order. The earliest unfinished transfer therefore always has both ends ready, whatever the
FIFO depth.
"""

from collections import Counter, deque
from dataclasses import dataclass, field
from functools import cache
from math import ceil
from operator import attrgetter, itemgetter
from typing import NamedTuple

from forestcoll_cli.collectives import Flow
from forestcoll_cli.lower.rates import Pair
from forestcoll_cli.lower.schedule import Schedule
from forestcoll_cli.targets.buffers import Buffers, Slot
from forestcoll_cli.targets.emission import Settings, require_within
from forestcoll_cli.targets.msccl.timetable import Hop, Pace, Trip, timetable
from forestcoll_cli.targets.runtimes import XmlRuntime

SMALLER = "use fewer --trees, --cross-box ring, or --target mscclpp"
_SPARE_STEPS = 4
"""Sums are dealt a chunk at a time, and so a little unevenly."""
_ROUNDING = 0.02

Mark = tuple["Block", int]
"""A step: its block, and its position there."""


class Step(NamedTuple):
    type: str
    source: Slot
    destination: Slot
    after: Mark | None = None


@dataclass(eq=False)
class Block:
    send: int = -1
    recv: int = -1
    channel: int = 0
    steps: list[Step] = field(default_factory=list)
    awaited: set[int] = field(default_factory=set)

    def append(self, step: Step) -> Mark:
        if step.after and step.after[0] is self:
            step = step._replace(after=None)
        elif step.after:
            step.after[0].awaited.add(step.after[1])
        self.steps.append(step)
        return self, len(self.steps) - 1


class Blocks:
    """Opens the blocks, `blocks_per_step` for each step that one pair has to do; `fill` the rest.

    Raises DoesNotFitError.
    """

    def __init__(
        self,
        schedule: Schedule,
        hops: list[Hop],
        runtime: XmlRuntime,
        settings: Settings,
        blocks_per_step: float,
    ) -> None:
        self._schedule, self._hops, self._runtime = schedule, hops, runtime
        self._settings, self._blocks_per_step = settings, blocks_per_step
        self.buffers = Buffers(schedule, settings.in_place)
        self.by_rank: list[list[Block]] = [[] for _ in range(schedule.gpu_count)]
        self._latest: dict[tuple[int, int], tuple[Slot, Mark | None]] = {}
        self._landed: dict[Hop, tuple[Slot, Mark]] = {}
        self._vacant: list[deque[tuple[Slot, Mark]]] = [deque() for _ in self.by_rank]
        self._pair_channels: Counter[Pair] = Counter()
        self._channel_ends: Counter[tuple[str, int, int]] = Counter()

        kinds = Counter(map(itemgetter(0, 1), hops))
        sends, sums = Counter[Pair](), Counter[int]()
        for (pair, flow), count in kinds.items():
            sends[pair] += count
            sums[pair[1]] += count * self._is_added_apart(flow)
        self._connections = {
            pair: deque(self._connect(*pair) for _ in range(self._width(count)))
            for pair, count in sends.items()
        }
        # An allreduce has only half of its time for the sums.
        haste = len(schedule.collective.flows)
        self._adders = [
            [self._open(rank, Block()) for _ in range(self._width(sums[rank], haste, _SPARE_STEPS))]
            for rank in range(schedule.gpu_count)
        ]
        self._copy_own_chunks()

    def fill(self) -> None:
        trips = [Trip(hop, time, time + 0.5) for time, hop in enumerate(self._hops)]
        if self._settings.pair_rates:
            trips = timetable(self._hops, cache(self._pace), keep_order=self._schedule.timed)
        events = [(trip.departure, True, trip.hop) for trip in trips]
        events += [(t.arrival, False, t.hop) for t in trips if self._is_added_apart(t.hop.flow)]
        for _, departs, hop in sorted(events, key=itemgetter(0, 1)):
            (self._send if departs else self._add)(hop)
        for blocks in self.by_rank:
            # Only the first blocks can be waited for.
            blocks[:] = sorted(filter(attrgetter("steps"), blocks), key=lambda b: not b.awaited)

    def _is_added_apart(self, flow: Flow) -> bool:
        """Without `rrc`, blocks of their own do the sums, so that receiving never waits for one."""
        return flow is Flow.REDUCE and "rrc" not in self._runtime.step_types

    def _width(self, steps: int, haste: int = 1, spare: int = 0) -> int:
        """The blocks that keep up with so many steps, and have room for them."""
        keeping_up = min(ceil(steps * haste * self._blocks_per_step - _ROUNDING), steps)
        return max(keeping_up, ceil(steps / (self._runtime.steps_per_block - spare)))

    def _pace(self, pair: Pair, flow: Flow) -> Pace:
        """In nanoseconds for each byte of a chunk."""
        width, copy = len(self._connections[pair]), 1 / self._settings.timing.block_rate
        interval = max(1 / self._settings.pair_rates[pair], copy / width)
        journey = width * interval + copy * (1 + 1.5 * self._is_added_apart(flow))
        return Pace(interval, journey, copy * (flow is Flow.REDUCE))

    def _send(self, hop: Hop) -> None:
        (sender, receiver), flow, chunk = hop
        sending, block = self._connections[hop.pair][0]
        self._connections[hop.pair].rotate(-1)
        source, written = self._held(sender, chunk)
        sending.append(Step("s", source, source, written))
        if flow is Flow.BROADCAST:
            home = self.buffers.home(receiver, chunk)
            self._latest[receiver, chunk] = home, block.append(Step("r", home, home))
        elif self._is_added_apart(flow):
            landing, vacated = self._landing(receiver, chunk)
            self._landed[hop] = landing, block.append(Step("r", landing, landing, vacated))
        else:
            own, written = self._held(receiver, chunk)
            home = own if written else self.buffers.home(receiver, chunk)
            self._latest[receiver, chunk] = home, block.append(Step("rrc", own, home, written))

    def _landing(self, rank: int, chunk: int) -> tuple[Slot, Mark | None]:
        """Where a partial sum can arrive, and the step that last read from there."""
        if (rank, chunk) not in self._latest:
            home = self.buffers.home(rank, chunk)
            self._latest[rank, chunk] = home, None
            if home != self.buffers.input(chunk):
                return home, None
        if len(self._vacant[rank]) > 2 * len(self._adders[rank]):
            return self._vacant[rank].popleft()
        return self.buffers.new_scratch(rank), None

    def _add(self, hop: Hop) -> None:
        """One block does all the sums of a chunk, so that each waits for just one other step."""
        (_, rank), _, chunk = hop
        landing, arrived = self._landed.pop(hop)
        home, written = self._held(rank, chunk)
        block = written[0] if written else min(self._adders[rank], key=lambda b: len(b.steps))
        addend = self.buffers.input(chunk) if landing == home else landing
        self._latest[rank, chunk] = home, (done := block.append(Step("re", addend, home, arrived)))
        if landing != home:
            self._vacant[rank].append((landing, done))

    def _held(self, rank: int, chunk: int) -> tuple[Slot, Mark | None]:
        """Where a GPU's latest version of a chunk is, and the step that wrote it."""
        return self._latest.get((rank, chunk)) or (self.buffers.input(chunk), None)

    def _connect(self, sender: int, receiver: int) -> tuple[Block, Block]:
        channel, used = self._pair_channels[sender, receiver], self._channel_ends
        most = self._runtime.peers_per_channel
        while most in (used["send", sender, channel], used["recv", receiver, channel]):
            channel += 1
        require_within(channel + 1, self._runtime.channels, "channels or more", SMALLER)
        self._pair_channels[sender, receiver] = channel + 1
        used.update([("send", sender, channel), ("recv", receiver, channel)])
        sending = self._open(sender, Block(send=receiver, channel=channel))
        return sending, self._open(receiver, Block(recv=sender, channel=channel))

    def _open(self, rank: int, block: Block) -> Block:
        self.by_rank[rank].append(block)
        count, what = len(self.by_rank[rank]), f"or more thread blocks on rank {rank}"
        require_within(count, self._runtime.blocks, what, SMALLER)
        require_within(count, self._settings.max_blocks, what, f"raise --max-blocks, or {SMALLER}")
        return block

    def _copy_own_chunks(self) -> None:
        """The runtime copies nothing itself."""
        buffers = self.buffers
        for rank in range(self._schedule.gpu_count):
            steps = [Step("cpy", buffers.input(c), buffers.output(c)) for c in buffers.kept(rank)]
            for stripe in range(width := self._width(len(steps))):
                self._open(rank, Block(steps=steps[stripe::width]))
