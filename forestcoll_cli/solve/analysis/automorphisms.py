"""Which links of a topology are alike, by colour refinement and individualisation.

There is no backtracking, so a symmetry may be missed; but each one that is used has been checked
link by link.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from forestcoll_cli.solve.bound import Bound
from forestcoll_cli.topology.model import Topology

Colours = NDArray[np.uint64]
Permutation = NDArray[np.intp]
_MOST_ROUNDS = 64
_MOST_GUESSES = 32


class Site(NamedTuple):
    """Two linked nodes, the lower first, and a label that a symmetry must keep."""

    low: int
    high: int
    label: object


class Likeness:
    """The symmetries that keep every bandwidth, and so the bound of the same job as `bound`'s."""

    def __init__(self, topology: Topology, bound: Bound) -> None:
        gpus = topology.gpu_count
        is_uneven = bound.size or bound.groups or bound.own_bus_factor
        apart = range(gpus) if is_uneven else [bound.root]
        self._labels = _numbered(
            index if index in apart else (index < gpus, node.role, node.multicast)
            for index, node in enumerate(topology.nodes)
        )
        self._tails = np.array([link.source for link in topology.links], np.intp)
        self._heads = np.array([link.target for link in topology.links], np.intp)
        self._widths = _mixed(_numbered(link.bandwidth for link in topology.links))
        self.colours = self._refined(self._labels)
        """Nodes of different colours are unlike. Those of one colour are nearly always alike."""

    def classes(self, sites: Sequence[Site], most: int) -> list[list[int]] | None:
        """The sites that symmetries exchange, by position; None if over `most` classes remain."""
        number = {site: position for position, site in enumerate(sites)}
        members = [[position] for position in range(len(sites))]
        leaders: list[int] = []
        seen: dict[object, Colours] = {}
        colours = self.colours.tolist()
        sizes = Counter(colours)
        # From the far end inwards, since a symmetry between distant sites moves many others too.
        for position in [0, *range(len(sites) - 1, 0, -1)][: len(sites)]:
            low, high, label = sites[position]
            if any(members[position] is members[leader] for leader in leaders):
                continue
            if sizes[colours[low]] > 1 or sizes[colours[high]] > 1:
                symmetry = self._symmetry_with_seen(low, high, label, seen)
                if symmetry is not None:
                    _merge(members, _images(sites, symmetry.tolist(), number))
                    continue
            leaders.append(position)
            if len(leaders) > most:
                return None
        return sorted({id(each): sorted(each) for each in members}.values())

    def _symmetry_with_seen(
        self, low: int, high: int, label: object, seen: dict[object, Colours]
    ) -> Permutation | None:
        """One that takes an earlier site to this one. If there is none, this one joins `seen`."""
        for ends in ((low, high), (high, low)):
            colours = self._refined(_marked(self.colours, ends))
            key = label, int(colours.sum())
            if key in seen and (symmetry := self._match(seen[key], colours)) is not None:
                return symmetry
        seen[key] = colours
        return None

    def _match(self, before: Colours, after: Colours) -> Permutation | None:
        """Pair the nodes of each colour in order, and pin down any that this gets wrong."""
        for _ in range(_MOST_GUESSES):
            image = np.empty(len(before), np.intp)
            image[np.argsort(before, kind="stable")] = np.argsort(after, kind="stable")
            if (after[image] != before).any() or (self._labels[image] != self._labels).any():
                return None
            if (broken := self._broken_link(image)) is None:
                return image
            node = max(broken, key=lambda end: np.count_nonzero(before == before[end]))
            before = self._refined(_marked(before, [node]))
            after = self._refined(_marked(after, [int(image[node])]))
        return None

    def _broken_link(self, image: Permutation) -> tuple[int, int] | None:
        keys = self._tails * len(image) + self._heads
        moved = image[self._tails] * len(image) + image[self._heads]
        order = np.argsort(keys)
        found = order[np.searchsorted(keys, moved, sorter=order) % len(keys)]
        wrong = np.flatnonzero((keys[found] != moved) | (self._widths[found] != self._widths))
        return (int(self._tails[wrong[0]]), int(self._heads[wrong[0]])) if len(wrong) else None

    def _refined(self, colours: Colours) -> Colours:
        """Each node takes on a hash of its links and neighbours, until that tells no more apart."""
        count = 0
        for _ in range(_MOST_ROUNDS):
            previous, colours = colours, _mixed(colours)
            np.add.at(colours, self._tails, _mixed(previous[self._heads] + self._widths))
            np.add.at(colours, self._heads, _mixed(previous[self._tails] ^ ~self._widths))
            ordered = np.sort(colours)
            if count == (count := 1 + int(np.count_nonzero(ordered[1:] != ordered[:-1]))):
                break
        return colours


def _images(
    sites: Sequence[Site], image: list[int], number: dict[Site, int]
) -> Iterator[tuple[int, int]]:
    for position, (low, high, label) in enumerate(sites):
        a, b = image[low], image[high]
        if (other := number.get(Site(min(a, b), max(a, b), label))) is not None:
            yield position, other


def _merge(members: list[list[int]], pairs: Iterable[tuple[int, int]]) -> None:
    for a, b in pairs:
        if members[a] is not members[b]:
            small, large = sorted((members[a], members[b]), key=len)
            large += small
            for position in small:
                members[position] = large


def _marked(colours: Colours, nodes: Sequence[int]) -> Colours:
    marked = colours.copy()
    marked[list(nodes)] += np.arange(1, len(nodes) + 1, dtype=np.uint64)
    return marked


def _numbered(values: Iterable[object]) -> Colours:
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(value, len(numbers)) for value in values], np.uint64)


def _mixed(values: Colours) -> Colours:
    """The finaliser of SplitMix64."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))
