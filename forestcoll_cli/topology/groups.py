"""The nested groups of a cluster (boxes, racks, pods), found from its graph."""

from collections import defaultdict
from dataclasses import dataclass

from forestcoll_cli.topology.model import Topology
from forestcoll_cli.topology.reach import gpu_components, hop_counts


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

    GPUs wired to each other come together first. Then the switches are added by levels, from the
    nearest and fastest outwards, and whatever a level connects is a group.
    """
    gpus, nodes = topology.gpu_count, topology.nodes
    neighbours: list[list[int]] = [[] for _ in nodes]
    for source, target in topology.bandwidths:
        if max(source, target) >= gpus or nodes[source].box == nodes[target].box:
            neighbours[source].append(target)
            neighbours[target].append(source)

    groups = [Group((rank,)) for rank in range(gpus)]
    present = set(range(gpus))
    for level in [[], *_levels(topology, neighbours)]:
        present.update(level)
        starting_at = {group.ranks[0]: group for group in groups}
        groups = [
            _join(
                [starting_at[node] for node in sorted(part & starting_at.keys())], part, not level
            )
            for part in gpu_components(gpus, neighbours, present.__contains__)
        ]
        if len(groups) == 1:
            break
    return _join(groups, frozenset(range(len(nodes))), wired=True)


def _join(parts: list[Group], nodes: frozenset[int], wired: bool) -> Group:
    if len(parts) == 1:
        return parts[0]
    return Group(tuple(rank for part in parts for rank in part.ranks), tuple(parts), nodes, wired)


def _levels(topology: Topology, neighbours: list[list[int]]) -> list[list[int]]:
    """The switches, in batches that are equally far from the GPUs and about equally fast."""
    tiers = hop_counts(range(topology.gpu_count), neighbours)
    port_speeds = defaultdict(list)
    for link in topology.links:
        for switch, other in (link[:2], link[1::-1]):
            if tiers.get(switch, 0) > tiers.get(other, 0):
                port_speeds[switch].append(float(link.bandwidth))
    ranked = sorted(
        ((topology.nodes[switch].box is None, tiers[switch]), -sum(speeds) / len(speeds), switch)
        for switch, speeds in port_speeds.items()
    )

    levels: list[list[int]] = []
    level_place, level_speed = None, 0.0
    for place, negated_speed, switch in ranked:
        if place != level_place or -2 * negated_speed < level_speed:
            levels.append([])
            level_place, level_speed = place, -negated_speed
        levels[-1].append(switch)
    return levels
