"""The orbits of a topology's links, by colour refinement and individualisation.

There is no backtracking, so an automorphism may be missed; but each one that is used has been
checked link by link.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from forestcoll_cli.ir.forest.permutations import Indices
from forestcoll_cli.solve.bound import Bound
from forestcoll_cli.solve.refinement import Colours, Refinement
from forestcoll_cli.topology.model import Topology

_MOST_GUESSES = 32


class Edge(NamedTuple):
    """Two linked nodes, the lower first, and a label that an automorphism must keep."""

    low: int
    high: int
    label: object


class Automorphisms(Refinement):
    """Those that keep the job of `bound` as it is, and so keep its bound."""

    def __init__(self, topology: Topology, bound: Bound) -> None:
        gpus = topology.gpu_count
        is_uneven = bound.size or bound.groups or bound.own_bus_factor
        fixed = range(gpus) if is_uneven else [bound.root]
        labels = (
            index if index in fixed else (index < gpus, node.role, node.multicast)
            for index, node in enumerate(topology.nodes)
        )
        super().__init__(topology, labels)

    def orbits(self, edges: Sequence[Edge], most: int) -> list[list[int]] | None:
        """The positions of the edges in each orbit; None if there are more than `most` orbits."""
        number = {edge: position for position, edge in enumerate(edges)}
        orbit_of, representatives = [[position] for position in range(len(edges))], list[int]()
        seen: dict[object, Colours] = {}
        colours = self.colours.tolist()
        sizes = Counter(colours)
        # From the far end inwards, since an automorphism between distant edges moves many others.
        for position in [0, *range(len(edges) - 1, 0, -1)][: len(edges)]:
            edge = edges[position]
            if any(orbit_of[position] is orbit_of[each] for each in representatives):
                continue
            can_move = sizes[colours[edge.low]] > 1 or sizes[colours[edge.high]] > 1
            if can_move and (found := self._from_seen(edge, seen)) is not None:
                image = found.tolist()
                for at, (low, high, label) in enumerate(edges):
                    a, b = sorted((image[low], image[high]))
                    _union(orbit_of, at, number.get(Edge(a, b, label), at))
            else:
                representatives.append(position)
            if len(representatives) > most:
                return None
        return sorted(map(sorted, {id(orbit): orbit for orbit in orbit_of}.values()))

    def _from_seen(self, edge: Edge, seen: dict[object, Colours]) -> Indices | None:
        """One that takes an earlier edge to this one. If there is none, this one joins `seen`."""
        for ends in ((edge.low, edge.high), (edge.high, edge.low)):
            colours = self.individualised(self.colours, ends)
            key = edge.label, int(colours.sum())
            if key in seen and (image := self._between(seen[key], colours)) is not None:
                return image
        seen[key] = colours
        return None

    def _between(self, before: Colours, after: Colours) -> Indices | None:
        """Matches the nodes of each colour in order, and individualises any that go wrong."""
        for _ in range(_MOST_GUESSES):
            image = self.matching(before, after)
            if image is None or not (broken := self.broken_link(image)):
                return image
            node = max(broken, key=lambda end: np.count_nonzero(before == before[end]))
            before = self.individualised(before, [node])
            after = self.individualised(after, [int(image[node])])
        return None


def _union(orbit_of: list[list[int]], one: int, other: int) -> None:
    """With networkx's UnionFind, `--failures` on 1,024 GPUs takes half as long again."""
    if orbit_of[one] is not orbit_of[other]:
        small, large = sorted((orbit_of[one], orbit_of[other]), key=len)
        large += small
        for position in small:
            orbit_of[position] = large
