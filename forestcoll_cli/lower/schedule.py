"""The Schedule: chunk transfers, reductions and multicasts, in one order that all GPUs follow."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import IntEnum, auto
from functools import cached_property
from itertools import accumulate, count, pairwise, product, starmap
from typing import NamedTuple

from forestcoll_cli.collectives import Collective, Flow
from forestcoll_cli.topology.traffic import Traffic


class Medium(IntEnum):
    BOX = auto()
    """Point to point, over a box's own links."""
    NETWORK = auto()
    """Point to point, between boxes."""
    SWITCH = auto()
    """One NVLS operation among the hub and its spokes."""


class Transfer(NamedTuple):
    """A hub sends a chunk to its spokes, or adds their partial sums to its own."""

    step: int
    """A transfer needs only the results of earlier steps."""
    flow: Flow
    medium: Medium
    chunk: int
    hub: int
    spokes: tuple[int, ...]
    delivers_to: tuple[int, ...] = ()
    """The GPUs in which a switch stores its sum, the hub among them."""
    final: bool = False
    """Whether that sum is everyone's result, so that no broadcast has to follow."""

    def pairs(self) -> list[tuple[int, int]]:
        """The senders and receivers, were this done point to point."""
        if self.flow is Flow.BROADCAST:
            return [(self.hub, spoke) for spoke in self.spokes]
        return [(spoke, self.hub) for spoke in self.spokes]


@dataclass(frozen=True)
class Schedule:
    """The full buffer is cut into equal chunks. Where it has shards, they are runs of chunks.

    In an all-to-all every GPU has a full buffer of its own, and chunks are numbered through all.
    A barrier's transfers are signals, and a GPU sends one once it has those of all earlier steps.
    """

    collective: Collective
    gpu_count: int
    chunks: int
    transfers: tuple[Transfer, ...]
    """In order of step."""
    root: int = 0
    """Of a collective that has one."""
    timed: bool = False
    """Whether the order is that of a run in time, which an emitter should keep."""
    shards: tuple[int, ...] = ()
    """The chunks in each rank's shard, if they are given one by one."""
    sends: tuple[tuple[int, int, int], ...] = ()
    """An irregular all-to-all: each sender, receiver and number of chunks, in order."""

    @property
    def is_regular(self) -> bool:
        return not (self.shards or self.sends)

    def part(self, sender: int, receiver: int) -> range:
        """The chunks that one GPU has for another, where the buffer has shards."""
        if self.collective is Collective.ALLTOALL:
            return self._blocks.get((sender, receiver), range(0))
        gathers = self.collective in (Collective.ALLGATHER, Collective.GATHER)
        return self._shards[sender if gathers else receiver]

    @cached_property
    def seats(self) -> dict[int, tuple[int, int]]:
        """Whose shard each chunk is in, and where. In an all-to-all, whose output and where."""
        runs: Iterable[tuple[int, range]] = enumerate(self._shards)
        if self.collective is Collective.ALLTOALL:
            runs = ((receiver, run) for (_, receiver), run in self._blocks.items())
        offsets = [count() for _ in range(self.gpu_count)]
        return {chunk: (rank, next(offsets[rank])) for rank, run in runs for chunk in run}

    def subdivided(self, lanes: int) -> "Schedule":
        """The same schedule with each chunk cut into `lanes` that travel side by side."""
        if lanes == 1:
            return self
        transfers = (
            transfer._replace(chunk=transfer.chunk * lanes + lane)
            for transfer in self.transfers
            for lane in range(lanes)
        )
        return replace(
            self,
            chunks=self.chunks * lanes,
            transfers=tuple(transfers),
            shards=tuple(chunks * lanes for chunks in self.shards),
            sends=tuple((one, other, chunks * lanes) for one, other, chunks in self.sends),
        )

    @cached_property
    def depth(self) -> int:
        """The most hops that any data takes in one flow."""
        hops: Counter[tuple[Flow, int, int]] = Counter()
        for transfer in self.transfers:
            flow, chunk = transfer.flow, transfer.chunk
            for sender, receiver in transfer.pairs():
                further = hops[flow, chunk, sender] + 1
                hops[flow, chunk, receiver] = max(hops[flow, chunk, receiver], further)
        return max(hops.values(), default=0)

    @cached_property
    def kinds(self) -> Counter[Transfer]:
        """The transfers of data, without their steps and chunks, counted."""
        moving = () if self.collective is Collective.BARRIER else self.transfers
        return Counter(Transfer(0, t.flow, t.medium, 0, *t[4:]) for t in moving)

    @cached_property
    def _shards(self) -> list[range]:
        lengths = self.shards or [self.chunks // self.gpu_count] * self.gpu_count
        return list(starmap(range, pairwise(accumulate(lengths, initial=0))))

    @cached_property
    def _blocks(self) -> dict[tuple[int, int], range]:
        ranks = range(self.gpu_count)
        ends, blocks = [rank * self.chunks for rank in ranks], {}
        equal = product(ranks, ranks, [self.chunks // self.gpu_count])
        for sender, receiver, chunks in self.sends or equal:
            blocks[sender, receiver] = range(ends[sender], ends[sender] + chunks)
            ends[sender] += chunks
        return blocks


def traffic_of(kinds: Counter[Transfer], chunks: int) -> Traffic:
    """What counted transfers put on the links. A multicast is taken to echo to its sender."""
    traffic = Traffic(defaultdict(float), defaultdict(float), defaultdict(float))
    for transfer, times in kinds.items():
        share, members = times / chunks, (transfer.hub, *transfer.spokes)
        if transfer.medium is not Medium.SWITCH:
            for pair in transfer.pairs():
                traffic.pairs[pair] += share
            continue
        senders: tuple[int, ...] = (transfer.hub,)
        receivers = members
        if transfer.flow is Flow.REDUCE:
            # The hub loads the sum through the switch, then stores it through the switch.
            senders, receivers = (*members, transfer.hub), (transfer.hub, *transfer.delivers_to)
        for sender in senders:
            traffic.to_switch[sender] += share
        for receiver in receivers:
            traffic.from_switch[receiver] += share
    return traffic
