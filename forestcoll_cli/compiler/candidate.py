"""A schedule on trial for a runtime, with what it was made from."""

from dataclasses import dataclass
from functools import cached_property

from forestcoll_cli.collectives import Flow
from forestcoll_cli.compiler.forests import Solved
from forestcoll_cli.lower.schedule import Medium, Schedule

NEAR_ENOUGH = 0.97
"""The share of the bound at which the search for a schedule stops."""


@dataclass(frozen=True)
class Candidate:
    solved: Solved
    plain: Schedule
    plain_algbw: float
    schedule: Schedule
    """`plain` after the multicast pass."""
    algbw: float

    @cached_property
    def nvls_flows(self) -> set[Flow]:
        return {t.flow for t in self.schedule.transfers if t.medium is Medium.SWITCH}
