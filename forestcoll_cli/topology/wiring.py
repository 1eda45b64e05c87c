"""A Topology under construction."""

from collections.abc import Iterable
from fractions import Fraction

from forestcoll_cli.topology.model import Link, Node, Topology

ONLY_BOX = "0"
"""The box of every node in a topology that names none."""

_MAX_DENOMINATOR = 10**1000


class Wiring:
    """Nodes, GPUs first, and links that add up where they run in parallel."""

    def __init__(self, gpus: Iterable[Node], switches: Iterable[Node] = ()) -> None:
        self.nodes = list(gpus)
        self.gpu_count = len(self.nodes)
        self.nodes.extend(switches)
        self.links: dict[tuple[int, int], Link] = {}

    def add_switch(self, name: str) -> int:
        """Add a switch that is in no box, and give its index."""
        self.nodes.append(Node(name))
        return len(self.nodes) - 1

    def connect(self, a: int, b: int, bandwidth: Fraction, latency: Fraction | None) -> None:
        self.connect_one_way(a, b, bandwidth, latency)
        self.connect_one_way(b, a, bandwidth, latency)

    def connect_one_way(
        self, source: int, target: int, bandwidth: Fraction, latency: Fraction | None
    ) -> None:
        ends = source, target
        if parallel := self.links.get(ends):
            bandwidth += parallel.bandwidth
            if bandwidth.denominator > _MAX_DENOMINATOR:
                raise ValueError("parallel links add up to too long a fraction; use decimals")
            # Data striped over parallel links has arrived when the slowest delivers.
            if parallel.latency is not None:
                latency = max(parallel.latency, latency or parallel.latency)
        self.links[ends] = Link(source, target, bandwidth, latency)

    def find_stranded_gpu(self) -> tuple[int, str] | None:
        """The rank of a GPU that is cut off from another, and a sentence that says so."""
        forward: list[list[int]] = [[] for _ in self.nodes]
        backward: list[list[int]] = [[] for _ in self.nodes]
        for source, target in self.links:
            forward[source].append(target)
            backward[target].append(source)
        for neighbours in (forward, backward):
            reached = _reached_from_first(neighbours)[: self.gpu_count]
            if all(reached):
                continue
            # Blame the smaller side, which may be the first GPU's.
            blame_first = 2 * sum(reached) < self.gpu_count
            unreached = reached.index(False)
            stranded, other = (0, unreached) if blame_first else (unreached, 0)
            verb = "reach" if blame_first == (neighbours is forward) else "be reached from"
            names = self.nodes[stranded].id, self.nodes[other].id
            return stranded, f"GPU '{names[0]}' cannot {verb} GPU '{names[1]}'"
        return None

    def finish(self, name: str) -> Topology:
        return Topology(name, tuple(self.nodes), self.gpu_count, tuple(self.links.values()))


def _reached_from_first(neighbours: list[list[int]]) -> list[bool]:
    reached = [False] * len(neighbours)
    reached[0] = True
    pending = [0]
    while pending:
        for node in neighbours[pending.pop()]:
            if not reached[node]:
                reached[node] = True
                pending.append(node)
    return reached
