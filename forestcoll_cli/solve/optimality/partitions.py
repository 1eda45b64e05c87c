"""Cuts and partitions of a cluster. Any gives a sound bound, and these often a tight one."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction

from forestcoll_cli.ir.forest.distances import Lengths
from forestcoll_cli.solve.optimality.search import Search
from forestcoll_cli.topology.groups import Group, find_groups
from forestcoll_cli.topology.model import Topology

Partition = tuple[frozenset[int], ...]
_MOST_THRESHOLDS = 8


def likely_cuts(topology: Topology) -> Iterator[frozenset[int]]:
    """Each GPU, box and rack, and all that lies outside it."""
    everything, groups = frozenset(range(len(topology.nodes))), list(find_groups(topology).parts)
    for group in groups:
        groups += group.parts
        yield (nodes := group.nodes | set(group.ranks))
        yield everything - nodes


def natural_partitions(topology: Topology) -> Iterator[Partition]:
    """Into GPUs, boxes, racks and so on."""
    everyone = find_groups(topology)
    for height in range(everyone.height):
        groups = _no_higher(everyone, height)
        yield _with_switches(topology, [group.nodes | set(group.ranks) for group in groups])


def narrowest_cuts(topology: Topology) -> Iterator[Partition]:
    """The sets with GPUs on both sides that have the least way out, with rank 0 and without it."""
    first = [1] + [0] * (topology.gpu_count - 1)
    yield (frozenset(range(len(topology.nodes))) - Search(topology, first).optimum.starved,)
    yield (Search(topology.reversed(), first).optimum.starved,)


def partitions_by_length(topology: Topology, lengths: Lengths) -> Iterator[Partition]:
    """Into what short links hold together, for several meanings of short."""
    spans: dict[tuple[int, int], int] = defaultdict(int)
    for (tail, head), length in zip(topology.bandwidths, lengths.tolist(), strict=True):
        spans[min(tail, head), max(tail, head)] += length
    levels = sorted({0, *spans.values()})[:-1]
    for level in levels[:: len(levels) // _MOST_THRESHOLDS + 1]:
        sets = {node: {node} for node in range(len(topology.nodes))}
        for ends, span in spans.items():
            small, large = sorted(map(sets.__getitem__, ends), key=len)
            if span <= level and small is not large:
                large |= small
                sets.update(dict.fromkeys(small, large))
        held = list({id(sets[rank]): sets[rank] for rank in range(topology.gpu_count)}.values())
        if len(held) > 1:
            yield _with_switches(topology, held)


def _no_higher(group: Group, height: int) -> list[Group]:
    if group.height <= height:
        return [group]
    return [found for part in group.parts for found in _no_higher(part, height)]


def _with_switches(topology: Topology, sets: Sequence[Iterable[int]]) -> Partition:
    """Each loose switch joins a set, if less then leaves that set."""
    owner = {node: number for number, nodes in enumerate(sets) for node in nodes}
    around: dict[int, list[tuple[int, Fraction, bool]]] = defaultdict(list)
    for tail, head, bandwidth, _ in topology.links:
        around[tail].append((head, bandwidth, True))
        around[head].append((tail, bandwidth, False))
    for switch in range(topology.gpu_count, len(topology.nodes)):
        inner: dict[int, Fraction] = defaultdict(Fraction)
        for other, bandwidth, _ in around[switch] if switch not in owner else ():
            if other in owner:
                inner[owner[other]] += bandwidth
        if inner and max(inner.values()) > sum(speed for _, speed, out in around[switch] if out):
            owner[switch] = max(inner, key=inner.__getitem__)
    members: list[set[int]] = [set() for _ in sets]
    for node, number in owner.items():
        members[number].add(node)
    return tuple(map(frozenset, members))
