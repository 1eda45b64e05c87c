"""The multicast pass: a star that covers an NVSwitch's GPUs becomes one NVLS operation."""

from collections import Counter, defaultdict
from dataclasses import replace
from typing import NamedTuple

from forestcoll_cli.collectives import Collective, Flow
from forestcoll_cli.lower.schedule import Medium, Schedule, Transfer, traffic_of
from forestcoll_cli.topology.routing import Routing

Team = tuple[int, ...]
"""The GPUs on one multicast switch."""
_ROUNDING = 1 + 1e-9


class Abilities(NamedTuple):
    """What the target lets a switch do."""

    flows: frozenset[Flow]
    largest_team: int
    pairs: bool = False
    """Whether to use groups of two GPUs, which is unconfirmed on hardware."""


def find_teams(routing: Routing, abilities: Abilities) -> dict[int, Team]:
    """The team of each GPU that has a usable one."""
    on_switch: dict[tuple[int, str | None], list[int]] = defaultdict(list)
    for rank, gpu in enumerate(routing.topology.gpus):
        for switch in routing.multicast_switches(rank)[:1]:
            on_switch[switch, gpu.box].append(rank)
    sizes = range(2 if abilities.pairs else 3, abilities.largest_team + 1)
    return {rank: tuple(team) for team in on_switch.values() if len(team) in sizes for rank in team}


def use_multicast(
    schedule: Schedule, routing: Routing, abilities: Abilities, force: bool
) -> Schedule:
    """Give each switch as much work as costs no throughput, or with `force`, all it can take."""
    teams = find_teams(routing, abilities)
    flows = abilities.flows.intersection(schedule.collective.flows)
    if not teams or not flows:
        return schedule
    rewriter = _Rewriter(schedule, teams, abilities.pairs)
    choices = list(dict.fromkeys([flows, flows & {Flow.BROADCAST}, flows & {Flow.REDUCE}]))
    chosen = dict.fromkeys(teams.values(), flows)
    if not force:
        chosen = _free_choices(rewriter, routing, [*filter(None, choices), frozenset()])
    transfers = (rewriter.rewrite(transfer, chosen) for transfer in schedule.transfers)
    return replace(schedule, transfers=tuple(filter(None, transfers)))


class _Rewriter:
    def __init__(self, schedule: Schedule, teams: dict[int, Team], pairs: bool) -> None:
        self.schedule, self.teams, self._pairs = schedule, teams, pairs
        stars = {t.chunk for t in schedule.transfers if t.flow is Flow.REDUCE and self._spans(t)}
        spread = {
            t.chunk for t in schedule.transfers if t.flow is Flow.BROADCAST and self._spans(t)
        }
        # Where both of a chunk's trees are one star, the switch's sum is the whole allreduce.
        self._in_one_step = schedule.collective is Collective.ALLREDUCE and stars == spread

    def rewrite(self, transfer: Transfer, chosen: dict[Team, frozenset[Flow]]) -> Transfer | None:
        team = self.teams.get(transfer.hub, ())
        if not self._covers(transfer, team):
            return transfer
        final = self._in_one_step and self._spans(transfer) and Flow.REDUCE in chosen[team]
        if final and transfer.flow is Flow.BROADCAST:
            return None
        if transfer.flow not in chosen[team]:
            return transfer
        if transfer.flow is Flow.BROADCAST:
            return transfer._replace(medium=Medium.SWITCH)
        # A switch cannot store a sum in one GPU alone. Two is the least.
        place = team.index(transfer.hub) & ~1
        narrow = self._pairs and not final and len(team) % 2 == 0
        delivers_to = team[place : place + 2] if narrow else team
        return transfer._replace(medium=Medium.SWITCH, delivers_to=delivers_to, final=final)

    def _covers(self, transfer: Transfer, team: Team) -> bool:
        return len(transfer.spokes) == len(team) - 1 and all(
            self.teams.get(spoke) == team for spoke in transfer.spokes
        )

    def _spans(self, transfer: Transfer) -> bool:
        return len(transfer.spokes) == self.schedule.gpu_count - 1


def _free_choices(
    rewriter: _Rewriter, routing: Routing, choices: list[frozenset[Flow]]
) -> dict[Team, frozenset[Flow]]:
    """For each team, the first choice that keeps its links from becoming the bottleneck."""
    kinds, bandwidths = rewriter.schedule.kinds, routing.topology.bandwidths
    owner = {
        switch: team
        for rank, team in rewriter.teams.items()
        for switch in routing.multicast_switches(rank)
    }
    times: dict[Team, list[float]] = defaultdict(lambda: [0.0] * len(choices))
    for number, choice in enumerate(choices):
        chosen = dict.fromkeys(rewriter.teams.values(), choice)
        rewritten: Counter[Transfer] = Counter()
        for transfer, count in kinds.items():
            if kind := rewriter.rewrite(transfer, chosen):
                rewritten[kind] += count
        for link, load in routing.loads(traffic_of(rewritten, rewriter.schedule.chunks)).items():
            slowest = times[owner.get(max(link), ())]
            slowest[number] = max(slowest[number], load / bandwidths[link])
    allowed = _ROUNDING * max(map(min, times.values()))
    return {
        team: next(each for each, time in zip(choices, times[team], strict=True) if time <= allowed)
        for team in rewriter.teams.values()
    }
