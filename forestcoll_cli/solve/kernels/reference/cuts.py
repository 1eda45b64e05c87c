"""The cut check, for about the price of one max-flow.

The sinks share one residual graph. Each pulls in the demand and then joins the source, so the next
one finds supply close by (Hao and Orlin, "A faster algorithm for finding the minimum cut in a
directed graph", 1994).
"""

from collections.abc import Sequence
from itertools import takewhile


def violated_cuts(
    tails: Sequence[int],
    heads: Sequence[int],
    capacities: Sequence[int],
    supplies: Sequence[int],
    sinks: Sequence[int],
    demand: int,
    most: int,
) -> list[tuple[int, list[int]]]:
    """Sets of nodes that hold a sink, and whose supplies and in-arcs fall short of `demand`.

    Returns up to `most` of them, each after its deficit, with the worst cut of all first.
    """
    residual = _Residual(tails, heads, capacities, supplies)
    worst: list[tuple[int, list[int]]] = []
    for sink in sinks:
        if deficit := residual.fill(sink, demand):
            worst.append((deficit, residual.visited))
            worst = sorted(worst, key=lambda cut: -cut[0])[:most]
    return worst


def flows_into(
    tails: Sequence[int],
    heads: Sequence[int],
    capacities: Sequence[int],
    supplies: Sequence[int],
    sink: int,
) -> list[int]:
    """What each arc carries when as much as can be is brought to one sink. Needed once a solve."""
    residual = _Residual(tails, heads, capacities, supplies)
    residual.fill(sink, sum(supplies))
    flows = iter(residual.flows)
    return [capacity and next(flows) for capacity in capacities]


class _Residual:
    """Arcs are numbered in pairs, so `arc ^ 1` is the reverse of `arc`."""

    def __init__(
        self,
        tails: Sequence[int],
        heads: Sequence[int],
        capacities: Sequence[int],
        supplies: Sequence[int],
    ) -> None:
        self.visited: list[int] = []
        self._supply = list(supplies)
        self._merged: set[int] = set()
        self._arcs_into: list[list[int]] = [[] for _ in supplies]
        self._tail: list[int] = []
        self._left: list[int] = []
        self._distance: dict[int, int] = {}
        for tail, head, capacity in zip(tails, heads, capacities, strict=True):
            if capacity:
                self._arcs_into[head].append(len(self._tail))
                self._arcs_into[tail].append(len(self._tail) + 1)
                self._tail += (tail, head)
                self._left += (capacity, 0)

    @property
    def flows(self) -> list[int]:
        """On the arcs that have capacity."""
        return self._left[1::2]

    def fill(self, sink: int, demand: int) -> int:
        """Pull `demand` into `sink` and return what is lacking. If any is, `visited` is a cut."""
        lacking = demand
        while lacking and self._search(sink, lacking):
            lacking -= self._pull(sink, lacking)
        self._merged.add(sink)
        self._supply[sink] = demand
        return lacking

    def _search(self, sink: int, lacking: int) -> bool:
        """Search backwards, breadth first, until enough supply is in sight."""
        self.visited, self._distance = [sink], {sink: 0}
        found = self._supply[sink]
        for node in self.visited:
            for arc in self._arcs_into[node]:
                if found >= lacking:
                    return True
                tail = self._tail[arc]
                if self._left[arc] and tail not in self._distance:
                    self.visited.append(tail)
                    self._distance[tail] = self._distance[node] + 1
                    found += min(self._supply[tail], self._left[arc])
        return found > 0

    def _pull(self, sink: int, lacking: int) -> int:
        """Send all that shortest paths can carry from the nodes just searched (Dinitz)."""
        pulled, node = 0, sink
        path: list[int] = []
        next_arc = dict.fromkeys(self.visited, 0)
        while pulled < lacking:
            if self._supply[node]:
                pulled += self._send(node, path, lacking - pulled)
                path = list(takewhile(self._left.__getitem__, path))
            elif (arc := self._advance(node, next_arc)) is not None:
                path.append(arc)
            elif path:
                del self._distance[node], path[-1]
            else:
                break
            node = self._tail[path[-1]] if path else sink
        return pulled

    def _advance(self, node: int, next_arc: dict[int, int]) -> int | None:
        arcs, further = self._arcs_into[node], self._distance[node] + 1
        while next_arc[node] < len(arcs):
            arc = arcs[next_arc[node]]
            if self._left[arc] and self._distance.get(self._tail[arc]) == further:
                return arc
            next_arc[node] += 1
        return None

    def _send(self, supplier: int, path: list[int], wanted: int) -> int:
        amount = min(wanted, self._supply[supplier], *(self._left[arc] for arc in path))
        for arc in path:
            self._left[arc] -= amount
            self._left[arc ^ 1] += amount
        if supplier not in self._merged:
            self._supply[supplier] -= amount
        return amount
