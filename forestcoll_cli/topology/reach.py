"""Whether every GPU can reach every other."""

from forestcoll_cli.topology.model import Topology


def find_stranded_gpu(topology: Topology) -> tuple[int, str] | None:
    """The rank of a GPU that is cut off from another, and a sentence that says so."""
    forward: list[list[int]] = [[] for _ in topology.nodes]
    backward: list[list[int]] = [[] for _ in topology.nodes]
    for source, target in topology.bandwidths:
        forward[source].append(target)
        backward[target].append(source)
    for neighbours in (forward, backward):
        reached = _reached_from_first(neighbours)[: topology.gpu_count]
        if all(reached):
            continue
        # Blame the smaller side, which may be the first GPU's.
        blame_first = 2 * sum(reached) < topology.gpu_count
        unreached = reached.index(False)
        stranded, other = (0, unreached) if blame_first else (unreached, 0)
        verb = "reach" if blame_first == (neighbours is forward) else "be reached from"
        names = topology.nodes[stranded].id, topology.nodes[other].id
        return stranded, f"GPU '{names[0]}' cannot {verb} GPU '{names[1]}'"
    return None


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


def neighbours_of(topology: Topology) -> list[set[int]]:
    """For each node, those that it is linked to in either direction."""
    neighbours: list[set[int]] = [set() for _ in topology.nodes]
    for source, target in topology.bandwidths:
        neighbours[source].add(target)
        neighbours[target].add(source)
    return neighbours


def find_islands(topology: Topology) -> list[int]:
    """For each node, the first of those in its box that it is joined to without PCIe."""
    nodes, neighbours = topology.nodes, neighbours_of(topology)
    islands = [-1] * len(nodes)
    for first in range(topology.gpu_count):
        for node in (queue := [first]):
            if islands[node] < 0 and nodes[node].box == nodes[first].box and not nodes[node].role:
                islands[node] = first
                queue += neighbours[node]
    return islands
