"""One pattern on one fabric, and what each strategy takes at any size and delay."""

import logging
from collections.abc import Sequence
from fractions import Fraction
from math import fsum
from typing import NamedTuple

import numpy as np

from forestcoll_cli.ir.forest.permutations import Indices
from forestcoll_cli.solve.linear import Floats
from forestcoll_cli.support.errors import InfeasibleError, InputError
from forestcoll_cli.support.units import format_size
from forestcoll_cli.tools.photonic.base_fabric import on_base, one_way_ring, port_bandwidth
from forestcoll_cli.tools.photonic.patterns import Pattern, make_pattern
from forestcoll_cli.tools.photonic.plans import BASE, Plan, in_runs, rewire_or_stay
from forestcoll_cli.tools.photonic.static_forest import StaticForest, forest_on
from forestcoll_cli.tools.photonic.strategies import Times
from forestcoll_cli.tools.photonic.wirings import (
    candidate_wirings,
    describe_wiring,
    on_wiring,
    period_of,
)
from forestcoll_cli.topology.model import Topology

_log = logging.getLogger(__name__)
_MOST_STEPS_PLANNED = 1_000_000


class Setting(NamedTuple):
    """All but the size and the delay."""

    pattern: Pattern
    base: Topology
    bandwidth: Fraction
    """Of a port, in GB/s."""
    alpha: float
    """The seconds that a step takes to start."""
    delta: float
    """The seconds that a hop takes."""
    from_base: bool
    """Whether a plan in runs pays for its first wiring."""


def make_setting(
    pattern: str,
    collective: str | None,
    base: Topology | None,
    gpus: int | None,
    bandwidth: Fraction | None,
    alpha: float,
    delta: float,
    from_base: bool = False,
) -> Setting:
    """Without a `base`, on a one-way ring. Raises InputError unless the arguments agree."""
    if base is None:
        if gpus is None or bandwidth is None:
            raise InputError("give a topology, or the gpus and the bandwidth of a one-way ring")
        steps = make_pattern(pattern, gpus, collective)
        return Setting(steps, one_way_ring(gpus, bandwidth), bandwidth, alpha, delta, from_base)
    if gpus not in (None, base.gpu_count):
        raise InputError(f"{base.name} has {base.gpu_count:,} GPUs, not {gpus}; give only the one")
    steps = make_pattern(pattern, base.gpu_count, collective)
    return Setting(steps, base, bandwidth or port_bandwidth(base), alpha, delta, from_base)


class Outcome(NamedTuple):
    times: Times
    best: Plan
    runs: Plan


class Planner:
    """Finds the congestion factors and the forest once, since neither depends on size or delay."""

    def __init__(self, setting: Setting) -> None:
        self.setting, pattern = setting, setting.pattern
        self._wirings = candidate_wirings(pattern)
        self._load, self._hops = np.empty((2, len(pattern.matchings), 1 + len(self._wirings)))
        """A row for each matching, and a column for each wiring."""
        base = on_base(setting.base, pattern.matchings, setting.bandwidth)
        self._load[:, BASE], self._hops[:, BASE] = base
        period = period_of(self._wirings)
        for column, wiring in enumerate(self._wirings, 1):
            rewired = on_wiring(wiring, pattern.matchings, period)
            self._load[:, column], self._hops[:, column] = rewired
        self._hops[np.isinf(self._hops)] = 0  # The load stays infinite, and delta may be zero.
        self.notes = list(setting.base.notes)
        self.forest: StaticForest | None = None
        try:
            _log.info("finding the forest")
            self.forest = forest_on(setting.base, pattern.collective)
        except InfeasibleError as error:
            self.notes.append(f"The forest is left out: {error}.")

    def circuits(self, wiring: int) -> Indices:
        """The GPU that each one's port leads to, in a wiring other than the base."""
        return np.asarray(self._wirings[wiring - 1])

    def name_of(self, wiring: int) -> str:
        return "base" if wiring == BASE else describe_wiring(self.circuits(wiring))

    def congestion(self, step: int, wiring: int) -> tuple[float, int]:
        """Theta, and the hops."""
        place = self.setting.pattern.steps[step].matching, wiring
        return float(1 / self._load[place]), int(self._hops[place])

    def plan_all(self, sizes: Sequence[int], delays: Sequence[float]) -> list[Outcome]:
        steps, cases = len(self.setting.pattern.steps), len(sizes) * len(delays)
        if steps * cases > _MOST_STEPS_PLANNED:
            raise InfeasibleError(
                f"{cases:,} cases of {steps:,} steps are more than the {_MOST_STEPS_PLANNED:,} "
                "steps that a map can hold; narrow the ranges"
            )
        outcomes = []
        for size in sizes:
            _log.info("planning for %s", format_size(size))
            outcomes += [self.plan(size, delay) for delay in delays]
        return outcomes

    def plan(self, size: int, delay: float) -> Outcome:
        pattern, _, bandwidth, alpha, delta, from_base = self.setting
        shard_time = size / pattern.gpus / (float(bandwidth) * 1e9)

        def times(step: int) -> Floats:
            _, row, shards = pattern.steps[step]
            sending: Floats = shards * shard_time * self._load[row]
            return np.asarray(alpha + delta * self._hops[row] + sending)

        _, rows, shards = map(np.array, zip(*pattern.steps, strict=True))
        stay = alpha + delta * self._hops[rows, BASE] + shards * shard_time * self._load[rows, BASE]
        direct = alpha + delta + shards * shard_time
        best = rewire_or_stay(stay.tolist(), direct.tolist(), (rows + 1).tolist(), delay)
        runs = in_runs(times, len(rows), delay, from_base)
        seconds = {"static": fsum(stay)}
        if self.forest:
            seconds["forest"] = self.forest.seconds(size, alpha, delta)
        seconds["always"] = fsum(direct) + len(rows) * delay
        seconds |= {"best": best.seconds, "runs": runs.seconds}
        return Outcome(Times(size, delay, seconds), best, runs)
