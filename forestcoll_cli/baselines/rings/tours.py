"""The cheapest ring that passes through the boxes in turn, at given prices of the links."""

from itertools import pairwise, product

import numpy as np

from forestcoll_cli.baselines.rings.box_paths import Paths
from forestcoll_cli.baselines.rings.hops import Hops
from forestcoll_cli.ir.collectives import Flow
from forestcoll_cli.solve.linear import Floats
from forestcoll_cli.topology.routing import Routing

Ring = tuple[int, ...]
"""Every rank once. Each sends to the next, and the last to the first."""


def hops_of(ring: Ring) -> list[tuple[int, int]]:
    return list(pairwise((*ring, ring[0])))


def hops_of_pass(ring: Ring, owner: int, flow: Flow) -> list[tuple[int, int]]:
    """Those that sum a chunk to `owner`, or spread it from there."""
    place = ring.index(owner)
    hops = hops_of(ring[place:] + ring[:place])
    return hops[1:] if flow is Flow.REDUCE else hops[:-1]


class Tours:
    def __init__(self, routing: Routing, boxes: list[list[int]], paths: list[Paths]) -> None:
        self._boxes, self._paths = boxes, paths
        inside = [
            [(ranks[a], ranks[b]) for a, b in table.pairs]
            for ranks, table in zip(boxes, paths, strict=True)
        ]
        # A box's entries and exits, and for each run of its paths, which of them it joins.
        self._entries = [np.unique(t.places[t.starts, 0], return_inverse=True) for t in paths]
        self._exits = [np.unique(t.places[t.starts, -1], return_inverse=True) for t in paths]
        across = [
            list(
                product(
                    [boxes[box][place] for place in self._exits[box][0]],
                    [boxes[after][place] for place in self._entries[after][0]],
                )
            )
            for box, after in hops_of(tuple(range(len(boxes))))
        ]
        self.hops = Hops(routing, [pair for pairs in inside + across for pair in pairs])
        self._inside = list(map(self.hops.numbers, inside))
        self._across = list(map(self.hops.numbers, across))
        self.work = sum(table.hops.size + 2000 for table in paths) + 4 * len(self.hops.links)
        """What one search costs, in units of about five nanoseconds."""

    def cheapest(self, prices: Floats) -> Ring | None:
        """A shortest path from each entry of the first box round to that entry, stage by stage."""
        path_prices, choices = [], []
        priced: dict[tuple[int, bytes], Floats] = {}
        costs = np.where(np.eye(len(self._entries[0][0])), 0.0, np.inf)
        for box, table in enumerate(self._paths):
            (entries, entry_of), (exits, exit_of) = self._entries[box], self._exits[box]
            # Boxes that are alike mostly have the same prices too.
            inside = prices[self._inside[box]]
            if (key := (id(table), inside.tobytes())) not in priced:
                priced[key] = inside[table.hops].sum(axis=1)
            path_prices.append(priced[key])
            through = np.full((len(entries), len(exits)), np.inf)
            through[entry_of, exit_of] = np.minimum.reduceat(path_prices[box], table.starts)
            for stage in (through, prices[self._across[box]].reshape(len(exits), -1)):
                sums = costs[:, :, None] + stage
                choices.append(sums.argmin(axis=1))
                costs = sums.min(axis=1)
        entry = first = int(costs.diagonal().argmin())
        if costs[first, first] == np.inf:
            return None

        parts = []
        for box, table in reversed(list(enumerate(self._paths))):
            leaves = choices[2 * box + 1][first, entry]
            entry = choices[2 * box][first, leaves]
            run = int(((self._entries[box][1] == entry) & (self._exits[box][1] == leaves)).argmax())
            start, stop = (*table.starts[run : run + 2], len(table.places))[:2]
            path = table.places[start + path_prices[box][start:stop].argmin()]
            parts.append([self._boxes[box][place] for place in path.tolist()])
        return tuple(rank for part in reversed(parts) for rank in part)
