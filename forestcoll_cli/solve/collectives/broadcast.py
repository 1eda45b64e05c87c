"""The three stages in a row: trees along which every GPU broadcasts its shard."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from math import prod
from operator import attrgetter
from typing import TypeVar

import numpy as np

from forestcoll_cli.ir.forest.model import hops_to_root
from forestcoll_cli.ir.forest.permutations import Indices, order
from forestcoll_cli.solve.network import Network
from forestcoll_cli.solve.optimality.search import Search
from forestcoll_cli.solve.packing.layering import PackedTree, layered_trees
from forestcoll_cli.solve.packing.packer import pack_trees
from forestcoll_cli.solve.packing.single_root import fanned_trees, striped_trees
from forestcoll_cli.solve.packing.translations import find_translations
from forestcoll_cli.solve.problem import NOT_CONNECTED
from forestcoll_cli.solve.shapes import Shape, box_numbers, scarce_groups
from forestcoll_cli.solve.splitting.proposals import Planner
from forestcoll_cli.solve.splitting.splitter import RoutedNetwork, Splitter, balanced, split_at_once
from forestcoll_cli.support.errors import InfeasibleError
from forestcoll_cli.topology.groups import Group, find_groups
from forestcoll_cli.topology.model import Topology
from forestcoll_cli.topology.routing import Routing

_log = logging.getLogger(__name__)
_Found = TypeVar("_Found")
_FINEST_STEP = Fraction(1, 128)
_MOST_TREES_FOR_DEPTH = 16
_TREES_OF_A_LONE_ROOT = 64
_SHALLOW = 8


@dataclass(frozen=True)
class Broadcast:
    routed: RoutedNetwork
    trees: list[PackedTree]
    symmetries: tuple[Indices, ...] = ()

    @property
    def trees_per_root(self) -> int:
        return self.routed.network.trees_per_root

    @property
    def is_whole(self) -> bool:
        packed = sum(tree.weight for tree in self.trees) * prod(map(order, self.symmetries))
        return packed == sum(self.routed.network.supplies)

    @cached_property
    def depth(self) -> int:
        network = self.routed.network
        ends = np.array([network.tails, network.heads], np.int32)
        return max(int(hops_to_root(ends[:, arcs], root).max()) for root, _, arcs in self.trees)


class BroadcastSolver:
    """Solves one topology of two or more GPUs, for as many shapes and tree counts as are asked.

    With `runtime_routes`, data may only go the way a runtime would send it. The search may
    have only a slice of each link of the topology.
    """

    def __init__(self, topology: Topology, search: Search, runtime_routes: bool) -> None:
        self._search, self._topology = search, topology
        self._runtime_routes = runtime_routes

    def solve(self, trees: int | None, shapes: Sequence[Shape]) -> Broadcast:
        """The fastest trees found with `trees` per GPU, or with as many as the optimum needs.

        Later shapes are tried only while the earlier ones do not come out shallow.
        """
        found: list[Broadcast] = []
        for shape in shapes:
            routed = self._remove_switches_at_best(trees, shape)
            _log.info("packing trees")
            layered = _in_layers(routed, self._box_numbers(routed.network, shape))
            if layered.is_whole:
                found.append(layered)
                if layered.depth <= _SHALLOW:
                    break
            elif not layered.trees:
                break
        if found:
            return min(found, key=attrgetter("depth"))
        return replace(layered, trees=pack_trees(routed.network, layered.trees))

    def solve_within(self, depth: int, trees: int | None, shape: Shape) -> Broadcast:
        """The fastest trees found that are no deeper than `depth`."""
        count = trees or min(self._search.fewest_trees, _MOST_TREES_FOR_DEPTH)
        if not trees and sum(self._search.weights) == 1:
            count *= _TREES_OF_A_LONE_ROOT // count  # So that throughput can go in small steps.

        def attempt(scale: Fraction) -> Broadcast | None:
            _log.info("trying depth %d at %.1f GB/s", depth, self._search.algbw(count, scale))
            routed = self._remove_switches(self._search.network(count, scale), shape)
            layered = routed and _in_layers(routed, [0] * self._topology.gpu_count, depth)
            return layered if layered and layered.is_whole else None

        if found := self._at_least_scale(count, attempt):
            return found
        raise InfeasibleError(
            f"found no trees of depth {depth} or less: some GPUs are further apart than that, or "
            "--cross-box keeps them so; raise --max-depth"
        )

    def _remove_switches_at_best(self, trees: int | None, shape: Shape) -> RoutedNetwork:
        search = self._search
        if trees is None:
            # Rounding down can unbalance a switch, but with ample trees nothing is rounded.
            for trees in dict.fromkeys((search.fewest_trees, search.ample_trees)):
                network = search.network(trees, search.optimal_scale(trees))
                if routed := self._remove_switches(network, shape):
                    return routed
        count = trees or 1

        def attempt(scale: Fraction) -> RoutedNetwork | None:
            network = search.network(count, scale)
            if routed := self._remove_switches(network, shape):
                return routed
            narrowed = balanced(network)
            if narrowed == network or narrowed.violations():
                return None
            return self._remove_switches(narrowed, shape)

        if routed := self._at_least_scale(count, attempt):
            return routed
        raise InfeasibleError(NOT_CONNECTED)

    def _at_least_scale(
        self, trees: int, attempt: Callable[[Fraction], _Found | None]
    ) -> _Found | None:
        """What `attempt` gives at the least scale found, giving up throughput in growing steps."""
        low = least = self._search.least_scale(trees)
        if found := attempt(least):
            return found
        high, boundless = least * (1 + _FINEST_STEP), self._search.boundless_scale(trees)
        while not (found := attempt(high)):
            if high >= boundless:
                return None
            low, high = high, max(least + 4 * (high - least), high * high / (2 * least))
        while high > low * (1 + _FINEST_STEP):
            middle = (low + high) / 2 if high < 4 * low else 2 * low
            if better := attempt(middle):
                found, high = better, middle
            else:
                low = middle
        return found

    def _remove_switches(self, network: Network, shape: Shape) -> RoutedNetwork | None:
        _log.info("removing switches")
        planner = Planner(network, self._routing)
        if network.node_count > network.gpu_count:
            planner.plan(scarce_groups(self._groups, network, shape), shape)
        if routed := split_at_once(network, planner.splits):
            return routed._replace(stripes=planner.stripes)
        splitter = Splitter(network)
        splitter.propose(planner.splits)
        if self._runtime_routes:
            planner.splits.clear()
            planner.connect_all()
            splitter.propose(planner.splits)
        else:
            splitter.remove_switches()
        return splitter.without_switches()

    def _box_numbers(self, network: Network, shape: Shape) -> list[int]:
        trees = network.trees_per_root
        physical = self._search.network(trees, self._search.optimal_scale(trees))
        return box_numbers(scarce_groups(self._groups, physical, shape))

    @cached_property
    def _groups(self) -> Group:
        return find_groups(self._topology)

    @cached_property
    def _routing(self) -> Routing:
        return Routing(self._topology)


def _in_layers(routed: RoutedNetwork, groups: list[int], depth: int | None = None) -> Broadcast:
    """A whole forest from a few trees and their translations, or else as much as comes without."""
    if translations := find_translations(routed.network):
        trees = layered_trees(routed.network, groups, translations, depth)
        if (symmetric := Broadcast(routed, trees, translations)).is_whole:
            return symmetric
    found = [Broadcast(routed, layered_trees(routed.network, groups, (), depth))]
    if sum(map(bool, routed.network.supplies)) == 1 and depth != 1:
        found.append(Broadcast(routed, fanned_trees(routed.network, groups, depth)))
    if routed.stripes:
        found.append(
            Broadcast(routed, striped_trees(routed.network, groups, depth, routed.stripes))
        )
    return min((each for each in found if each.is_whole), key=attrgetter("depth"), default=found[0])
