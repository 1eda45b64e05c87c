"""The multicast pass: a star that covers an NVSwitch's GPUs becomes one NVLS operation.

Before: a Schedule of point-to-point transfers.
After: one with the same result, whose busiest link is no busier unless that was forced.
"""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from forestcoll_cli.ir.collectives import Collective, Flow
from forestcoll_cli.ir.schedule import Delivery, Medium, Schedule
from forestcoll_cli.support.columns import Column, Mask
from forestcoll_cli.topology.routing import Routing

_ROUNDING = 1 + 1e-9


class Abilities(NamedTuple):
    """What the target lets a switch do."""

    flows: frozenset[Flow]
    largest_team: int
    pairs: bool = False
    """Whether to use groups of two GPUs, which is unconfirmed on hardware."""


def find_teams(routing: Routing, abilities: Abilities) -> Column:
    """For each GPU, the first of those on its multicast switch; -1 if it has no usable one."""
    on_switch: dict[tuple[int, str | None], list[int]] = defaultdict(list)
    for rank, gpu in enumerate(routing.topology.gpus):
        for switch in routing.multicast_switches(rank)[:1]:
            on_switch[switch, gpu.box].append(rank)
    teams = np.full(routing.topology.gpu_count, -1)
    for team in on_switch.values():
        if (2 if abilities.pairs else 3) <= len(team) <= abilities.largest_team:
            teams[team] = team[0]
    return teams


def use_multicast(
    schedule: Schedule, routing: Routing, abilities: Abilities, force: bool
) -> Schedule:
    """Give each switch as much work as costs no throughput, or with `force`, all it can take."""
    teams = find_teams(routing, abilities)
    flows = abilities.flows.intersection(schedule.collective.flows)
    if teams.max() < 0 or not flows:
        return schedule
    places = np.where(teams < 0, -1, np.arange(len(teams)) - teams)
    if (places != np.roll(places, schedule.period)).any():
        schedule = schedule.expanded()
    rewriter = _Rewriter(schedule, teams, abilities.pairs)
    subsets = dict.fromkeys([flows, flows & {Flow.BROADCAST}, flows & {Flow.REDUCE}])
    choices = np.array(
        [[flow in each for flow in Flow] for each in (*filter(None, subsets), frozenset[Flow]())]
    )
    chosen = np.zeros(schedule.period, int) if force else _free_choices(rewriter, routing, choices)
    return rewriter.rewrite(choices[chosen])


class _Rewriter:
    def __init__(self, schedule: Schedule, teams: Column, pairs: bool) -> None:
        self.schedule, self.teams = schedule, teams
        rows, star = schedule.transfers, schedule.transfers.star
        team, spokes = teams[rows.hub], np.bincount(star)[star]
        size = np.bincount(teams + 1)[team + 1]
        is_mixed = np.bincount(star, teams[rows.spoke] != team)[star] > 0
        self._covers = (team >= 0) & (spokes == size - 1) & ~is_mixed
        self._covers &= rows.count == schedule.longest_run
        self._team, self._pairs = team % schedule.period, pairs & (size % 2 == 0)
        # Where both of a chunk's trees are one star, the switch's sum is the whole allreduce.
        spans = spokes == schedule.gpu_count - 1
        summed, spread = (set(rows.chunk[spans & (rows.reduces == r)].tolist()) for r in (1, 0))
        self._in_one_step = spans & (
            schedule.collective is Collective.ALLREDUCE and summed == spread
        )

    def rewrite(self, allowed: Mask) -> Schedule:
        """`allowed` says of each team whether it may store, and whether it may sum."""
        rows = self.schedule.transfers
        switched = self._covers & allowed[self._team, rows.reduces]
        final = self._covers & self._in_one_step & allowed[self._team, 1]
        delivery = np.where(final, Delivery.FINAL, self._pairs * Delivery.PAIR)
        rows = replace(
            rows,
            medium=np.where(switched, np.uint8(Medium.SWITCH), rows.medium),
            delivery=(delivery * switched * rows.reduces).astype(np.uint8),
        )
        return replace(self.schedule, transfers=rows[~final | (rows.reduces == 1)])


def _free_choices(rewriter: _Rewriter, routing: Routing, choices: Mask) -> Column:
    """For each team, the first choice that keeps its links from becoming the bottleneck."""
    period, bandwidths = rewriter.schedule.period, routing.bandwidths
    owner = {
        switch: team % period
        for rank, team in enumerate(rewriter.teams.tolist())
        for switch in (routing.multicast_switches(rank) if team >= 0 else ())
    }
    times = [[0.0] * len(choices) for _ in range(period + 1)]
    for number, choice in enumerate(choices):
        traffic = rewriter.rewrite(np.tile(choice, (period, 1))).traffic
        for link, load in routing.loads(traffic).items():
            slowest = times[owner.get(max(link), period)]
            slowest[number] = max(slowest[number], load / bandwidths[link])
    is_free = np.array(times) <= _ROUNDING * max(map(min, times))
    chosen: Column = is_free.argmax(axis=1)[:period]
    return chosen
