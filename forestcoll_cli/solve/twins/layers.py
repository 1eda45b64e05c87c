"""Growing all trees at once, one layer at a time.

A GPU's in-arcs are its *slots*. Each tree that reaches a neighbour asks for a slot, and the GPU
solves a small matching problem: when the slots a tree could use are full, earlier trees move over
to make room. Where this is enough, every tree is a shortest-path tree, as in Zhao et al.'s
breadth-first broadcast ("Efficient direct-connect topologies for collective communications", 2025).
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

from forestcoll_cli.solve.twins.bits import members

if TYPE_CHECKING:
    from forestcoll_cli.forest.symmetry import Indices

_ROOT, _MISSING, _NEVER = -1, -2, 1 << 31
_Member = tuple[int, int]
"""A tree at a node."""


def grow_in_layers(
    first_arc: Sequence[int],
    tails: Sequence[int],
    first_pool: Sequence[int],
    spare: Sequence[int],
    roots: Sequence[int],
    groups: Sequence[int],
    depth_limit: int,
) -> "Indices":
    """For each node and tree, the arc by which the tree arrives; negative if there is none.

    Slot `s` of `node` is arc `first_arc[node] + s`, and draws on `spare[first_pool[node] + s]`.
    Nodes may share pools. A tree enters each of the `groups` just once, unless a repair needs more.
    """
    import numpy as np

    layers = _Layers(first_arc, tails, first_pool, spare, roots, groups)
    layers.grow(depth_limit)
    # Moving two nodes of one tree at once could close a cycle, and shared pools would do that.
    if len(spare) == len(tails):
        layers.repair(depth_limit)
    return np.array(layers.arc, np.int32)


class _Layers:
    def __init__(
        self,
        first_arc: Sequence[int],
        tails: Sequence[int],
        first_pool: Sequence[int],
        spare: Sequence[int],
        roots: Sequence[int],
        groups: Sequence[int],
    ) -> None:
        self._nodes = range(len(first_pool))
        self._first_arc, self._tails, self._first_pool = first_arc, tails, first_pool
        self._neighbours = [tails[first_arc[node] : first_arc[node + 1]] for node in self._nodes]
        self._groups, self._spare = groups, list(spare)
        self.arc = [[_MISSING] * len(roots) for _ in self._nodes]
        self._layer = [[_NEVER] * len(roots) for _ in self._nodes]
        self._height: list[list[int]] = []
        self._missing, self._deepest = len(roots) * (len(self._nodes) - 1), 1
        self._holds, self._entered = [0 for _ in self._nodes], [0 for _ in self._nodes]
        self._members: list[list[_Member]] = [[] for _ in spare]
        self._scanned: dict[tuple[int, int], int] = defaultdict(int)
        self._closed = [False] * len(spare)
        for tree, root in enumerate(roots):
            self.arc[root][tree], self._layer[root][tree] = _ROOT, 0
            self._holds[root] |= 1 << tree
            self._entered[groups[root]] |= 1 << tree

    def grow(self, depth_limit: int) -> None:
        newest, layer = self._holds.copy(), 1
        while layer <= min(self._deepest + 1, depth_limit):
            arrived = [0 for _ in self._nodes]
            for node in self._nodes:
                for tree in self._offers(node, newest):
                    if self._place(tree, node, layer):
                        self._layer[node][tree] = self._deepest = layer
                        arrived[node] |= 1 << tree
                self._holds[node] |= arrived[node]
                self._entered[self._groups[node]] |= arrived[node]
            newest, layer = arrived, layer + 1

    def repair(self, depth_limit: int) -> None:
        """Fit in what is missing, letting trees grow deeper only when nothing else helps."""
        limit = self._deepest
        while self._missing and limit <= min(2 * self._deepest + 1, depth_limit):
            while self._missing and self._mend(limit):
                self._deepest = limit
            limit += 1

    def _offers(self, node: int, trees_at: list[int]) -> Iterator[int]:
        offered = 0
        for neighbour in self._neighbours[node]:
            offered |= trees_at[neighbour]
        return members(offered & ~self._holds[node])

    def _place(self, tree: int, node: int, layer: int) -> bool:
        inside, first = self._entered[self._groups[node]] >> tree & 1, self._first_pool[node]
        options = [
            slot
            for slot, neighbour in enumerate(self._neighbours[node])
            if self._layer[neighbour][tree] < layer and not (inside and self._crosses(node, slot))
        ]
        if not options:
            return False
        roomiest = max(options, key=lambda slot: self._spare[first + slot])
        if self._spare[first + roomiest]:
            self._seat((tree, node), roomiest)
            return True
        return self._make_room((tree, node), options, partial(self._level_mover, first))

    def _level_mover(self, first: int, source: int, target: int) -> _Member | None:
        """A member that can change slots and keep its layer. One that cannot never will."""
        pool = first + source
        while self._scanned[pool, target] < len(self._members[pool]):
            tree, node = member = self._members[pool][self._scanned[pool, target]]
            if (
                self._slot_of(member) == source
                and self._crosses(node, target) <= self._crosses(node, source)
                and self._layer[self._neighbours[node][target]][tree] < self._layer[node][tree]
            ):
                return member
            self._scanned[pool, target] += 1
        return None

    def _mend(self, limit: int) -> bool:
        missing_before = self._missing
        self._height = [[0] * len(arcs) for arcs in self.arc]
        for node in self._nodes:
            for tree in range(len(self.arc[node])):
                self._raise_ancestors(tree, node)
        for node, neighbours in enumerate(self._neighbours):
            first = self._first_pool[node]
            self._closed[first : first + len(neighbours)] = [False] * len(neighbours)
            for tree in self._offers(node, self._holds):
                depths = [self._depth(tree, neighbour, node) for neighbour in neighbours]
                by_depth = sorted(range(len(depths)), key=depths.__getitem__)
                options = [slot for slot in by_depth if depths[slot] < limit]
                if self._make_room((tree, node), options, partial(self._any_mover, node, limit)):
                    self._holds[node] |= 1 << tree
        return self._missing < missing_before

    def _any_mover(self, node: int, limit: int, source: int, target: int) -> _Member | None:
        """The member whose subtree would end up shallowest in another slot, if within `limit`."""
        best = None
        for tree, _ in self._members[self._first_pool[node] + source]:
            if self._slot_of((tree, node)) == source:
                parent = self._neighbours[node][target]
                reach = self._depth(tree, parent, node) + self._height[node][tree]
                if reach < limit:
                    best, limit = (tree, node), reach
        return best

    def _make_room(
        self,
        newcomer: _Member,
        options: list[int],
        find_mover: Callable[[int, int], _Member | None],
    ) -> bool:
        """Seat a newcomer by the shortest chain of moves. A failed search closes what it saw."""
        first, count = self._first_pool[newcomer[1]], len(self._neighbours[newcomer[1]])
        moves: dict[int, tuple[int, _Member]] = {}
        queue: list[int] = []

        def reachable() -> Iterator[tuple[int, int, _Member]]:
            yield from ((slot, -1, newcomer) for slot in options if not self._closed[first + slot])
            for source in queue:
                for slot in sorted(range(count), key=lambda slot: not self._spare[first + slot]):
                    if not self._closed[first + slot] and (mover := find_mover(source, slot)):
                        yield slot, source, mover

        for slot, source, mover in reachable():
            self._closed[first + slot], moves[slot] = True, (source, mover)
            queue.append(slot)
            if self._spare[first + slot]:
                while slot >= 0:
                    self._seat(moves[slot][1], slot)
                    slot = moves[slot][0]
                for seen in queue:
                    self._closed[first + seen] = False
                return True
        return False

    def _seat(self, member: _Member, slot: int) -> None:
        tree, node = member
        first = self._first_pool[node]
        if self.arc[node][tree] == _MISSING:
            self._missing -= 1
        else:
            self._spare[first + self._slot_of(member)] += 1
        self.arc[node][tree] = self._first_arc[node] + slot
        self._spare[first + slot] -= 1
        self._members[first + slot].append(member)
        if self._height:
            self._raise_ancestors(tree, node)

    def _raise_ancestors(self, tree: int, node: int) -> None:
        while (arc := self.arc[node][tree]) >= 0:
            parent = self._tails[arc]
            if self._height[parent][tree] > self._height[node][tree]:
                break
            self._height[parent][tree] = self._height[node][tree] + 1
            node = parent

    def _depth(self, tree: int, node: int, avoiding: int) -> int:
        hops = 0
        while node != avoiding and (arc := self.arc[node][tree]) != _MISSING:
            if arc == _ROOT:
                return hops
            node, hops = self._tails[arc], hops + 1
        return _NEVER

    def _slot_of(self, member: _Member) -> int:
        tree, node = member
        return self.arc[node][tree] - self._first_arc[node]

    def _crosses(self, node: int, slot: int) -> bool:
        return self._groups[self._neighbours[node][slot]] != self._groups[node]
