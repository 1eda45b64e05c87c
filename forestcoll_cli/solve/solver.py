"""Forests for whole collectives, put together from broadcasts."""

from collections.abc import Sequence
from fractions import Fraction
from math import lcm
from typing import NamedTuple

import numpy as np

from forestcoll_cli.collectives import Flow
from forestcoll_cli.forest.model import Forest, Phase, Tree, joined
from forestcoll_cli.solve.bound import Passes
from forestcoll_cli.solve.broadcast import Broadcast, BroadcastSolver
from forestcoll_cli.solve.search import Search
from forestcoll_cli.solve.shapes import Shape


class Solution(NamedTuple):
    forest: Forest
    trees_per_root: int


class Solver:
    """With `runtime_routes`, data may only go the way a runtime would send it."""

    def __init__(self, passes: Passes, runtime_routes: bool = False) -> None:
        self._passes = passes
        self._solvers = {
            search: BroadcastSolver(search, runtime_routes) for search in passes.searches.values()
        }

    def solve(self, trees: int | None, shapes: Sequence[Shape]) -> Solution:
        """The fastest forest with `trees` per GPU, or with as many as the optimum needs."""
        if self._passes.topology.gpu_count == 1:
            return self._lone_gpu()
        return self._assemble(
            {search: solver.solve(trees, shapes) for search, solver in self._solvers.items()}
        )

    def solve_within(self, depth: int, trees: int | None, shape: Shape) -> Solution:
        """The fastest forest found that is no deeper than `depth`."""
        return self._assemble(
            {
                search: solver.solve_within(depth, trees, shape._replace(levels=depth))
                for search, solver in self._solvers.items()
            }
        )

    def _assemble(self, broadcasts: dict[Search, Broadcast]) -> Solution:
        halves = [
            self._one_phase(flow, broadcasts[search])
            for flow, search in self._passes.searches.items()
        ]
        trees = lcm(*(each.trees_per_root for each in broadcasts.values()))
        return Solution(joined(halves), trees)

    def _one_phase(self, flow: Flow, broadcast: Broadcast) -> Forest:
        direction = 1 if flow is Flow.BROADCAST else -1
        routes = tuple(route[::direction] for route in broadcast.routed.routes)
        unit = Fraction(1, sum(broadcast.routed.network.supplies))
        trees = tuple(Tree(root, weight * unit, arcs) for root, weight, arcs in broadcast.trees)
        phase = Phase(flow, trees, self._passes.cut(flow), broadcast.symmetries)
        return Forest(self._passes.job, routes, (phase,))

    def _lone_gpu(self) -> Solution:
        collective, tree = self._passes.collective, Tree(0, Fraction(1), np.empty(0, np.int32))
        phases = tuple(Phase(flow, (tree,)) for flow in collective.flows)
        return Solution(Forest(self._passes.job, (), phases), 1)
