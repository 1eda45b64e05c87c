"""Allreduce one dimension after another: reduce-scatter along each, then allgather back.

The buffer is cut into slices, so that one can cross a dimension while the next crosses another.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from fractions import Fraction
from itertools import product
from typing import NamedTuple

from forestcoll_cli.baselines.dimensions import Dimension, find_dimensions
from forestcoll_cli.baselines.request import Request, Transfer, doublings
from forestcoll_cli.ir.collectives import Flow
from forestcoll_cli.ir.schedule import Schedule

_MOST_SLICES = 16
_NEAR_ENOUGH = Fraction(103, 100)

Times = dict[Dimension, Fraction]
Orders = list[list[Dimension]]
"""For each slice, the order in which it is reduced."""


class Stage(NamedTuple):
    """One slice's pass along one dimension."""

    slice: int
    flow: Flow
    dimension: Dimension
    earlier: tuple[Dimension, ...]
    """The dimensions along which the slice is scattered meanwhile."""
    size: Fraction
    """What each GPU holds before it scatters or after it gathers, as a share of the buffer."""
    duration: Fraction


def build(request: Request, slices: int | None = None) -> Schedule:
    return by_dimension(request, lambda times, count: [list(times)] * count, slices)


def by_dimension(
    request: Request, choose_orders: Callable[[Times, int], Orders], slices: int | None
) -> Schedule:
    """By default with the fewest slices that come near the best time."""
    ranks, times = find_dimensions(request)
    request.require_chunks(len(ranks))
    room = request.most_chunks // len(ranks)
    rings = max(len(dimension.rings) for dimension in times)
    lanes = doublings(1, min(room, max(2 * rings - 1, 1)))[-1]
    counts = [slices] if slices else doublings(1, min(room // lanes, _MOST_SLICES))
    timetables = {count: _timetable(times, choose_orders(times, count)) for count in counts}
    ends = {n: max(start + s.duration for s, start in t.items()) for n, t in timetables.items()}
    slices = next(n for n, end in ends.items() if end <= _NEAR_ENOUGH * min(ends.values()))
    transfers = _transfers(request, ranks, lanes, timetables[slices])
    return request.schedule(slices * len(ranks) * lanes, transfers)


def stages_of(number: int, order: list[Dimension], size: Fraction, times: Times) -> list[Stage]:
    there, back = [], []
    for done, dimension in enumerate(order):
        earlier, duration = tuple(order[:done]), size * times[dimension]
        there.append(Stage(number, Flow.REDUCE, dimension, earlier, size, duration))
        back.append(there[-1]._replace(flow=Flow.BROADCAST))
        size /= dimension.length
    return there + back[::-1]


def _timetable(times: Times, orders: Orders) -> dict[Stage, Fraction]:
    """When each stage starts. A free dimension takes its smallest ready stage, then the oldest."""
    size = Fraction(1, len(orders))
    to_do = [stages_of(number, order, size, times) for number, order in enumerate(orders)]
    ready, free = [Fraction()] * len(orders), dict.fromkeys(times, Fraction())
    starts = {}
    while heads := [stages[0] for stages in to_do if stages]:
        stage = min(
            heads, key=lambda s: (max(ready[s.slice], free[s.dimension]), s.size, ready[s.slice])
        )
        starts[stage] = max(ready[stage.slice], free[stage.dimension])
        ready[stage.slice] = free[stage.dimension] = starts[stage] + stage.duration
        del to_do[stage.slice][0]
    return starts


def _transfers(
    request: Request, ranks: list[int], lanes: int, starts: dict[Stage, Fraction]
) -> Iterator[Transfer]:
    """Steps count the moments at which a hop starts, so that the order keeps the timetable."""

    def moments(stage: Stage) -> list[Fraction]:
        turns = stage.dimension.length - 1
        return [starts[stage] + stage.duration * turn / turns for turn in range(turns)]

    every_moment = sorted({moment for stage in starts for moment in moments(stage)})
    step_at = {moment: step for step, moment in enumerate(every_moment)}
    positions = range(len(ranks))
    for stage in starts:
        flow, dimension, steps = stage.flow, stage.dimension, [step_at[m] for m in moments(stage)]
        # A chunk is only in the groups that match its owner along the earlier dimensions.
        groups = defaultdict(list)
        for first in positions:
            if dimension.place(first) == 0:
                members = ranks[first :: dimension.stride][: dimension.length]
                groups[tuple(each.place(first) for each in stage.earlier)].append(members)
        placed: Counter[object] = Counter()
        for owner, lane in product(positions, range(lanes)):
            chunk = (stage.slice * len(ranks) + owner) * lanes + lane
            key, place = tuple(each.place(owner) for each in stage.earlier), dimension.place(owner)
            hops = dimension.hops(flow, place, place + placed[key, place])
            placed[key, place] += 1
            for members, (turn, sender, receiver) in product(groups[key], hops):
                yield request.send(steps[turn], flow, chunk, members[sender], members[receiver])
