"""The nested groups of a cluster (boxes, racks, pods), found from its graph."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from forestcoll_cli.topology.model import Topology


@dataclass(frozen=True)
class Group:
    """GPUs that are nearer to each other than to the rest. A single GPU has no parts."""

    ranks: tuple[int, ...]
    parts: tuple["Group", ...] = ()
    nodes: frozenset[int] = frozenset()
    """Its GPUs and the switches that join them."""
    wired: bool = False
    """Whether links from GPU to GPU hold it together."""

    @property
    def height(self) -> int:
        return 1 + max((part.height for part in self.parts), default=-1)


def find_groups(topology: Topology) -> Group:
    """The group of all GPUs.

    GPUs wired to each other come together first. Then the switches are added in waves, from the
    nearest and fastest outwards, and whatever a wave connects is a group.
    """
    gpus, nodes = topology.gpu_count, topology.nodes
    neighbours: list[list[int]] = [[] for _ in nodes]
    for source, target in topology.bandwidths:
        if max(source, target) >= gpus or nodes[source].box == nodes[target].box:
            neighbours[source].append(target)
            neighbours[target].append(source)

    groups = [Group((rank,)) for rank in range(gpus)]
    present = set(range(gpus))
    for wave in [[], *_waves(topology, neighbours)]:
        present.update(wave)
        starting_at = {group.ranks[0]: group for group in groups}
        groups = [
            _join([starting_at[node] for node in sorted(part & starting_at.keys())], part, not wave)
            for part in _components(neighbours, present, gpus)
        ]
        if len(groups) == 1:
            break
    return _join(groups, frozenset(range(len(nodes))), wired=True)


def _join(parts: list[Group], nodes: frozenset[int], wired: bool) -> Group:
    if len(parts) == 1:
        return parts[0]
    return Group(tuple(rank for part in parts for rank in part.ranks), tuple(parts), nodes, wired)


def _components(
    neighbours: list[list[int]], present: set[int], gpus: int
) -> Iterator[frozenset[int]]:
    unseen = set(present)
    for start in range(gpus):
        if start in unseen:
            unseen.remove(start)
            component = [start]
            for node in component:
                found = unseen.intersection(neighbours[node])
                unseen -= found
                component += found
            yield frozenset(component)


def _waves(topology: Topology, neighbours: list[list[int]]) -> list[list[int]]:
    """The switches, in batches that are equally far from the GPUs and about equally fast."""
    tiers = dict.fromkeys(range(topology.gpu_count), 0)
    queue = list(tiers)
    for node in queue:
        for other in neighbours[node]:
            if other not in tiers:
                tiers[other] = tiers[node] + 1
                queue.append(other)

    port_speeds = defaultdict(list)
    for link in topology.links:
        for switch, other in (link[:2], link[1::-1]):
            if tiers.get(switch, 0) > tiers.get(other, 0):
                port_speeds[switch].append(float(link.bandwidth))
    ranked = sorted(
        ((topology.nodes[switch].box is None, tiers[switch]), -sum(speeds) / len(speeds), switch)
        for switch, speeds in port_speeds.items()
    )

    waves: list[list[int]] = []
    wave_place, wave_speed = None, 0.0
    for place, negated_speed, switch in ranked:
        if place != wave_place or -2 * negated_speed < wave_speed:
            waves.append([])
            wave_place, wave_speed = place, -negated_speed
        waves[-1].append(switch)
    return waves
