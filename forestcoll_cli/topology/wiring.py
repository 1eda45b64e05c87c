"""A Topology under construction."""

from collections.abc import Iterable
from fractions import Fraction

from forestcoll_cli.topology.model import Link, Node, Topology
from forestcoll_cli.topology.timing import Timing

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
        self.timing = Timing()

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

    def finish(self, name: str = "") -> Topology:
        links = tuple(self.links.values())
        return Topology(name, tuple(self.nodes), self.gpu_count, links, self.timing)
