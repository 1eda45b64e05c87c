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
