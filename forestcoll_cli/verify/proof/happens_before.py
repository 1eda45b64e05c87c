"""Answers questions about the happens-before graph of one launch."""

from collections.abc import Callable
from heapq import heappop, heappush

import numpy as np

from forestcoll_cli.support.columns import Column, Mask
from forestcoll_cli.support.native import load_native
from forestcoll_cli.verify.proof.cells import OverBudgetError

_REFUTED, _SHOWN, _UNKNOWN = range(3)
_FEW_HOPS, ANY_HOPS = 3, 1 << 30
_LEAST_STEPS, _STEPS_PER_EVENT = 50_000_000, 40
_LEAST_PATIENCE = 1_000_000


def search_in_python(
    graph: Column,
    owners: Column,
    claims: Column,
    turns: int,
    strong: bool,
    hops: int,
    steps: int,
    patience: int,
) -> Column:
    """Searches back from each claim's later event: fewest hops between chains first, then newest.

    It is enough to reach a later sync point of the earlier event's chain; or, for the start of a
    kernel, any event of that rank. What was reached from a sync point serves the rest of its chain.
    It gives up after `hops`, or `steps` in all, or `patience` more once a claim is refuted.
    """
    events, rank_of = graph.tolist(), owners.tolist()
    seen: set[tuple[int, int]] = set()
    passed: dict[tuple[int, int], int] = {}
    frontier: list[list[tuple[int, int]]] = []

    def reach(event: int, turn: int, level: int) -> None:
        if (event, turn) in seen:
            return
        seen.add((event, turn))
        chain, is_sync = divmod(events[event][3], 2)
        passed[rank_of[chain], turn] = rank_of[chain]
        if is_sync:
            passed[chain, turn] = max(passed.get((chain, turn), 0), event)
        if level == len(frontier):
            frontier.append([])
        heappush(frontier[level], (-event, -turn))

    def decide(earlier: int, turn: int) -> int:
        nonlocal steps
        level, its_chain = 0, (events[earlier][3] // 2, turn)
        while (earlier, turn) not in seen and passed.get(its_chain, -1) < earlier:
            if level == len(frontier):
                steps = min(steps, patience)
                return _REFUTED
            if level > hops or (steps := steps - 1) < 0 or len(seen) > len(events) + patience:
                return _UNKNOWN
            if not frontier[level] or -frontier[level][0][0] <= earlier:
                level += 1
                continue
            child, back = heappop(frontier[level])
            near, far, far_turn, chain = events[-child]
            reach(near, -back, level + (events[near][3] // 2 != chain // 2))
            if far >= 0 or not strong:
                far = max(far, ~far)
                hop = far_turn != 0 or events[far][3] // 2 != chain // 2
                reach(far, (far_turn - back) % turns, level + hop)
        return _SHOWN

    verdicts, last = [], -1
    for earlier, turn, later in claims.tolist():
        if earlier > later:
            verdicts.append(_REFUTED)
            continue
        if later != last and not (0 <= last < later and events[last][3] == events[later][3] | 1):
            seen, passed, frontier = set(), {}, []
        reach(last := later, 0, 0)
        verdicts.append(decide(earlier, turn))
    return np.array(verdicts, np.int32)


_native = load_native("verify")
search: Callable[..., Column] = _native.search if _native else search_in_python


class HappensBefore:
    """A claim is a row of three: an event, its turn, and an event that it must precede or equal.

    A strong claim must hold by strong edges alone, so that writes are published.
    """

    def __init__(self, graph: Column, owners: Column, period: int, turns: int) -> None:
        """`graph` has a row for each of Events. `owners` gives each chain's rank."""
        self._graph, self._owners, self._period, self._turns = graph, owners, period, turns
        self.exits = np.arange(len(graph) - period, len(graph))
        """The end of each listed rank's kernel."""
        self.has_faults = False
        """Once a fault is known, further ones are not worth a long search."""

    def claims(self, earlier: Column, turn: Column | int, later: Column) -> Column:
        claims = np.empty((len(earlier), 3), np.int32)
        claims[:, 0], claims[:, 1], claims[:, 2] = earlier, turn % self._turns, later
        return claims

    def plainly_hold(self, claims: Column, strong: Mask | bool, hops: int = _FEW_HOPS) -> Mask:
        """False means unknown."""
        holds: Mask = self._search(claims, strong, hops) == _SHOWN
        return holds

    def broken(self, claims: Column, strong: Mask | bool) -> Column:
        """The rows of false claims: all, or if that would take long, some."""
        verdicts = self._search(claims, strong, ANY_HOPS)
        refuted = np.flatnonzero(verdicts == _REFUTED)
        if not len(refuted) and not self.has_faults and (verdicts == _UNKNOWN).any():
            raise OverBudgetError
        self.has_faults |= len(refuted) > 0
        return refuted

    def _search(self, claims: Column, strong: Mask | bool, hops: int) -> Column:
        verdicts = np.empty(len(claims), np.int8)
        patience = _LEAST_PATIENCE + len(self._graph)
        steps = patience if self.has_faults else _LEAST_STEPS + _STEPS_PER_EVENT * len(self._graph)
        for strength in (False, True):
            if len(rows := np.flatnonzero(np.broadcast_to(strong, len(claims)) == strength)):
                later = claims[rows, 2]
                rows = rows[np.argsort((self._graph[later, 3] >> 1).astype(np.int64) << 32 | later)]
                limits = self._turns, strength, hops, steps + 4 * len(rows), patience
                verdicts[rows] = search(self._graph, self._owners, claims[rows], *limits).ravel()
        return verdicts

    def turned(self, ranks: int, turn: int) -> int:
        """A set of ranks, as bits, so many periods on."""
        if not turn:
            return ranks
        gpus, shift = self._period * self._turns, self._period * (turn % self._turns)
        return (ranks << shift | ranks >> gpus - shift) & (1 << gpus) - 1

    def started_before(self) -> list[int]:
        """For each event, the set of ranks whose kernels are known to have started."""
        started = [1 << rank for rank in range(self._period)]
        for near, far, turn, _ in self._graph[self._period :].tolist():
            own, heard = started[near], self.turned(started[max(far, ~far)], turn)
            started.append(own if own | heard == own else own | heard)
        return started

    def ending_after(self, strong: bool) -> list[int]:
        """For each event, the set of ranks whose kernels cannot end before it."""
        ending = [0] * int(self.exits[0]) + [1 << rank for rank in range(self._period)]
        for event, (near, far, turn, _) in reversed(list(enumerate(self._graph.tolist()))):
            ranks = ending[event]
            ending[near] = ending[near] | ranks if ending[near] else ranks
            if far >= 0 or not strong:
                ending[max(far, ~far)] |= self.turned(ranks, -turn)
        return ending
