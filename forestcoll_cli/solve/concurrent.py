"""Process groups that share links: the best rate that all can have at once, and their slices."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from forestcoll_cli.errors import InfeasibleError
from forestcoll_cli.forest.certificate import least_journey, volume
from forestcoll_cli.forest.job import Job
from forestcoll_cli.forest.process_groups import ProcessGroup, among
from forestcoll_cli.solve.bound import Bound
from forestcoll_cli.solve.sharing import Claim, LinkSharing, with_bandwidths
from forestcoll_cli.solve.wording import lengths_in_words
from forestcoll_cli.topology.model import Topology
from forestcoll_cli.topology.reach import find_stranded_gpu

Loads = Mapping[tuple[int, int], Fraction | float]


class Part(NamedTuple):
    """One group's job, on a cluster of its own GPUs and its slice of each link."""

    name: str
    ranks: tuple[int, ...]
    job: Job
    topology: Topology


@dataclass(frozen=True)
class Sharing:
    topology: Topology
    bound: Bound
    parts: tuple[Part, ...]

    def algbw(self, loads: Sequence[Loads]) -> Fraction | float:
        """The rate of all parts together, given what each puts on the links, in its own numbers."""
        number = {node.id: position for position, node in enumerate(self.topology.nodes)}
        totals: dict[tuple[int, int], Fraction | float] = {}
        for part, own in zip(self.parts, loads, strict=True):
            nodes = [number[node.id] for node in part.topology.nodes]
            for (tail, head), load in own.items():
                totals[nodes[tail], nodes[head]] = totals.get((nodes[tail], nodes[head]), 0) + load
        return min(self.topology.bandwidths[link] / load for link, load in totals.items() if load)


def share_links(
    topology: Topology, groups: Sequence[ProcessGroup], runtime_routes: bool = False
) -> Sharing:
    """With `runtime_routes`, what is spare is handed out too, since a runtime has less choice."""
    claims = [_claim(topology, group) for group in groups]
    sharing = LinkSharing(topology, claims)
    if not sharing.is_settled:
        raise InfeasibleError("found no way to share the links in time; describe fewer groups")
    slices = [each.in_all() for each in sharing.slices()]
    if runtime_routes:
        _hand_out_spare(topology, claims, slices)
    parts = []
    for group, claim, bandwidths in zip(groups, claims, slices, strict=True):
        sliced = with_bandwidths(claim.topology, bandwidths)
        links = tuple(link for link in sliced.links if link.bandwidth > 0)
        parts.append(
            Part(*group, replace(sliced, name=f"{topology.name}-{group.name}", links=links))
        )

    journeys = (least_journey(own, job, sharing.lengths[links]) for own, job, links in claims)
    algbw = volume(topology, sharing.lengths) / sum(journeys)
    bound = Bound.of(topology, groups[0].job, algbw, *lengths_in_words(topology, sharing.lengths))
    bound = replace(
        bound,
        gpus=topology.gpu_count,
        assumptions=(
            "each group relays only through its own GPUs, along trees",
            *bound.assumptions,
        ),
        groups=len(groups),
        own_bus_factor=min(group.job.bus_factor for group in groups),
    )
    return Sharing(topology, bound, tuple(parts))


def _claim(topology: Topology, group: ProcessGroup) -> Claim:
    own = _without_dead_ends(among(topology, group.ranks))
    if stranded := find_stranded_gpu(own):
        raise InfeasibleError(
            f"in group {group.name}, {stranded[1]} without a GPU outside the group to relay"
        )
    number = {node.id: position for position, node in enumerate(topology.nodes)}
    nodes = [number[node.id] for node in own.nodes]
    link = {ends: position for position, ends in enumerate(topology.bandwidths)}
    return Claim(own, group.job, np.array([link[nodes[a], nodes[b]] for a, b in own.bandwidths]))


def _without_dead_ends(topology: Topology) -> Topology:
    """No route passes through a switch that has fewer than two neighbours."""
    gpus, links = topology.gpu_count, topology.links
    while True:
        pairs = {(min(link[:2]), max(link[:2])) for link in links}
        neighbours = Counter(node for pair in pairs for node in pair)
        kept = [n for n in range(len(topology.nodes)) if n < gpus or neighbours[n] > 1]
        number = {node: position for position, node in enumerate(kept)}
        live = tuple(link for link in links if link.source in number and link.target in number)
        if len(live) == len(links):
            break
        links = live
    links = tuple(
        link._replace(source=number[link.source], target=number[link.target]) for link in links
    )
    return replace(topology, nodes=tuple(topology.nodes[node] for node in kept), links=links)


def _hand_out_spare(
    topology: Topology, claims: Sequence[Claim], slices: list[list[Fraction]]
) -> None:
    spare, users = [link.bandwidth for link in topology.links], Counter[int]()
    for claim, bandwidths in zip(claims, slices, strict=True):
        for link, bandwidth in zip(claim.links.tolist(), bandwidths, strict=True):
            spare[link] -= bandwidth
            users[link] += 1
    for claim, bandwidths in zip(claims, slices, strict=True):
        for position, link in enumerate(claim.links.tolist()):
            bandwidths[position] += max(spare[link], Fraction()) / users[link]
