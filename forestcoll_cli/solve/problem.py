"""The interface that the solver of every collective has."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from forestcoll_cli.ir.forest.model import Forest
from forestcoll_cli.ir.job import Job
from forestcoll_cli.solve.bound import Bound
from forestcoll_cli.solve.shapes import TreeShape
from forestcoll_cli.topology.model import Topology

NOT_CONNECTED = (
    "the routes a runtime takes do not connect all GPUs: inside a box it uses only the box's own "
    "links; check each node's 'box', or use --target forest"
)


class Solution(NamedTuple):
    forest: Forest
    trees_per_root: int
    """Every share and piece is a multiple of 1 / (the job's units x this)."""


class Problem(ABC):
    """A job on a cluster. With `runtime_routes`, data goes only as a runtime would send it."""

    def __init__(self, topology: Topology, job: Job, runtime_routes: bool) -> None:
        self.topology, self.job, self.runtime_routes = topology, job, runtime_routes

    @property
    @abstractmethod
    def bound(self) -> Bound: ...

    @abstractmethod
    def solve(self, trees: int | None, shapes: Sequence[TreeShape]) -> Solution:
        """The fastest forest found with `trees` per unit, or with as many as the optimum needs."""

    @abstractmethod
    def solve_within(self, depth: int, trees: int | None, shape: TreeShape) -> Solution:
        """The fastest forest found that is no deeper than `depth`."""

    @property
    def fewest_trees(self) -> int:
        """The trees per unit that the optimum needs."""
        return 1

    @property
    def simpler(self) -> "Problem | None":
        """The same job with plainer and slower forests, for when the best do not fit a runtime."""
        return None

    def algbw_with(self, trees: int) -> Fraction | None:
        """What `trees` per unit would give if nothing else stood in the way."""
        return self.bound.reachable

    def granularity(self, trees: int) -> str | None:
        """A phrase for why `algbw_with` is below the bound. None if no schedule could do better."""
        return None

    def obstacle(self, trees: int) -> str:
        """A phrase for why a forest can be below `algbw_with`, which "costs 5%" can follow."""
        return "A runtime takes only the shortest routes, and in a box only its links. That"
