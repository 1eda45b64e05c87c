"""The bound on a collective's throughput, and the bottleneck that sets it."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from math import lcm

from forestcoll_cli.collectives import Collective, Flow, in_series
from forestcoll_cli.errors import InputError
from forestcoll_cli.forest.job import make_job
from forestcoll_cli.solve.search import Search
from forestcoll_cli.topology.model import Topology

_MOST_NAMES = 4
SOLVED = (Collective.ALLGATHER, Collective.REDUCESCATTER, Collective.ALLREDUCE)


@dataclass(frozen=True)
class Bound:
    """What no schedule can beat while switches only forward.

    For allreduce it bounds a reduce-scatter followed by an allgather.
    """

    collective: Collective
    gpus: int
    algbw: Fraction | None
    """In GB/s. None for one GPU, where nothing moves."""
    bottleneck: tuple[str, ...]
    """The ids of the nodes inside the tightest cut."""
    explanation: str
    """The links that cross that cut, in words."""
    assumptions: tuple[str, ...] = ()
    """Those that a schedule for this topology could escape."""

    @property
    def busbw(self) -> Fraction | None:
        return self.algbw and self.algbw * self.collective.bus_factor(self.gpus)


class Passes:
    """The optimality search of each pass of a collective. Reduction is broadcast reversed."""

    def __init__(self, topology: Topology, collective: Collective) -> None:
        if collective not in SOLVED:
            raise InputError(f"{collective} is not supported yet")
        self.topology, self.collective = topology, collective
        self.job = make_job(topology.gpu_count, collective)
        forward = backward = Search(topology)
        speeds = topology.bandwidths
        if Flow.REDUCE in collective.flows and any(
            speeds.get((target, source)) != speed for (source, target), speed in speeds.items()
        ):
            backward = Search(topology.reversed())
        self.searches = {
            flow: forward if flow is Flow.BROADCAST else backward for flow in collective.flows
        }

    def algbw_with(self, trees: int) -> Fraction:
        """The bound for a fixed number of trees per GPU."""
        searches = self.searches.values()
        return in_series(search.algbw(trees, search.least_scale(trees)) for search in searches)

    @property
    def fewest_trees(self) -> int:
        """The trees per GPU with which every pass meets its bound."""
        if self.topology.gpu_count == 1:
            return 1
        return lcm(*(search.fewest_trees for search in self.searches.values()))

    def has_overdrawn_switch(self, trees: int) -> bool:
        """Whether a switch has room to send more trees than it can receive."""
        networks = (s.network(trees, s.least_scale(trees)) for s in self.searches.values())
        return any(network.overdrawn_switches() for network in networks)

    def cut(self, flow: Flow) -> frozenset[int]:
        return frozenset(range(len(self.topology.nodes))) - self.searches[flow].optimum.starved

    @cached_property
    def bound(self) -> Bound:
        gpus = self.topology.gpu_count
        if gpus == 1:
            return Bound(self.collective, gpus, None, (), "none: one GPU has nothing to send")
        rates = {flow: search.optimum.rate for flow, search in self.searches.items()}
        slowest = min(reversed(rates), key=rates.__getitem__)
        return Bound(
            self.collective,
            gpus,
            gpus * in_series(rates.values()),
            tuple(self.topology.nodes[node].id for node in sorted(self.cut(slowest))),
            _in_words(self.searches[slowest], slowest),
            tuple(self._assumptions()),
        )

    def _assumptions(self) -> Iterator[str]:
        if self.collective is Collective.ALLREDUCE:
            yield "a reduce-scatter followed by an allgather"
        if any(node.multicast for node in self.topology.nodes):
            yield "switches that only forward (no NVLS)"


def find_bound(topology: Topology, collective: str = "allgather") -> Bound:
    """The bound for `collective`, which may be spelled in any of the usual ways."""
    return Passes(topology, Collective.parse(collective)).bound


def _in_words(search: Search, flow: Flow) -> str:
    """Such as "the 8 NICs into box 3 (400 GB/s)", naming the side of the cut with fewer GPUs."""
    topology, starved = search.topology, search.optimum.starved
    links = [
        link for link in topology.links if link.target in starved and link.source not in starved
    ]
    ranks = [rank for rank in range(topology.gpu_count) if rank in starved]
    inward = flow is Flow.BROADCAST
    if 2 * len(ranks) > topology.gpu_count:
        ranks = [rank for rank in range(topology.gpu_count) if rank not in starved]
        inward = not inward
    nodes = topology.nodes
    at_box_edge = all((nodes[a].box is None) != (nodes[b].box is None) for a, b, *_ in links)
    noun = "NIC" if at_box_edge and len(topology.boxes) > 1 else "link"
    subject = f"the {noun}" if len(links) == 1 else f"the {len(links)} {noun}s"
    total = float(sum(link.bandwidth for link in links))
    return f"{subject} {'into' if inward else 'out of'} {_name(topology, ranks)} ({total:g} GB/s)"


def _name(topology: Topology, ranks: list[int]) -> str:
    boxes = list(dict.fromkeys(topology.nodes[rank].box for rank in ranks))
    if len(ranks) > 1 and sum(len(topology.boxes[box]) for box in boxes) == len(ranks):
        one, many, names = "box", "boxes", [str(box) for box in boxes]
    else:
        one, many, names = "GPU", "GPUs", [topology.nodes[rank].id for rank in ranks]
    if len(names) > _MOST_NAMES:
        names[_MOST_NAMES - 1 :] = [f"{len(names) - _MOST_NAMES + 1} more"]
    if len(names) == 1:
        return f"{one} {names[0]}"
    return f"{many} {', '.join(names[:-1])} and {names[-1]}"
