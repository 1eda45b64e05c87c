"""A barrier: rounds of signals, after which every GPU has heard from all, if only indirectly."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cache, cached_property

import numpy as np

from forestcoll_cli.ir.collectives import Flow
from forestcoll_cli.ir.forest.distances import Arcs
from forestcoll_cli.ir.forest.model import Forest, Phase, Route, Tree
from forestcoll_cli.ir.job import Job
from forestcoll_cli.solve.bound import Bound
from forestcoll_cli.solve.paths.graph import runtime_route
from forestcoll_cli.solve.problem import NOT_CONNECTED, Problem, Solution
from forestcoll_cli.solve.shapes import TreeShape
from forestcoll_cli.support.errors import InfeasibleError
from forestcoll_cli.topology.model import Node, Topology
from forestcoll_cli.topology.routing import Routing

Round = list[tuple[int, int]]
"""Senders and receivers; a GPU is each at most once."""
_MOST_TRIED = 64


class BarrierSolver(Problem):
    def __init__(self, topology: Topology, job: Job, runtime_routes: bool) -> None:
        super().__init__(topology, job, runtime_routes)
        self._routing, self._unboxed = Routing(topology), Routing(_without_boxes(topology))
        self._arcs, self._route = Arcs.of(topology), cache(self._find_route)

    @cached_property
    def bound(self) -> Bound:
        """Those who have heard from a GPU at most double in a round, and news goes one hop."""
        gpus, arcs = self.job.gpus, self._arcs
        rounds = (gpus - 1).bit_length()
        reason = "those who have heard from a GPU at most double in each round"
        if gpus > 1:
            hops = arcs.distances((arcs.tails < gpus).astype(np.int64), [0])[0, :gpus]
            if hops.max() > rounds:
                rounds = int(hops.max())
                reason = f"rank {hops.argmax()} is that many hops from rank 0"
        assumes = ("each GPU sends one signal a round",)
        return Bound(self.job.collective, gpus, None, (), reason, assumes, rounds=rounds)

    def solve(self, trees: int | None, shapes: Sequence[TreeShape]) -> Solution:
        routes: dict[Route, int] = {}
        phases = []
        for signals in self._rounds:
            found = []
            for sender, receiver in signals:
                route = self._route(sender, receiver)
                assert route
                edge, target = np.array(
                    [[routes.setdefault(route, len(routes))], [receiver]], np.int32
                )
                found.append(Tree(sender, Fraction(0), edge, target))
            phases.append(Phase(Flow.BROADCAST, tuple(found)))
        return Solution(Forest(self.job, tuple(routes), tuple(phases)), 1)

    def solve_within(self, depth: int, trees: int | None, shape: TreeShape) -> Solution:
        if len(self._rounds) > depth:
            raise InfeasibleError(
                f"the barrier takes {len(self._rounds)} rounds; raise --max-depth"
            )
        return self.solve(trees, [shape])

    @cached_property
    def _rounds(self) -> list[Round]:
        """Dissemination among all, or in each box and then along the rails, or else gossip."""
        boxes = list(self.topology.boxes.values())
        plans = [_disseminate([range(self.job.gpus)])]
        if len(set(map(len, boxes))) == 1:
            # Signals inside a box are the quickest, so this plan wins a tie.
            plans.insert(0, _disseminate(boxes) + _disseminate(list(zip(*boxes, strict=True))))
        for plan in sorted(plans, key=len):
            if all(self._route(*pair) for signals in plan for pair in signals):
                return plan
        return self._gossip()

    def _gossip(self, sampled: bool = True) -> list[Round]:
        """In each round, match the GPUs so that the most news is passed on."""
        ranks, everyone = range(self.job.gpus), (1 << self.job.gpus) - 1
        neighbours = [self._neighbours(rank, sampled) for rank in ranks]
        heard, rounds = [1 << rank for rank in ranks], list[Round]()
        while min(heard) < everyone:
            offers = sorted(
                (-news, (receiver - sender) % len(ranks), sender, receiver)
                for sender in ranks
                for receiver in neighbours[sender]
                if (news := (heard[sender] & ~heard[receiver]).bit_count())
            )
            if not offers and sampled:
                return self._gossip(sampled=False)
            if not offers:
                raise InfeasibleError(NOT_CONNECTED)
            signals, before, told = dict[int, int](), heard.copy(), set[int]()
            for _, _, sender, receiver in offers:
                if sender not in signals and receiver not in told:
                    signals[sender] = receiver
                    told.add(receiver)
                    heard[receiver] |= before[sender]
            rounds.append(sorted(signals.items()))
        return rounds

    def _neighbours(self, rank: int, sampled: bool) -> list[int]:
        """Those that a GPU can signal. A sample has its box, and those 1, 2, 4... places on."""
        gpus, arcs = self.job.gpus, self._arcs
        hops = arcs.distances(np.zeros(len(arcs.tails), np.int64), [rank], first_relay=gpus)
        near = np.flatnonzero(np.roll(hops[0, :gpus] == 0, -rank))[1:]
        if sampled and len(near) > _MOST_TRIED:
            powers = np.searchsorted(near, 1 << np.arange((gpus - 1).bit_length())) % len(near)
            in_box = np.array(self.topology.boxes[self.topology.gpus[rank].box]) - rank
            sample = (
                near[:: len(near) // _MOST_TRIED + 1],
                near[powers],
                in_box[:_MOST_TRIED] % gpus,
            )
            near = np.unique(np.concatenate(sample))
        others = ((near + rank) % gpus).tolist()
        return [other for other in others if other != rank and self._route(rank, other)]

    def _find_route(self, sender: int, receiver: int) -> Route | None:
        route = runtime_route(self._routing, sender, receiver)
        if route or self.runtime_routes:
            return route
        return runtime_route(self._unboxed, sender, receiver)


def _disseminate(groups: Sequence[Sequence[int]]) -> list[Round]:
    """In round j each signals the one 2^j places on."""
    size = len(groups[0])
    return [
        [(group[at], group[(at + (1 << turn)) % size]) for group in groups for at in range(size)]
        for turn in range((size - 1).bit_length())
    ]


def _without_boxes(topology: Topology) -> Topology:
    return replace(topology, nodes=tuple(Node(node.id) for node in topology.nodes), nics=())
