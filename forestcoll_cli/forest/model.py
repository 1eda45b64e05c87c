"""The Forest: weighted spanning trees, the routes of their edges, and the cuts that bound them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from itertools import pairwise
from math import lcm
from typing import NamedTuple

import numpy as np

from forestcoll_cli.collectives import Collective, Flow
from forestcoll_cli.forest.symmetry import Indices, images, induced_on_pairs, orbits
from forestcoll_cli.topology.model import Topology

Route = tuple[int, ...]
"""Nodes from GPU to GPU through switches only, in the direction the data moves."""


class Tree(NamedTuple):
    root: int
    share: Fraction
    """The tree's part of the full buffer."""
    edges: Indices
    """Indices into `Forest.routes`."""


@dataclass(frozen=True, eq=False)
class Phase:
    """One pass of the buffer over a set of trees."""

    flow: Flow
    trees: tuple[Tree, ...]
    cut: frozenset[int] = frozenset()
    """The bottleneck: nodes whose shards must leave this set, or in a reduction, enter it."""
    symmetries: tuple[Indices, ...] = ()
    """Commuting permutations of the ranks. Each tree stands for all of its images under them."""


@dataclass(frozen=True, eq=False)
class Forest:
    """A schedule for one collective. Nodes are numbered as in the Topology it was made for."""

    collective: Collective
    gpu_count: int
    routes: tuple[Route, ...]
    phases: tuple[Phase, ...]

    @cached_property
    def ends(self) -> Indices:
        """The sender and the receiver of each route, as two rows."""
        pairs = [(route[0], route[-1]) for route in self.routes]
        return np.array(pairs, np.int32).reshape(-1, 2).T.copy()

    def edges(self, flow: Flow, tree: Tree) -> Indices:
        """A tree's edges as two rows: the GPU nearer the root, and the one further from it."""
        ends = self.ends.take(tree.edges, axis=1)
        return ends if flow is Flow.BROADCAST else ends[::-1]

    @cached_property
    def depth(self) -> int:
        """The most GPU hops between a root and another GPU."""
        return max(
            int(hops_to_root(self.edges(phase.flow, tree), tree.root).max())
            for phase in self.phases
            for tree in phase.trees
        )

    def link_loads(self) -> dict[tuple[int, int], Fraction]:
        """The part of the full buffer that crosses each link, over all phases."""
        unit = lcm(*{tree.share.denominator for phase in self.phases for tree in phase.trees})
        loads: Counter[tuple[int, int]] = Counter()
        for phase in self.phases:
            for route, load in zip(self.routes, self._route_loads(phase, unit), strict=True):
                for link in pairwise(route) if load else ():
                    loads[link] += load
        return {link: Fraction(load, unit) for link, load in loads.items()}

    def algbw(self, topology: Topology) -> Fraction | None:
        """The throughput in GB/s that the busiest link allows, or None if nothing moves."""
        rates = (topology.bandwidths[link] / load for link, load in self.link_loads().items())
        return min(rates, default=None)

    def expanded(self) -> "Forest":
        """The same forest with every tree spelled out."""
        return replace(self, phases=tuple(map(self._expanded_phase, self.phases)))

    def _expanded_phase(self, phase: Phase) -> Phase:
        if not phase.symmetries:
            return phase
        roots = images(np.array([tree.root for tree in phase.trees]), phase.symmetries)
        edges = images(np.array([tree.edges for tree in phase.trees]), self._route_moves(phase))
        shares = [tree.share for tree in phase.trees] * (len(roots) // len(phase.trees))
        trees = sorted(map(Tree, roots.tolist(), shares, edges), key=lambda tree: tree.root)
        return replace(phase, trees=tuple(trees), symmetries=())

    def _route_loads(self, phase: Phase, unit: int) -> list[int]:
        loads = np.zeros(len(self.routes), np.int64 if unit < 1 << 40 else object)
        for tree in phase.trees:
            loads[tree.edges] += int(tree.share * unit)
        # Each use of a route is repeated once on every route of its orbit.
        orbit = orbits(len(self.routes), self._route_moves(phase))
        totals = np.zeros_like(loads)
        np.add.at(totals, orbit, loads)
        return list(totals[orbit].tolist())

    def _route_moves(self, phase: Phase) -> list[Indices]:
        return [induced_on_pairs(symmetry, self.ends) for symmetry in phase.symmetries]


def joined(forests: Sequence[Forest]) -> Forest:
    """One forest with the phases of several, and one list of their routes."""
    if len(forests) == 1:
        return forests[0]
    routes = tuple(dict.fromkeys(route for forest in forests for route in forest.routes))
    # A symmetry finds a route by its ends, and must take every route to another.
    groups = {tuple(s.tobytes() for s in phase.symmetries) for f in forests for phase in f.phases}
    if len(groups) > 1 or len({(route[0], route[-1]) for route in routes}) < len(routes):
        forests = [forest.expanded() for forest in forests]
    numbers = {route: number for number, route in enumerate(routes)}
    phases = []
    for forest in forests:
        number = np.array([numbers[route] for route in forest.routes], np.int32)
        for phase in forest.phases:
            trees = tuple(tree._replace(edges=number[tree.edges]) for tree in phase.trees)
            phases.append(replace(phase, trees=trees))
    return replace(forests[0], routes=routes, phases=tuple(phases))


def hops_to_root(edges: Indices, root: int) -> Indices:
    """Each GPU's depth in a spanning tree, by pointer doubling; -1 if it is cut off."""
    parents, children = edges
    ancestors = np.arange(len(children) + 1)
    hops = (ancestors != root).astype(np.int32)
    ancestors[children] = parents
    for _ in range(len(ancestors).bit_length()):
        further = hops.take(ancestors)
        if not further.any():
            break
        hops += further
        ancestors = ancestors.take(ancestors)
    return np.where(ancestors == root, hops, -1)
