"""Packs trees one at a time: proposes a batch, checks it, and learns the cuts that it breaks.

A switch-free network that meets the cut condition holds its spanning trees (Edmonds, "Edge-disjoint
branchings", 1973), and a part of a tree that keeps the condition can always be finished (Lovász,
"On two minimax theorems in graph theory", 1976).
"""

import logging
from bisect import bisect_left
from dataclasses import replace

import numpy as np

from forestcoll_cli.solve.kernels.dispatch import kernels_for
from forestcoll_cli.solve.network import Network, Violation
from forestcoll_cli.solve.packing.layering import PackedTree

_log = logging.getLogger(__name__)
_LARGEST_BATCH = 64
_FAILURES_BEFORE_ONE_BY_ONE = 6


def pack_trees(network: Network, proposed: list[PackedTree]) -> list[PackedTree]:
    """All the trees of a network, with as many of `proposed` as leave room for the rest."""
    packer = _Packer(network)
    packer.adopt(proposed)
    packer.finish()
    return sorted(packer.trees, key=lambda tree: tree.root)


class _Packer:
    def __init__(self, network: Network) -> None:
        self.trees: list[PackedTree] = []
        self._network = network
        self._demand = sum(network.supplies)
        self._grower = kernels_for(sum(network.capacities) + self._demand).tree_grower(
            network.tails,
            network.heads,
            network.capacities,
            network.supplies,
        )
        self._known_cuts: set[frozenset[int]] = set()

    def adopt(self, proposed: list[PackedTree]) -> None:
        for tree in proposed:
            self._take(tree)
        giving_back = 1
        while self._rejects(keeping=max(len(self.trees) - giving_back, 0)):
            giving_back *= 2

    def finish(self) -> None:
        batch, failures = 1, 0
        while any(self._grower.pending):
            packed = 1 - sum(self._grower.pending) / self._demand
            _log.info("packing trees: %d%%", 100 * packed)
            checked = len(self.trees)
            stuck = (
                self._grow_batch(batch)
                if failures < _FAILURES_BEFORE_ONE_BY_ONE
                else self._grow_one()
            )
            if self._rejects(keeping=checked) or stuck:
                batch, failures = 1, failures + 1
            else:
                batch, failures = min(2 * batch, _LARGEST_BATCH), 0

    def _grow_batch(self, size: int) -> bool:
        """Take up to `size` trees unchecked. Returns whether one got stuck."""
        for taken in range(size):
            weight = max(pending := self._grower.pending)
            if not weight:
                break
            root = pending.index(weight)
            while not self._spans(arcs := self._grower.grow(root, weight, [])) and weight > 1:
                weight //= 2
            if not self._spans(arcs):
                if not taken:
                    self._learn(self._violations_with(root, arcs))
                return True
            self._take_most(root, arcs)
        return False

    def _grow_one(self) -> bool:
        """Take a tree that is sure to fit once, by keeping the longest sound start of each try."""
        pending = self._grower.pending
        root, sound = pending.index(max(pending)), list[int]()
        while not self._spans(sound):
            arcs = self._grower.grow(root, 1, sound)
            length = self._first_unsound(root, arcs, len(sound) + 1)
            if length <= len(arcs):
                self._learn(self._violations_with(root, arcs[:length]))
                self._learn(self._violations_with(root, arcs))
            sound = arcs[: length - 1]
        self._take_most(root, sound)
        return False

    def _first_unsound(self, root: int, arcs: list[int], shortest: int) -> int:
        def is_unsound(length: int) -> bool:
            return bool(self._violations_with(root, arcs[:length]))

        if not is_unsound(len(arcs)):
            return len(arcs) + 1
        return bisect_left(range(len(arcs)), True, lo=shortest, key=is_unsound)

    def _spans(self, arcs: list[int]) -> bool:
        return len(arcs) == self._network.gpu_count - 1

    def _take_most(self, root: int, arcs: list[int]) -> None:
        self._take(PackedTree(root, self._grower.room_for(root, arcs), np.array(arcs, np.int32)))

    def _take(self, tree: PackedTree) -> None:
        self._grower.take(tree.root, tree.arcs.tolist(), tree.weight)
        self.trees.append(tree)

    def _rejects(self, keeping: int) -> bool:
        """Check what is left. On failure, learn why and give back all but the first trees."""
        left = replace(self._network, capacities=self._grower.capacities)
        violations = left.violations(self._grower.pending)
        self._learn(violations)
        while violations and len(self.trees) > keeping:
            tree = self.trees.pop()
            self._grower.take(tree.root, tree.arcs.tolist(), -tree.weight)
        return bool(violations)

    def _violations_with(self, root: int, arcs: list[int]) -> list[Violation]:
        """Check part of a tree: its supply moves to a new node that feeds all it has reached."""
        network, feeder = self._network, self._network.gpu_count
        capacities, supplies = list(self._grower.capacities), [*self._grower.pending, 1]
        supplies[root] -= 1
        for arc in arcs:
            capacities[arc] -= 1
        reached = [root, *(network.heads[arc] for arc in arcs)]
        violations = replace(
            network,
            node_count=feeder + 1,
            tails=[*network.tails, *[feeder] * len(reached)],
            heads=[*network.heads, *reached],
            capacities=capacities + [1] * len(reached),
        ).violations(supplies)
        return [Violation(lack, [n for n in nodes if n != feeder]) for lack, nodes in violations]

    def _learn(self, violations: list[Violation]) -> None:
        for violation in violations:
            if (cut := frozenset(violation.nodes)) not in self._known_cuts:
                self._known_cuts.add(cut)
                self._grower.add_cut(violation.nodes)
