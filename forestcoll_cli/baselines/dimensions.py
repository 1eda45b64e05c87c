"""The dimensions of a cluster, and how a reduce-scatter crosses each."""

from collections import defaultdict
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise, product
from math import prod

from forestcoll_cli.baselines.request import Request
from forestcoll_cli.baselines.rings.hops import algbw_of_hops, has_route
from forestcoll_cli.baselines.rings.search import rings_among
from forestcoll_cli.baselines.rings.tours import Ring, hops_of_pass
from forestcoll_cli.baselines.torus_shape import find_axes
from forestcoll_cli.ir.collectives import Flow
from forestcoll_cli.support.errors import InfeasibleError


@dataclass(frozen=True)
class Dimension:
    """Groups of GPUs that work side by side. A GPU is named by its place in its group."""

    length: int
    stride: int
    """The distance between neighbouring places, in the hierarchy's order of the ranks."""
    rings: tuple[Ring, ...]
    """The same in every group. With none, a group is a line, as on a mesh."""

    def place(self, position: int) -> int:
        return position // self.stride % self.length

    def hops(self, flow: Flow, owner: int, lane: int) -> list[tuple[int, int, int]]:
        """The turn, sender and receiver of each hop that sums to `owner` or spreads from it."""
        if self.rings:
            hops = hops_of_pass(self.rings[lane % len(self.rings)], owner, flow)
            return [(turn, *hop) for turn, hop in enumerate(hops)]
        arms = range(owner, self.length), range(owner, -1, -1)
        outward = [(turn, *hop) for arm in arms for turn, hop in enumerate(pairwise(arm))]
        if flow is Flow.BROADCAST:
            return outward
        return [(self.length - 2 - turn, far, near) for turn, near, far in outward]


def find_dimensions(request: Request) -> tuple[list[int], dict[Dimension, Fraction]]:
    """The ranks in order, and each dimension's nanoseconds to reduce-scatter one byte.

    The dimension with the most bandwidth is first; among equals, the innermost.
    """
    factors, ranks = request.hierarchy()
    if not request.factors and (axes := find_axes(request.topology)):
        factors, ranks = tuple(axis.length for axis in axes), sorted(ranks)
    if not request.factors and sum(factor > 1 for factor in factors) < 2:
        raise InfeasibleError(
            "the cluster has one dimension, where this is just the ring; give factors to split it"
        )
    times = {}
    for number, length in reversed(list(enumerate(factors))):
        if length > 1:
            stride = prod(factors[number + 1 :])
            first = ranks[: length * stride : stride]
            rings = [tuple(map(first.index, ring)) for ring in rings_among(request.routing, first)]
            dimension = Dimension(length, stride, tuple(rings))
            times[dimension] = _time_per_byte(request, ranks, dimension)
    in_order = sorted(times, key=lambda each: times[each] * each.length / (each.length - 1))
    return ranks, {dimension: times[dimension] for dimension in in_order}


def _time_per_byte(request: Request, ranks: list[int], dimension: Dimension) -> Fraction:
    length, stride, lanes = dimension.length, dimension.stride, len(dimension.rings) or 1
    shares: dict[tuple[int, int], float] = defaultdict(float)
    for owner, lane in product(range(length), range(lanes)):
        for _, sender, receiver in dimension.hops(Flow.REDUCE, owner, lane):
            shares[sender, receiver] += 1 / length / lanes
    starts = [position for position in range(len(ranks)) if dimension.place(position) == 0]
    pairs = {
        (ranks[start + sender * stride], ranks[start + receiver * stride]): share
        for start in starts
        for (sender, receiver), share in shares.items()
    }
    for pair in pairs:
        if not has_route(request.routing, *pair):
            raise request.no_route(
                pair, "every group of a dimension must be wired alike, in a line"
            )
    algbw = algbw_of_hops(request.routing, pairs.items())
    # Exact, so that stages which should end together do.
    return 1 / Fraction(f"{algbw:.12g}").limit_denominator(10**6)
