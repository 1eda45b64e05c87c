"""Orders a schedule's hops so that no link runs out of work.

A block runs its steps in file order, so a step that waits holds up all behind it. This plays the
schedule through with each pair of GPUs always sending, of the chunks it holds, the one with the
longest way still to go. The order of departure is the file's.
"""

from collections import defaultdict
from collections.abc import Callable
from heapq import heapify, heappop, heappush
from typing import NamedTuple

from forestcoll_cli.collectives import Flow
from forestcoll_cli.lower.rates import Pair


class Hop(NamedTuple):
    pair: Pair
    flow: Flow
    chunk: int


class Pace(NamedTuple):
    interval: float
    """From one departure to the next between the same two GPUs."""
    journey: float
    """From departure until the receiver can pass the chunk on."""
    summing: float
    """The part of that for which no other hop can add to the same partial sum."""


class Trip(NamedTuple):
    hop: Hop
    departure: float
    arrival: float


def timetable(
    hops: list[Hop], pace_of: Callable[[Pair, Flow], Pace], keep_order: bool
) -> list[Trip]:
    """`hops` must be in an order that respects their dependencies, and so is the result.

    With `keep_order`, of the hops that are ready a pair takes the first.
    """
    paces = [pace_of(pair, flow) for pair, flow, _ in hops]
    followers, missing = _dependencies(hops)
    remaining = [0.0] * len(hops)
    for hop in reversed(range(len(hops))):
        onward = max([remaining[later] for later in followers[hop]], default=0)
        remaining[hop] = -hop if keep_order else paces[hop].journey + onward

    # An event is a hop becoming ready, or the turn of its pair to send.
    events = [(0.0, False, hop) for hop, count in enumerate(missing) if not count]
    heapify(events)
    ready = [0.0] * len(hops)
    queues: dict[Pair, list[tuple[float, int]]] = defaultdict(list)
    busy: set[Pair] = set()
    locked: dict[tuple[int, int], float] = {}
    summed: dict[tuple[int, int], float] = {}
    trips = []
    while events:
        now, is_turn, hop = heappop(events)
        queue = queues[pair := hops[hop].pair]
        if not is_turn:
            heappush(queue, (-remaining[hop], hop))
            if pair not in busy:
                busy.add(pair)
                heappush(events, (now, True, hop))
            continue
        while queue:
            hop = heappop(queue)[1]
            total = pair[1], hops[hop].chunk
            if not paces[hop].summing or locked.get(total, 0) <= now:
                break
            heappush(events, (locked[total], False, hop))
        else:
            busy.remove(pair)
            continue
        interval, journey, summing = paces[hop]
        arrival = now + journey
        if summing:
            # The sums of one chunk are done in the order in which they set out.
            locked[total] = now + summing
            summed[total] = arrival = max(arrival, summed.get(total, 0) + summing)
        trips.append(Trip(hops[hop], now, arrival))
        heappush(events, (now + interval, True, hop))
        for later in followers[hop]:
            ready[later] = max(ready[later], arrival)
            missing[later] -= 1
            if not missing[later]:
                heappush(events, (ready[later], False, later))
    return trips


def _dependencies(hops: list[Hop]) -> tuple[list[list[int]], list[int]]:
    """For each hop, those that pass on what it brings, and how many it waits for itself."""
    followers: list[list[int]] = [[] for _ in hops]
    missing = []
    arrivals: dict[tuple[int, int], list[int]] = defaultdict(list)
    for hop, ((sender, receiver), flow, chunk) in enumerate(hops):
        needed = arrivals[sender, chunk]
        for earlier in needed:
            followers[earlier].append(hop)
        missing.append(len(needed))
        if flow is Flow.BROADCAST:
            arrivals[receiver, chunk] = [hop]
        else:
            arrivals[receiver, chunk].append(hop)
    return followers, missing
