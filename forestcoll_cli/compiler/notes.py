"""Says why a result's throughput differs from the bound, step by step."""

from collections.abc import Iterator
from fractions import Fraction

from forestcoll_cli.compiler.candidate import NEAR_ENOUGH, Candidate
from forestcoll_cli.compiler.forests import Solved
from forestcoll_cli.compiler.options import Options
from forestcoll_cli.solve.bound import Passes
from forestcoll_cli.targets.runtimes import PAYLOAD
from forestcoll_cli.units import format_bandwidth

_MANY_TREES = 1024
_OVERLAP = (
    "This beats the bound because the two phases overlap, and each uses directions of links that "
    "the other leaves idle."
)


def explain_forest(
    passes: Passes, solved: Solved, algbw: Fraction | None, options: Options
) -> Iterator[str]:
    if algbw is None or (bound := passes.bound.algbw) is None:
        return
    yield from _solver_losses(passes, solved, algbw, bound)
    if algbw > bound:
        yield _OVERLAP
    if options.trees is None and solved.trees_per_root > _MANY_TREES:
        yield "The exact bound takes very many trees; a small --trees may come close."


def explain_schedule(passes: Passes, chosen: Candidate, options: Options) -> Iterator[str]:
    bound, forest = passes.bound.algbw, chosen.solved.forest.algbw(passes.topology)
    if bound is None or forest is None:
        return
    plain, algbw = chosen.plain_algbw, chosen.algbw
    if _is_below(algbw, bound):
        yield from _solver_losses(passes, chosen.solved, forest, bound)
        if options.trees is None and algbw >= NEAR_ENOUGH * bound:
            yield "This is the fewest trees that divide powers of two and come within 3%."
    if _is_below(plain, min(forest, bound)):
        trees = passes.topology.gpu_count * chosen.solved.trees_per_root
        cause = (
            f"Dealing {chosen.schedule.chunks} chunks, a power of two, to {trees} trees"
            if chosen.schedule.chunks % trees
            else "The fabric spreads traffic its own way, which"
        )
        yield f"{cause} costs {_loss(plain, forest)}."
    if _is_below(bound, min(plain, algbw)):
        yield _OVERLAP
    if _is_below(algbw, plain):
        yield f"NVLS costs {_loss(algbw, plain)}: a multicast also echoes to its sender."
    if _is_below(max(plain, float(bound)), algbw):
        yield "This beats the bound, which assumes switches that only forward, by using NVLS."
    if (payload := PAYLOAD[options.protocol]) < 1:
        yield f"With {options.protocol}, flags take {1 - payload:.0%} of every link."


def _solver_losses(
    passes: Passes, solved: Solved, algbw: Fraction, bound: Fraction
) -> Iterator[str]:
    if algbw >= bound:
        return
    trees = solved.trees_per_root
    ceiling = passes.algbw_with(trees)
    if ceiling < bound:
        yield (
            f"With {trees} tree{'s' * (trees > 1)} per GPU no schedule passes "
            f"{format_bandwidth(ceiling)}, since a link carries whole trees. "
            f"The bound takes {passes.fewest_trees}."
        )
    if algbw < ceiling:
        if solved.depth_bound:
            cause = "The depth limit"
        elif passes.has_overdrawn_switch(trees):
            cause = (
                "A switch can send more than it receives, so the bound may be out of reach. That"
            )
        else:
            cause = "A runtime takes only the shortest routes, and in a box only its links. That"
        yield f"{cause} costs {_loss(algbw, ceiling)} of {format_bandwidth(ceiling)}."


def _is_below(algbw: float | Fraction, reference: float | Fraction) -> bool:
    """By more than rounding."""
    return algbw < reference * (1 - 1e-9)


def _loss(algbw: float | Fraction, reference: float | Fraction) -> str:
    return f"{1 - float(algbw / reference):.1%}"
