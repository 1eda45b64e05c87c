"""The base fabric, and the congestion of each step on it: a maximum concurrent flow."""

import logging
from fractions import Fraction
from functools import cached_property

import numpy as np

from forestcoll_cli.ir.collectives import Collective
from forestcoll_cli.ir.forest.distances import Arcs
from forestcoll_cli.ir.forest.permutations import Indices, orbits
from forestcoll_cli.ir.job import Job
from forestcoll_cli.solve.bound import has_two_way_links
from forestcoll_cli.solve.paths.solver import PathSolver
from forestcoll_cli.solve.paths.symmetry import find_symmetries
from forestcoll_cli.support.errors import InputError
from forestcoll_cli.support.units import format_bandwidth
from forestcoll_cli.tools.photonic.wirings import Congestion, on_wiring, period_of
from forestcoll_cli.topology.build.builder import ONLY_BOX
from forestcoll_cli.topology.model import Link, Node, Topology

_log = logging.getLogger(__name__)


def one_way_ring(gpus: int, bandwidth: Fraction) -> Topology:
    nodes = tuple(Node(f"gpu{rank}", ONLY_BOX) for rank in range(gpus))
    links = tuple(Link(rank, (rank + 1) % gpus, bandwidth) for rank in range(gpus))
    return Topology("one-way ring", nodes, gpus, links)


def port_bandwidth(topology: Topology) -> Fraction:
    """That of the GPUs' links. Raises InputError if they differ."""
    speeds = {link.bandwidth for link in topology.links if link.source < topology.gpu_count}
    if len(speeds) != 1:
        span = " to ".join(format_bandwidth(end(speeds)) for end in (min, max))
        raise InputError(
            f"the GPUs of {topology.name} have links of {span}, so give the bandwidth of a circuit"
        )
    return speeds.pop()


def on_base(topology: Topology, matchings: Indices, port: Fraction) -> Congestion:
    if (wiring := _as_wiring(topology)) is None:
        return by_programme(topology, matchings, port)
    load, hops = on_wiring(wiring, matchings, period_of(np.vstack([wiring, matchings])))
    return Congestion(load * float(port / topology.links[0].bandwidth), hops)


def by_programme(topology: Topology, matchings: Indices, port: Fraction) -> Congestion:
    symmetries, two_way = find_symmetries(topology), has_two_way_links(topology)
    known: dict[bytes, tuple[float, int]] = {}
    for number, matching in enumerate(matchings, 1):
        if matching.tobytes() not in known:
            _log.info("routing step %d of %d", number, len(matchings))
            flow = _MatchingFlow(topology, matching, symmetries)
            known[matching.tobytes()] = found = float(port) / flow.rate, flow.hops
            if two_way:
                known[np.argsort(matching).astype(np.int32).tobytes()] = found
    return Congestion(*np.array([known[matching.tobytes()] for matching in matchings]).T)


def diameter(topology: Topology) -> int:
    """The links between the two most distant GPUs."""
    gpus = topology.gpu_count
    leaders = np.unique(orbits(len(topology.nodes), find_symmetries(topology))[:gpus])
    return int(_hops_from(topology, leaders.tolist())[:, :gpus].max())


class _MatchingFlow(PathSolver):
    """The all-to-all in which each GPU sends to its partner, under the symmetries of both."""

    def __init__(self, base: Topology, matching: Indices, symmetries: tuple[Indices, ...]) -> None:
        gpus = base.gpu_count
        sends = np.array([range(gpus), matching, [1] * gpus], np.int64)
        super().__init__(base, Job(Collective.ALLTOALL, gpus, sends=sends), runtime_routes=False)
        self._matching, self._of_base = matching, symmetries

    @property
    def rate(self) -> float:
        """The GB/s that the flow gives every pair. Unlike the bound, this is always reached."""
        flow, (of_link, time, _) = self._flow(), self._resources
        loads = flow.graph.loads(flow.usual, flow.demand.units.astype(float), len(of_link))
        loads *= self.job.gpus / len(self._leaders)
        return float(1 / (np.bincount(of_link, loads * time).max() * flow.busy.max()))

    @property
    def hops(self) -> int:
        hops = _hops_from(self.topology, self._leaders)
        return int(hops[np.arange(len(hops)), self._matching[self._leaders]].max())

    @cached_property
    def _symmetries(self) -> tuple[Indices, ...]:
        """Of each symmetry of the base, the least power that takes partners to partners."""
        matching, gpus, kept = self._matching, self.job.gpus, []
        for symmetry in self._of_base:
            power = symmetry
            while (power[matching] != matching[power[:gpus]]).any():
                power = symmetry[power]
            if power[0]:
                kept.append(power)
        return tuple(kept)


def _as_wiring(topology: Topology) -> Indices | None:
    """The GPU after each, if the base is nothing but a one-way ring of equal links."""
    links = sorted(topology.links)
    is_ring = len(links) == len(topology.nodes) == topology.gpu_count
    if is_ring and len({link.bandwidth for link in links}) == 1:
        return np.array([link.target for link in links], np.int32)
    return None


def _hops_from(topology: Topology, ranks: list[int]) -> Indices:
    return Arcs.of(topology).distances(np.ones(len(topology.links), np.int64), ranks)
