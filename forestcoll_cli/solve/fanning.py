"""A fair start for trees that all have the same root."""

from collections import Counter
from dataclasses import replace

import numpy as np

from forestcoll_cli.solve.layering import PackedTree, layered_trees
from forestcoll_cli.solve.network import Network


def fanned_trees(network: Network, groups: list[int], depth: int | None) -> list[PackedTree]:
    """All the trees of a network with one root, or none.

    Grown in layers from the root, the first tree would take all of its arcs and leave the others
    to be squeezed in. So each tree is dealt one arc, and grown from the far end of it.
    """
    total = max(network.supplies)
    root = network.supplies.index(total)
    dealt = _deal(network, root, total)
    starts = Counter[int]()
    capacities = list(network.capacities)
    for arc, count in dealt.items():
        starts[network.heads[arc]] += count
        capacities[arc] -= count
    # The root has every tree already, which arcs back to it stand for.
    fanned = replace(
        network,
        tails=[*network.tails, *starts],
        heads=[*network.heads, *[root] * len(starts)],
        capacities=capacities + [total] * len(starts),
        trees_per_root=1,
        weights=[starts[rank] for rank in range(network.gpu_count)],
    )
    grown = layered_trees(fanned, groups, (), depth and depth - 1)
    if sum(tree.weight for tree in grown) < total:
        return []
    heads, trees = np.array(fanned.heads), []
    for start, weight, arcs in grown:
        for first in (arc for arc in dealt if network.heads[arc] == start):
            if taken := min(weight, dealt[first]):
                turned = np.where(heads[arcs] == root, np.int32(first), arcs)
                trees.append(PackedTree(root, taken, turned))
                weight, dealt[first] = weight - taken, dealt[first] - taken
    return trees


def _deal(network: Network, root: int, trees: int) -> dict[int, int]:
    """The trees for each arc out of the root, in proportion to its capacity."""
    arcs = [arc for arc, tail in enumerate(network.tails) if tail == root]
    room, dealt = sum(network.capacities[arc] for arc in arcs), {}
    for arc in arcs:
        if count := trees * network.capacities[arc] // room:
            dealt[arc] = count
        trees, room = trees - count, room - network.capacities[arc]
    return dealt
