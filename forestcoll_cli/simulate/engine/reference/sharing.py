"""Flows that share links with max-min fairness."""

from collections import defaultdict
from heapq import heappop, heappush
from math import ceil, inf

from forestcoll_cli.simulate.engine.bytecode import Tape

_ROUNDING = 1 + 1e-9


class Sharing:
    """The flows of a path have one rate, so each is just a mark on the path's odometer."""

    def __init__(self, tape: Tape) -> None:
        self._paths, self._capacities, self._pools = tape.paths, tape.capacities, tape.pools
        self._marks: list[list[tuple[float, int]]] = [[] for _ in tape.paths]
        self._odometers = [0.0] * len(tape.paths)
        self._rates = [0.0] * len(tape.paths)
        self._busy: dict[int, list[int]] = defaultdict(list)
        self._clocks: dict[int, float] = defaultdict(float)

    def start(self, now: float, path: int, size: float, strand: int) -> None:
        pool = self._pools[path]
        self._advance(now, pool)
        if not self._marks[path]:
            self._busy[pool].append(path)
            self._odometers[path] = 0.0
        heappush(self._marks[path], (self._odometers[path] + size, strand))

    def finish(self, now: float, pool: int) -> list[int]:
        """Remove the flows that are over, and return their strands."""
        self._advance(now, pool)
        over = []
        for path in self._busy[pool]:
            marks, reached = self._marks[path], self._odometers[path] + self._rates[path] / 2
            while marks and marks[0][0] <= reached:
                over.append(heappop(marks)[1])
        self._busy[pool] = [path for path in self._busy[pool] if self._marks[path]]
        return over

    def reshare(self, pool: int) -> float:
        """Set the rates anew, and return the time at which the next flow would end."""
        busy = self._busy[pool]
        self._fill(busy)
        left = ((self._marks[p][0][0] - self._odometers[p]) / self._rates[p] for p in busy)
        return self._clocks[pool] + max(ceil(min(left) - 0.25), 1) if busy else inf

    def _advance(self, now: float, pool: int) -> None:
        if elapsed := now - self._clocks[pool]:
            self._clocks[pool] = now
            for path in self._busy[pool]:
                self._odometers[path] += self._rates[path] * elapsed

    def _fill(self, rising: list[int]) -> None:
        """Raise all rates together; one stops when its block, or one of its links, is full.

        A link's equal share only ever grows. So a round settles every link whose paths are held
        lower by nothing else, and not only the fullest of all.
        """
        room: dict[int, float] = {}
        demand: dict[int, float] = defaultdict(float)
        for path in rising:
            for link, weight in self._uses(path):
                room[link] = self._capacities[link]
                demand[link] += weight
        while rising:
            links = {link for path in rising for link in self._paths[path].links}
            share = {link: room[link] / demand[link] for link in links}
            least, still_rising = dict(share), []
            for path in rising:
                used, _, most, _ = self._paths[path]
                self._rates[path] = rate = min(most, *(share[link] for link in used))
                least |= {link: min(least[link], rate) for link in used}
            for path in rising:
                (used, _, most, _), rate = self._paths[path], self._rates[path]
                if rate < most and all(share[link] > least[link] * _ROUNDING for link in used):
                    still_rising.append(path)
                    continue
                for link, weight in self._uses(path):
                    room[link] -= weight * rate
                    demand[link] -= weight
            rising = still_rising

    def _uses(self, path: int) -> list[tuple[int, float]]:
        links, weights, _, _ = self._paths[path]
        flows = len(self._marks[path])
        return [(link, flows * weight) for link, weight in zip(links, weights, strict=True)]
