"""The order pass: puts all transfers in one global order that respects their dependencies.

Every thread block later runs a subsequence of it. The earliest unfinished transfer then always
has both ends ready, so nothing can deadlock, whatever the depth of the runtime's buffers.

Before: a Schedule in order of step.
After: the same transfers in rounds. None needs the result of one in its own or a later round.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from forestcoll_cli.ir.schedule import Schedule
from forestcoll_cli.lower.connections import Connections
from forestcoll_cli.lower.rounds import pack_into_rounds
from forestcoll_cli.lower.settings import Settings
from forestcoll_cli.lower.timetable import timetable
from forestcoll_cli.support.columns import Column
from forestcoll_cli.targets.runtimes import Limits


class Ordered(NamedTuple):
    schedule: Schedule
    """Its transfers are in order of round."""
    round: Column
    summed: Column
    """The round in which a partial sum is added, which is later if other blocks do that."""


def order(schedule: Schedule, limits: Limits, settings: Settings) -> Ordered:
    if not limits.has_fifos:
        rounds = pack_into_rounds(schedule, limits.channels_per_op)
        summed = rounds
    else:
        # A block with one peer gains nothing from rounds in lockstep, so each transfer is its own.
        times = timetable(schedule, Connections(schedule, limits, settings), settings)
        is_departure = np.arange(2).repeat(len(schedule.transfers))
        events = np.lexsort([np.tile(times[2], 2), is_departure, times[:2].ravel()])
        summed, rounds = np.argsort(events).reshape(2, -1)
    rows = np.argsort(rounds, kind="stable")
    return Ordered(
        replace(schedule, transfers=schedule.transfers[rows]), rounds[rows], summed[rows]
    )
