"""Turns options into requests to the solver."""

from collections.abc import Sequence
from typing import NamedTuple

from forestcoll_cli.compiler.options import Options
from forestcoll_cli.ir.forest.model import Forest
from forestcoll_cli.solve.problem import Problem
from forestcoll_cli.solve.shapes import Pattern, TreeShape

_MOST_GPUS_DIRECT = 512
"""Beyond this, an arc between every two boxes costs more time than its depth is worth."""


class Solved(NamedTuple):
    forest: Forest
    trees_per_root: int
    shape: TreeShape
    """The first that was tried."""
    depth_bound: bool
    """Whether `--max-depth` had to be enforced."""


def forest_shapes(options: Options, gpus: int) -> list[TreeShape]:
    """The shapes to try for a forest file, quickest first."""
    if options.cross_box != "auto":
        return [TreeShape(Pattern(options.cross_box))]
    return [TreeShape(Pattern.WIDE)] + [TreeShape(Pattern.DIRECT)] * (gpus <= _MOST_GPUS_DIRECT)


def solve(
    solver: Problem, trees: int | None, shapes: Sequence[TreeShape], options: Options
) -> Solved:
    solution = solver.solve(trees, shapes)
    if options.max_depth is None or solution.forest.depth <= options.max_depth:
        return Solved(*solution, shapes[0], depth_bound=False)
    shape = TreeShape(Pattern.DIRECT) if options.cross_box == "auto" else shapes[0]
    return Solved(*solver.solve_within(options.max_depth, trees, shape), shape, depth_bound=True)
