"""The first proposal for stage 3: a whole forest at once, with every tree as shallow as can be."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from forestcoll_cli.forest.symmetry import Indices, induced_on_pairs, orbits
from forestcoll_cli.solve.kernels import kernels_for
from forestcoll_cli.solve.network import Network

# Layers take time for every copy of a tree, where the packer takes time for each distinct one.
_MOST_TREES_PER_ROOT = 1024
_MOST_EDGES = 1 << 26


class PackedTree(NamedTuple):
    root: int
    weight: int
    arcs: Indices


def layered_trees(
    network: Network,
    groups: list[int],
    symmetries: tuple[Indices, ...] = (),
    depth_limit: int | None = None,
) -> list[PackedTree]:
    """The trees that came out whole, which may be fewer than were asked for.

    With symmetries, only one GPU of each orbit gets trees, and all the arcs of an orbit draw on
    the capacity of one. The images of those trees then fill each arc alike.
    """
    gpus = network.gpu_count
    ends = np.array([network.tails, network.heads], np.int32)
    leader = orbits(gpus, symmetries)
    leaders = np.flatnonzero(leader == np.arange(gpus))
    trees = len(leaders) * network.trees_per_root
    if network.trees_per_root > _MOST_TREES_PER_ROOT or trees * gpus > _MOST_EDGES:
        return []
    roots = np.repeat(leaders, network.trees_per_root)

    # Every GPU of an orbit lists its in-arcs in the same order, so a position names a pool.
    pool = orbits(len(network.tails), [induced_on_pairs(shift, ends) for shift in symmetries])
    arcs = np.lexsort((pool, ends[1])).astype(np.int32)
    first_arc = np.searchsorted(ends[1, arcs], np.arange(gpus + 1))
    into_leaders = arcs[leader[ends[1, arcs]] == ends[1, arcs]]
    first_pool = np.searchsorted(ends[1, into_leaders], leader)
    demand = gpus * network.trees_per_root
    spare = [min(network.capacities[arc], demand) for arc in into_leaders.tolist()]

    chosen = kernels_for(demand).grow_in_layers(
        first_arc.tolist(),
        ends[0, arcs].tolist(),
        first_pool.tolist(),
        spare,
        roots.tolist(),
        groups,
        min(depth_limit or gpus, gpus),
    )
    copies: Counter[tuple[int, bytes]] = Counter()
    for root, tree in zip(roots.tolist(), np.ascontiguousarray(chosen.T), strict=True):
        if len(used := tree[tree >= 0]) == gpus - 1:
            copies[root, arcs[used].tobytes()] += 1
    return [
        PackedTree(root, weight, np.frombuffer(tree, np.int32))
        for (root, tree), weight in copies.items()
    ]
