"""Shortest paths from many sources at once."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from forestcoll_cli.forest.symmetry import Indices
from forestcoll_cli.topology.model import Topology

Lengths = NDArray[Any]
"""Floats while searching, and integers in a certificate."""
FAR = 1 << 61
_MOST_AT_ONCE = 1 << 22


class Arcs:
    """A directed graph, arranged for Bellman and Ford's method."""

    def __init__(self, node_count: int, tails: Indices, heads: Indices) -> None:
        self.node_count, self.tails, self.heads = node_count, tails, heads
        self.by_head = np.argsort(heads, kind="stable")
        self._entered, self._starts = np.unique(heads[self.by_head], return_index=True)

    @classmethod
    def of(cls, topology: Topology) -> "Arcs":
        """In the order of `topology.links`."""
        ends = np.array([link[:2] for link in topology.links], np.int32).reshape(-1, 2)
        return cls(len(topology.nodes), ends[:, 0].copy(), ends[:, 1].copy())

    def batches(self, count: int) -> Iterator[slice]:
        """Runs of sources that are short enough to be searched together."""
        step = max(_MOST_AT_ONCE // max(len(self.tails), 1), 1)
        return (slice(start, start + step) for start in range(0, count, step))

    def distances(
        self, lengths: Lengths, sources: Sequence[int] | Indices, first_relay: int = 0
    ) -> Lengths:
        """A row for each source; FAR where it has no path.

        Paths pass only through the nodes from `first_relay` on.
        """
        tails, lengths = self.tails[self.by_head], lengths[self.by_head]
        found = np.full((len(sources), self.node_count), FAR, lengths.dtype)
        for batch in self.batches(len(sources)):
            part, own = found[batch], np.asarray(sources[batch])
            part[np.arange(len(own)), own] = 0
            onward = part.copy()
            while True:
                best = np.minimum.reduceat(onward[:, tails] + lengths, self._starts, axis=1)
                if not (best < (known := part[:, self._entered])).any():
                    break
                part[:, self._entered] = np.minimum(best, known)
                onward[:, first_relay:] = part[:, first_relay:]
        return found
