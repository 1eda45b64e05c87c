"""Breadth-first search of a topology, and what it tells of connectivity.

Every command runs these searches, so they do not use networkx: importing it takes 0.15 s, and
a search of 1,024 GPUs takes a few milliseconds.
"""

from collections.abc import Callable, Iterable, Sequence

from forestcoll_cli.topology.model import Topology


def hop_counts(
    starts: Iterable[int],
    neighbours: Sequence[Iterable[int]],
    allowed: Callable[[int], bool] = lambda _: True,
) -> dict[int, int]:
    """The distance from `starts` of each node that they reach, using only `allowed` nodes."""
    hops = dict.fromkeys(filter(allowed, starts), 0)
    for node in (queue := list(hops)):
        for other in neighbours[node]:
            if other not in hops and allowed(other):
                hops[other] = hops[node] + 1
                queue.append(other)
    return hops


def gpu_components(
    gpu_count: int, neighbours: Sequence[Iterable[int]], allowed: Callable[[int], bool]
) -> list[frozenset[int]]:
    """The connected components of the `allowed` nodes that hold a GPU, by their lowest rank."""
    components, seen = [], set[int]()
    for rank in range(gpu_count):
        if rank not in seen:
            components.append(frozenset(hop_counts([rank], neighbours, allowed)))
            seen |= components[-1]
    return components


def neighbours_of(topology: Topology) -> list[set[int]]:
    """For each node, those that it is linked to in either direction."""
    neighbours: list[set[int]] = [set() for _ in topology.nodes]
    for source, target in topology.bandwidths:
        neighbours[source].add(target)
        neighbours[target].add(source)
    return neighbours


def find_unreachable_gpu(topology: Topology) -> tuple[int, str] | None:
    """The rank of a GPU that is disconnected from another, and a sentence that says so."""
    forward: list[list[int]] = [[] for _ in topology.nodes]
    backward: list[list[int]] = [[] for _ in topology.nodes]
    for source, target in topology.bandwidths:
        forward[source].append(target)
        backward[target].append(source)
    for neighbours in (forward, backward):
        unreached = set(range(topology.gpu_count)).difference(hop_counts([0], neighbours))
        if not unreached:
            continue
        # Report the smaller side, which may be the first GPU's.
        is_first = 2 * len(unreached) > topology.gpu_count
        rank, other = (0, min(unreached)) if is_first else (min(unreached), 0)
        verb = "reach" if is_first == (neighbours is forward) else "be reached from"
        return (
            rank,
            f"GPU '{topology.nodes[rank].id}' cannot {verb} GPU '{topology.nodes[other].id}'",
        )
    return None


def nvlink_components(topology: Topology) -> list[int]:
    """For each GPU, the lowest rank in its box that it is connected to without PCIe."""
    nodes = topology.nodes
    in_box = [
        [other for other in others if nodes[other].box == node.box]
        for node, others in zip(nodes, neighbours_of(topology), strict=True)
    ]
    lowest: dict[int, int] = {}
    for component in gpu_components(topology.gpu_count, in_box, lambda n: not nodes[n].role):
        lowest |= dict.fromkeys(component, min(component))
    return [lowest[rank] for rank in range(topology.gpu_count)]
