"""The bound on a collective's throughput, and the bottleneck that sets it."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from math import lcm

from forestcoll_cli.ir.collectives import Collective, Flow, in_series
from forestcoll_cli.ir.job import Job
from forestcoll_cli.solve.analysis.bottlenecks import cut_in_words
from forestcoll_cli.solve.optimality.search import Search
from forestcoll_cli.topology.model import Topology


@dataclass(frozen=True)
class Bound:
    """What no schedule can beat, given the assumptions."""

    collective: Collective
    gpus: int
    algbw: Fraction | None
    """In GB/s. None where no data moves: for one GPU, and for a barrier."""
    bottleneck: tuple[str, ...]
    """The ids of the nodes inside the tightest cut. Empty if no one cut sets the bound."""
    explanation: str
    """The links that set the bound, in words."""
    assumptions: tuple[str, ...] = ()
    """Those that a schedule for this topology could escape."""
    tree_algbw: Fraction | None = None
    """For allreduce: what no trees can beat that reduce to a root and broadcast from it."""
    simple_algbw: Fraction | None = None
    """For allreduce: the best reduce-scatter, and after it the best allgather."""
    rounds: int | None = None
    """For a barrier: the fewest rounds of signals."""
    root: int | None = None
    size: int | None = None
    """The bytes of the full buffer, where the job states sizes."""
    groups: int | None = None
    """For process groups that run at once: how many. Each gets `algbw`."""
    own_bus_factor: Fraction | None = None
    """Where it is not the collective's usual one."""

    @classmethod
    def of(
        cls, topology: Topology, job: Job, algbw: Fraction | None, cut: Collection[int], words: str
    ) -> "Bound":
        ids = tuple(topology.nodes[node].id for node in sorted(cut))
        bound = cls(job.collective, job.gpus, algbw, ids, words, root=job.root, size=job.size)
        if algbw and not job.collective.is_personal and any(n.multicast for n in topology.nodes):
            bound = replace(bound, assumptions=("switches that only forward (no NVLS)",))
        return bound if job.sends is None else replace(bound, own_bus_factor=job.bus_factor)

    @property
    def bus_factor(self) -> Fraction:
        return self.own_bus_factor or self.collective.bus_factor(self.gpus)

    @property
    def busbw(self) -> Fraction | None:
        return self.algbw and self.algbw * self.bus_factor

    @property
    def reachable(self) -> Fraction | None:
        """The algbw that a forest aims at."""
        return self.tree_algbw or self.algbw

    @property
    def seconds(self) -> Fraction | None:
        """The least time, where the job states sizes."""
        return self.size / (self.algbw * 10**9) if self.size and self.algbw else None


class Passes:
    """The optimality search of each pass over spanning trees. Reduction is broadcast reversed."""

    def __init__(
        self, topology: Topology, job: Job, searches: dict[Flow, Search] | None = None
    ) -> None:
        """Unless `searches` gives each pass a slice of the links, each has them to itself."""
        self.topology, self.job, self.collective = topology, job, job.collective
        forward = backward = Search(topology, job.weights)
        if Flow.REDUCE in job.collective.flows and not has_two_way_links(topology):
            backward = Search(topology.reversed(), job.weights)
        self.searches = searches or {
            flow: forward if flow is Flow.BROADCAST else backward for flow in job.collective.flows
        }

    def algbw_with(self, trees: int) -> Fraction:
        """The bound for a fixed number of trees per GPU."""
        searches = self.searches.values()
        return in_series(search.algbw(trees, search.least_scale(trees)) for search in searches)

    def overlapped_algbw(self, trees: int) -> Fraction:
        """The same, for passes that run at once on their own slices. 0 if a slice is cut off."""
        searches = self.searches.values()
        if not all(search.optimum.rate for search in searches):
            return Fraction()
        return min(search.algbw(trees, search.least_scale(trees)) for search in searches)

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
        """For allreduce, that of the two passes one after the other."""
        topology, job = self.topology, self.job
        if job.gpus == 1:
            return Bound.of(topology, job, None, (), "none: one GPU has nothing to send")
        rates = {flow: search.optimum.rate for flow, search in self.searches.items()}
        slowest = min(reversed(rates), key=rates.__getitem__)
        starved = self.searches[slowest].optimum.starved
        words = cut_in_words(topology, starved, inward=slowest is Flow.BROADCAST)
        algbw = job.units * in_series(rates.values())
        bound = Bound.of(topology, job, algbw, self.cut(slowest), words)
        in_turn = ("a reduce-scatter followed by an allgather",) * (len(rates) > 1)
        return replace(bound, assumptions=in_turn + bound.assumptions)


def has_two_way_links(topology: Topology) -> bool:
    """Whether every link has its like in the other direction."""
    speeds = topology.bandwidths
    return all(speeds.get((target, source)) == speed for (source, target), speed in speeds.items())
