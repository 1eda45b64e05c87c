"""Two ways to keep trees shallow that all have the same root, and so compete from the start."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from forestcoll_cli.solve.network import Network
from forestcoll_cli.solve.packing.layering import PackedTree, layered_trees
from forestcoll_cli.solve.splitting.relays import Stripe


def trees_from_neighbours(
    network: Network, groups: list[int], depth: int | None
) -> list[PackedTree]:
    """All the trees of a network with one root, or none.

    Grown in layers from the root, the first tree would take all of its arcs and leave the others
    to be squeezed in. So each tree is given one arc, and grown from the far end of it.
    """
    total = max(network.supplies)
    root = network.supplies.index(total)
    first_hops = _first_hops(network, root, total)
    starts = Counter[int]()
    capacities = list(network.capacities)
    for arc, count in first_hops.items():
        starts[network.heads[arc]] += count
        capacities[arc] -= count
    # The root has every tree already, which arcs back to it stand for.
    shifted = replace(
        network,
        tails=[*network.tails, *starts],
        heads=[*network.heads, *[root] * len(starts)],
        capacities=capacities + [total] * len(starts),
        trees_per_root=1,
        weights=[starts[rank] for rank in range(network.gpu_count)],
    )
    grown = layered_trees(shifted, groups, (), depth and depth - 1)
    if sum(tree.weight for tree in grown) < total:
        return []
    heads, trees = np.array(shifted.heads), []
    for start, weight, arcs in grown:
        for first in (arc for arc in first_hops if network.heads[arc] == start):
            if taken := min(weight, first_hops[first]):
                turned = np.where(heads[arcs] == root, np.int32(first), arcs)
                trees.append(PackedTree(root, taken, turned))
                weight, first_hops[first] = weight - taken, first_hops[first] - taken
    return trees


def _first_hops(network: Network, root: int, trees: int) -> dict[int, int]:
    """The trees for each arc out of the root, in proportion to its capacity."""
    arcs = [arc for arc, tail in enumerate(network.tails) if tail == root]
    room, first_hops = sum(network.capacities[arc] for arc in arcs), {}
    for arc in arcs:
        if count := trees * network.capacities[arc] // room:
            first_hops[arc] = count
        trees, room = trees - count, room - network.capacities[arc]
    return first_hops


def striped_trees(
    network: Network, groups: list[int], depth: int | None, stripes: Sequence[Stripe]
) -> list[PackedTree]:
    """All the trees or none, grown a stripe at a time, with the arcs planned for it kept free."""
    root = network.supplies.index(max(network.supplies))
    arcs_between = defaultdict(list)
    for arc, pair in enumerate(zip(network.tails, network.heads, strict=True)):
        arcs_between[pair].append(arc)
    left, kept = np.array(network.capacities, object), []
    for _, pairs in stripes:
        kept.append(own := np.zeros(len(left), object))
        # The root must also hand the stripe to the GPU by which it leaves.
        handovers = Counter(
            {(root, a): n for (a, _), n in pairs.items() if groups[a] == groups[root]}
        )
        for pair, count in (pairs + handovers).items():
            for arc in arcs_between[pair]:
                own[arc] = min(left[arc], count - own[arcs_between[pair]].sum())
        left -= own
    trees = []
    # What leaves by the root's own NIC has no handover kept, and takes what the others leave.
    for at in sorted(
        range(len(stripes)), key=lambda at: any(a == root for a, _ in stripes[at].pairs)
    ):
        left += kept[at]
        weights = [stripes[at].trees * (rank == root) for rank in range(network.gpu_count)]
        alone = replace(network, capacities=left.tolist(), trees_per_root=1, weights=weights)
        grown = layered_trees(alone, groups, (), depth)
        if sum(tree.weight for tree in grown) < stripes[at].trees:
            return []
        for tree in grown:
            left[tree.arcs] -= tree.weight
        trees += grown
    return trees
