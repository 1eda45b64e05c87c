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

from forestcoll_cli.solve.kernels.reference.bits import members

if TYPE_CHECKING:
    from forestcoll_cli.ir.forest.permutations import Indices

_ROOT, _MISSING, _NEVER = -1, -2, 1 << 31
_Member = tuple[int, int]
"""A tree at a node."""
_CanMove = Callable[[_Member, int, int], bool]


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
    import numpy as np  # `forestcoll --version` loads the kernels, and must start quickly.

    layers = _Layers(first_arc, tails, first_pool, spare, roots, groups)
    layers.grow(depth_limit)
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
        self._closed: set[int] = set()
        self._moves: dict[int, tuple[int, _Member]] = {}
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
        while limit <= min(2 * self._deepest + 1, depth_limit):
            while self._missing and self._repair_within(limit):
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
        roomiest = max(options, key=lambda slot: self._spare[first + slot], default=None)
        if roomiest is not None and self._spare[first + roomiest]:
            self._assign((tree, node), roomiest)
            return True
        return self._make_room((tree, node), options, self._keeps_layer)

    def _keeps_layer(self, member: _Member, source: int, target: int) -> bool:
        tree, node = member
        return (
            self._crosses(node, target) <= self._crosses(node, source)
            and self._layer[self._neighbours[node][target]][tree] < self._layer[node][tree]
        )

    def _repair_within(self, limit: int) -> bool:
        missing_before = self._missing
        self._closed.clear()
        self._scanned.clear()
        self._height = [[0] * len(arcs) for arcs in self.arc]
        for node in self._nodes:
            for tree in range(len(self.arc[node])):
                self._raise_ancestors(tree, node)
        for node, neighbours in enumerate(self._neighbours):
            slots = range(len(neighbours))
            for tree in self._offers(node, self._holds):
                depths = sorted((self._parent_depth((tree, node), slot), slot) for slot in slots)
                options = [slot for depth, slot in depths if depth < limit]
                if self._make_room((tree, node), options, partial(self._stays_within, limit)):
                    self._holds[node] |= 1 << tree
        return self._missing < missing_before

    def _stays_within(self, limit: int, member: _Member, source: int, target: int) -> bool:
        tree, node = member
        # With shared pools a chain could move two nodes of one tree, and so close a cycle.
        if any(mover[0] == tree for _, mover in self._chain_to(source)):
            return False
        return self._parent_depth(member, target) < limit - self._height[node][tree]

    def _make_room(self, newcomer: _Member, options: list[int], can_move: _CanMove) -> bool:
        """Assign a newcomer by the shortest chain of moves. A failed search closes what it saw."""
        first, count = self._first_pool[newcomer[1]], len(self._neighbours[newcomer[1]])
        queue: list[int] = []

        def reachable() -> Iterator[tuple[int, int, _Member]]:
            yield from (
                (slot, -1, newcomer) for slot in options if first + slot not in self._closed
            )
            for source in queue:
                for slot in sorted(range(count), key=lambda slot: not self._spare[first + slot]):
                    if first + slot not in self._closed and (
                        mover := self._next_mover(first, source, slot, can_move)
                    ):
                        yield slot, source, mover

        for slot, source, mover in reachable():
            self._closed.add(first + slot)
            self._moves[slot] = source, mover
            queue.append(slot)
            if self._spare[first + slot]:
                for target, member in self._chain_to(slot):
                    self._assign(member, target)
                self._closed -= {first + seen for seen in queue}
                return True
        return False

    def _next_mover(
        self, first: int, source: int, target: int, can_move: _CanMove
    ) -> _Member | None:
        """A member that can change slots. Those that could not are not asked again."""
        pool = first + source
        while self._scanned[pool, target] < len(self._members[pool]):
            member = self._members[pool][self._scanned[pool, target]]
            if self._slot_of(member) == source and can_move(member, source, target):
                return member
            self._scanned[pool, target] += 1
        return None

    def _chain_to(self, slot: int) -> Iterator[tuple[int, _Member]]:
        """The moves by which the current search came to a slot, last first."""
        while slot >= 0:
            source, mover = self._moves[slot]
            yield slot, mover
            slot = source

    def _assign(self, member: _Member, slot: int) -> None:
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

    def _parent_depth(self, member: _Member, slot: int) -> int:
        """The depth of the neighbour behind a slot, unless it is missing or below the member."""
        tree, node = member
        ancestor, hops = self._neighbours[node][slot], 0
        while ancestor != node and (arc := self.arc[ancestor][tree]) != _MISSING:
            if arc == _ROOT:
                return hops
            ancestor, hops = self._tails[arc], hops + 1
        return _NEVER

    def _slot_of(self, member: _Member) -> int:
        tree, node = member
        return self.arc[node][tree] - self._first_arc[node]

    def _crosses(self, node: int, slot: int) -> bool:
        return self._groups[self._neighbours[node][slot]] != self._groups[node]
