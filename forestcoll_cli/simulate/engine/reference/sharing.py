"""Flows that share links with max-min fairness."""

from collections import defaultdict
from heapq import heappop, heappush
from math import ceil, inf

from forestcoll_cli.simulate.engine.bytecode import Bytecode

_ROUNDING = 1 + 1e-9


class FairSharing:
    """The flows of a path have one rate, so one figure for the path counts the progress of all.

    As in fair queueing, each flow is kept as the value of that figure at which it ends.
    """

    def __init__(self, bytecode: Bytecode) -> None:
        self._paths, self._capacities, self._components = (
            bytecode.paths,
            bytecode.capacities,
            bytecode.components,
        )
        self._ends: list[list[tuple[float, int]]] = [[] for _ in bytecode.paths]
        self._progress = [0.0] * len(bytecode.paths)
        self._rates = [0.0] * len(bytecode.paths)
        self._busy: dict[int, list[int]] = defaultdict(list)
        self._clocks: dict[int, float] = defaultdict(float)

    def start(self, now: float, path: int, size: float, thread: int) -> None:
        component = self._components[path]
        self._advance(now, component)
        if not self._ends[path]:
            self._busy[component].append(path)
            self._progress[path] = 0.0
        heappush(self._ends[path], (self._progress[path] + size, thread))

    def finish(self, now: float, component: int) -> list[int]:
        """Remove the flows that are over, and return their threads."""
        self._advance(now, component)
        over = []
        for path in self._busy[component]:
            ends, reached = self._ends[path], self._progress[path] + self._rates[path] / 2
            while ends and ends[0][0] <= reached:
                over.append(heappop(ends)[1])
        self._busy[component] = [path for path in self._busy[component] if self._ends[path]]
        return over

    def reshare(self, component: int) -> float:
        """Set the rates anew, and return the time at which the next flow would end."""
        busy = self._busy[component]
        self._fill(busy)
        left = ((self._ends[p][0][0] - self._progress[p]) / self._rates[p] for p in busy)
        return self._clocks[component] + max(ceil(min(left) - 0.25), 1) if busy else inf

    def _advance(self, now: float, component: int) -> None:
        if elapsed := now - self._clocks[component]:
            self._clocks[component] = now
            for path in self._busy[component]:
                self._progress[path] += self._rates[path] * elapsed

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
                used, _, max_rate, _ = self._paths[path]
                self._rates[path] = rate = min(max_rate, *(share[link] for link in used))
                least |= {link: min(least[link], rate) for link in used}
            for path in rising:
                (used, _, max_rate, _), rate = self._paths[path], self._rates[path]
                if rate < max_rate and all(share[link] > least[link] * _ROUNDING for link in used):
                    still_rising.append(path)
                    continue
                for link, weight in self._uses(path):
                    room[link] -= weight * rate
                    demand[link] -= weight
            rising = still_rising

    def _uses(self, path: int) -> list[tuple[int, float]]:
        links, weights, _, _ = self._paths[path]
        flows = len(self._ends[path])
        return [(link, flows * weight) for link, weight in zip(links, weights, strict=True)]
