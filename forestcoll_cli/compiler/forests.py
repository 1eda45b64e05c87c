"""Turns options into requests to the solver."""

from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from forestcoll_cli.compiler.options import Options
from forestcoll_cli.forest.model import Forest
from forestcoll_cli.solve.bound import Passes
from forestcoll_cli.solve.shapes import Pattern, Shape
from forestcoll_cli.solve.solver import Solver
from forestcoll_cli.units import format_bandwidth

OVERLAP = (
    "This beats the bound because the two phases overlap, and each uses directions of links that "
    "the other leaves idle."
)
_MOST_GPUS_DIRECT = 512
"""Beyond this, an arc between every two boxes costs more time than its depth is worth."""


class Solved(NamedTuple):
    forest: Forest
    trees_per_root: int
    shape: Shape
    """The first that was tried."""
    depth_bound: bool
    """Whether `--max-depth` had to be enforced."""


def forest_shapes(options: Options, gpus: int) -> list[Shape]:
    """The shapes to try for a forest file, quickest first."""
    if options.cross_box != "auto":
        return [Shape(Pattern(options.cross_box))]
    return [Shape(Pattern.WIDE)] + [Shape(Pattern.DIRECT)] * (gpus <= _MOST_GPUS_DIRECT)


def solve(solver: Solver, trees: int | None, shapes: Sequence[Shape], options: Options) -> Solved:
    solution = solver.solve(trees, shapes)
    if options.max_depth is None or solution.forest.depth <= options.max_depth:
        return Solved(*solution, shapes[0], depth_bound=False)
    shape = Shape(Pattern.DIRECT) if options.cross_box == "auto" else shapes[0]
    return Solved(*solver.solve_within(options.max_depth, trees, shape), shape, depth_bound=True)


def explain_shortfall(passes: Passes, solved: Solved) -> list[str]:
    """Why a forest's throughput is below the bound, if it is."""
    bound, trees = passes.bound.algbw, solved.trees_per_root
    algbw = solved.forest.algbw(passes.topology)
    if bound is None or algbw is None or algbw >= bound:
        return []
    notes = []
    ceiling = passes.algbw_with(trees)
    if ceiling < bound:
        notes.append(
            f"With {trees} tree{'s' * (trees > 1)} per GPU no schedule passes "
            f"{format_bandwidth(ceiling)}, since a link carries whole trees. "
            f"The bound takes {passes.fewest_trees}."
        )
    if algbw < ceiling and solved.depth_bound:
        notes.append(
            f"The depth limit costs {loss(algbw, ceiling)} of {format_bandwidth(ceiling)}."
        )
    elif algbw < ceiling:
        cause = (
            "A switch can send more than it receives, so the bound may be out of reach"
            if passes.has_overdrawn_switch(trees)
            else "A runtime picks its own routes (the shortest, and inside a box only its links)"
        )
        notes.append(
            f"{cause}: this falls {loss(algbw, ceiling)} short of {format_bandwidth(ceiling)}."
        )
    return notes


def loss(algbw: float | Fraction, reference: float | Fraction) -> str:
    return f"{1 - float(algbw / reference):.1%}"
