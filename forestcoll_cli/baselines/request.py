"""What a baseline is asked for, and what all of them need to turn hops into a Schedule."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from math import prod
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from forestcoll_cli.baselines.rings.hops import has_route
from forestcoll_cli.ir.collectives import Collective, Flow
from forestcoll_cli.ir.schedule import Medium, Schedule, Transfers
from forestcoll_cli.support.errors import InfeasibleError, InputError
from forestcoll_cli.topology.model import Topology
from forestcoll_cli.topology.routing import Routing

_UNEVENNESS = 0.05


class Edge(NamedTuple):
    level: int
    """The step in which a broadcast crosses it."""
    parent: int
    child: int


class Transfer(NamedTuple):
    """A hub sends a chunk to its spokes, or adds their partial sums to its own."""

    step: int
    flow: Flow
    medium: Medium
    chunk: int
    hub: int
    spokes: tuple[int, ...]


@dataclass(frozen=True)
class Request:
    topology: Topology
    collective: Collective
    root: int
    factors: tuple[int, ...] | None
    most_chunks: int

    def __post_init__(self) -> None:
        gpus = self.topology.gpu_count
        if not 0 <= self.root < gpus:
            raise InputError(f"the root must be a rank from 0 to {gpus - 1}, not {self.root}")
        if self.most_chunks < 1:
            raise InputError(f"a buffer is at least one chunk, not {self.most_chunks}")
        if self.factors is not None and (
            prod(self.factors) != gpus or min(self.factors, default=0) < 1
        ):
            raise InputError(
                f"the factors must be positive and multiply to the {gpus} GPUs, "
                f"and {' x '.join(map(str, self.factors)) or 'none'} do not"
            )

    @cached_property
    def routing(self) -> Routing:
        return Routing(self.topology)

    def send(self, step: int, flow: Flow, chunk: int, sender: int, receiver: int) -> Transfer:
        """The receiver stores the chunk, or in a reduction adds it to its own."""
        medium = self._medium(sender, receiver)
        if flow is Flow.BROADCAST:
            return Transfer(step, flow, medium, chunk, sender, (receiver,))
        return Transfer(step, flow, medium, chunk, receiver, (sender,))

    def sweep(self, edges: list[Edge], chunk: int, step: int) -> Iterator[Transfer]:
        """A chunk's passes over a tree, level by level. A reduction starts at the last level."""
        stars = defaultdict(list)
        for level, parent, child in edges:
            stars[level, self._medium(parent, child), parent].append(child)
        levels = 1 + max(edge.level for edge in edges)
        for flow in self.collective.flows:
            for (level, medium, hub), spokes in stars.items():
                turn = level if flow is Flow.BROADCAST else levels - 1 - level
                yield Transfer(step + turn, flow, medium, chunk, hub, tuple(spokes))
            step += levels

    def unrouted(self, edges: list[Edge]) -> tuple[int, int] | None:
        """A sender and a receiver that `sweep` would need, and that have no route."""
        pairs = (
            (parent, child) if flow is Flow.BROADCAST else (child, parent)
            for flow in self.collective.flows
            for _, parent, child in edges
        )
        return next((pair for pair in pairs if not has_route(self.routing, *pair)), None)

    def no_route(self, pair: tuple[int, int], remedy: str) -> InfeasibleError:
        sender, receiver = (f"rank {rank} ({self.topology.nodes[rank].id})" for rank in pair)
        return InfeasibleError(f"{sender} would send to {receiver}, and has no route; {remedy}")

    def hierarchy(self) -> tuple[tuple[int, ...], list[int]]:
        """The factors, and the ranks in the order that they divide up."""
        topology, boxes = self.topology, list(self.topology.boxes.values())
        if self.factors:
            return self.factors, list(range(topology.gpu_count))
        if len(set(map(len, boxes))) > 1:
            raise InfeasibleError("the boxes differ in size, so they form no hierarchy")
        return (len(boxes), len(boxes[0])), [rank for ranks in boxes for rank in ranks]

    def chunks_for(self, lanes: int, each: int) -> int:
        """A power of two that gives so many lanes about `each` or more, evenly, if it can."""
        counts = doublings(1, self.most_chunks)
        enough = (count for count in counts if count >= lanes * each)
        return next((n for n in enough if -n % lanes <= _UNEVENNESS * n), counts[-1])

    def require_chunks(self, least: int) -> None:
        if least > self.most_chunks:
            raise InfeasibleError(
                f"{self.topology.gpu_count} GPUs need at least {least} chunks, "
                f"and there is room for {self.most_chunks}"
            )

    def schedule(self, chunks: int, transfers: Iterable[Transfer]) -> Schedule:
        rows = [
            (step, flow is Flow.REDUCE, medium, chunk, hub, spoke)
            for step, flow, medium, chunk, hub, spokes in sorted(transfers, key=attrgetter("step"))
            for spoke in spokes
        ]
        in_order = Transfers.of(*np.array(rows, int).reshape(-1, 6).T)
        return Schedule(self.collective, self.topology.gpu_count, chunks, in_order, self.root)

    def _medium(self, one: int, other: int) -> Medium:
        boxes = self.topology.box_numbers
        return Medium.BOX if boxes[one] == boxes[other] else Medium.NETWORK


def doublings(first: int, most: int) -> list[int]:
    """`first`, twice that, and so on up to `most`."""
    return [first << power for power in range((most // first).bit_length())]
