"""Finds what each link delivers, from transfers that can only be timed end to end.

The most that a link carried is a lower bound on its bandwidth. It is the bandwidth itself if the
link was the bottleneck, so a link that looks slow is tried with other pairs of ranks.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from math import ceil
from statistics import median
from typing import NamedTuple

from forestcoll_cli.simulate.costs import delivering
from forestcoll_cli.support.errors import InfeasibleError
from forestcoll_cli.tools.execute.probe.patterns import Send
from forestcoll_cli.topology.model import Topology
from forestcoll_cli.topology.routing import Loads, Routing
from forestcoll_cli.topology.traffic import Traffic

NEAR = 0.9
"""A link that delivers this part of a rate is taken to reach it."""
_ALIKE = 0.03
_PARTNERS = 3
_NEIGHBOURS = 8
_MOST_GROWTH = 16
"""Faster routes are sent more, so that every trial takes about as long; but only so much more."""
_LOGGER = logging.getLogger(__name__)

Ends = tuple[int, int]
Timer = Callable[[Sequence[Send]], float]
"""The seconds of sends that start at once."""


class Reading(NamedTuple):
    """Rates are in GB/s."""

    expected: float
    """The described bandwidth, at the topology's efficiency."""
    seen: float
    """The most that the link carried; 0 if no route passes it."""
    is_saturated: bool
    """Whether it could carry no more. If not, something else held back all that crossed it."""

    @property
    def is_slow(self) -> bool:
        return self.is_saturated and self.seen < NEAR * self.expected

    @property
    def calibrated(self) -> float:
        return self.seen if self.is_saturated else max(self.seen, self.expected)


class Survey(NamedTuple):
    links: dict[Ends, Reading]
    latencies: dict[str, float]
    """The seconds of a one-byte transfer, as `box_latency` and `network_latency`."""
    is_latency_bound: bool
    """Whether latency was enough of some trial to make a sound link look slow."""


def survey_links(topology: Topology, size: int, timer: Timer) -> Survey:
    """`size` is the bytes to send over the slowest route. The same times give the same trials."""
    prober = _Prober(topology, size, timer)
    for number, link in enumerate(prober.users, 1):
        _LOGGER.info("probing link %d of %d", number, len(prober.users))
        prober.try_single_pairs(link)
    for link in prober.users:
        prober.try_many_pairs(link)
    return Survey(_equalised(prober.readings()), prober.latencies, prober.is_latency_bound)


class _Prober:
    def __init__(self, topology: Topology, size: int, timer: Timer) -> None:
        self._size, self._timer, self._boxes = size, timer, topology.box_numbers
        self._expected = {
            ends: float(rate) for ends, rate in delivering(topology).bandwidths.items()
        }
        self._routes = dict(_routes(topology))
        self._slowest = max(map(self._time_per_byte, self._routes.values()), default=0)
        self.users: dict[Ends, list[Ends]] = defaultdict(list)
        for pair, loads in self._routes.items():
            for link in loads:
                self.users[link].append(pair)
        self._trials: dict[tuple[Ends, ...], Loads] = {}
        """What each link carried, in GB/s, while some pairs sent at once."""
        self._seen: Loads = defaultdict(float)
        self.is_latency_bound = False
        examples = {self._kind(pair): pair for pair in reversed(self._routes)}
        self.latencies = {kind: timer([(*pair, 1)]) for kind, pair in sorted(examples.items())}

    def try_single_pairs(self, link: Ends) -> None:
        """One pair at a time, those first whose other links are the least in doubt."""

        def uncertainty(pair: Ends) -> tuple[int, int]:
            others = [other for other in self._routes[pair] if not self._meets_expectation(other)]
            return sum(self._seen[other] > 0 for other in others), -len(others)

        for _ in range(_PARTNERS - sum((pair,) in self._trials for pair in self.users[link])):
            fresh = [pair for pair in self.users[link] if (pair,) not in self._trials]
            if fresh and not self._meets_expectation(link) and self._one_could_fill(link, fresh):
                self._try((min(fresh, key=uncertainty),))

    def try_many_pairs(self, link: Ends) -> None:
        """As many pairs as can cross a link without sharing a sender or a receiver."""
        if self._meets_expectation(link):
            return
        receivers: dict[int, int] = {}
        senders: dict[int, int] = {}
        for sender, receiver in self.users[link]:
            if sender not in receivers and receiver not in senders:
                receivers[sender], senders[receiver] = receiver, sender
        if (pairs := tuple(receivers.items())) not in self._trials:
            self._try(pairs)

    def readings(self) -> dict[Ends, Reading]:
        trials = list(self._trials.values())
        # For each link, the trials in which it carried about the most that it ever did.
        full: dict[Ends, set[int]] = defaultdict(set)
        for number, rates in enumerate(trials):
            for link, rate in rates.items():
                if rate >= NEAR * self._seen[link]:
                    full[link].add(number)

        def explains_better(other: Ends, link: Ends) -> bool:
            """Whether `other` explains more trials, or the same ones by a smaller fault."""
            if not full[link] <= full[other] or self._expected[other] == self._expected[link]:
                return False
            return full[link] < full[other] or self._use(link) < self._use(other)

        def is_saturated(link: Ends) -> bool:
            if self._meets_expectation(link) or not full[link]:
                return bool(full[link])
            return not any(explains_better(other, link) for other in trials[min(full[link])])

        return {
            link: Reading(expected, self._seen[link], is_saturated(link))
            for link, expected in self._expected.items()
        }

    def _try(self, pairs: tuple[Ends, ...]) -> None:
        loads: Loads = defaultdict(float)
        for pair in pairs:
            for link, part in self._routes[pair].items():
                loads[link] += part
        size = ceil(self._size * min(self._slowest / self._time_per_byte(loads), _MOST_GROWTH))
        seconds = self._timer([(*pair, size) for pair in pairs])
        self.is_latency_bound |= self.latencies[self._kind(pairs[0])] > (1 - NEAR) * seconds
        self._trials[pairs] = {link: load * size / seconds / 1e9 for link, load in loads.items()}
        for link, rate in self._trials[pairs].items():
            self._seen[link] = max(self._seen[link], rate)

    def _one_could_fill(self, link: Ends, pairs: list[Ends]) -> bool:
        routes = (self._routes[pair] for pair in pairs)
        return any(
            loads[link] / self._expected[link] >= NEAR * self._time_per_byte(loads)
            for loads in routes
        )

    def _time_per_byte(self, loads: Loads) -> float:
        return max(load / self._expected[link] for link, load in loads.items())

    def _use(self, link: Ends) -> float:
        return self._seen[link] / self._expected[link]

    def _meets_expectation(self, link: Ends) -> bool:
        return self._use(link) >= NEAR

    def _kind(self, pair: Ends) -> str:
        return "box_latency" if self._boxes[pair[0]] == self._boxes[pair[1]] else "network_latency"


def _routes(topology: Topology) -> Iterator[tuple[Ends, Loads]]:
    """Those of a sample of pairs that reaches every tier, since all pairs would be too many."""
    gpus, routing = topology.gpu_count, Routing(topology)
    box = len(next(iter(topology.boxes.values())))
    far = [(box << power) + rail for rail in range(_PARTNERS) for power in range(gpus.bit_length())]
    shifts = [sign * shift for shift in (*far, *range(1, _NEIGHBOURS)) for sign in (1, -1)]
    wired = [ends for ends in topology.bandwidths if max(ends) < gpus]
    shifted = [(rank, (rank + shift) % gpus) for shift in shifts for rank in range(gpus)]
    for pair in dict.fromkeys(wired + shifted):
        if pair[0] != pair[1]:
            with suppress(InfeasibleError):
                yield pair, routing.loads(Traffic({pair: 1}))


def _equalised(readings: dict[Ends, Reading]) -> dict[Ends, Reading]:
    """Links described alike and measured nearly alike get one figure, which keeps symmetry."""
    classes = defaultdict(list)
    for reading in readings.values():
        if reading.is_saturated:
            classes[reading.expected].append(reading.seen)
    usual = {expected: median(rates) for expected, rates in classes.items()}
    return {
        link: each._replace(seen=usual[each.expected])
        if each.is_saturated and abs(each.seen / usual[each.expected] - 1) <= _ALIKE
        else each
        for link, each in readings.items()
    }
