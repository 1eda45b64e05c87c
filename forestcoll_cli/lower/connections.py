"""How many thread blocks a runtime with FIFOs needs, from the counts of transfers alone.

Each connection has one sending and one receiving block. A pair of GPUs gets as many as keep up
with its transfers, and have room for them.
"""

from collections import Counter

import numpy as np

from forestcoll_cli.ir.schedule import Medium, Schedule
from forestcoll_cli.lower.buffers import Buffers
from forestcoll_cli.lower.settings import Limit, Settings, require_within
from forestcoll_cli.support.columns import Column, distinct_rows, group_numbers, spread
from forestcoll_cli.targets.runtimes import Limits

_EFFORTS = (1.3, 1.15, 1, 0.85, 0.7, 0.5, 0.25, 0)
"""With none, each pair of GPUs has as few connections as its steps allow."""
_SPARE_STEPS = 4
"""Sums are dealt a chunk at a time, and so a little unevenly."""
_ROUNDING = 0.02


class Connections:
    """As many as fit. Raises DoesNotFitError if the fewest do not."""

    def __init__(self, schedule: Schedule, limits: Limits, settings: Settings) -> None:
        self._limits, rows, period = limits, schedule.transfers, schedule.period
        numbers = schedule.pair_numbers(rows.sender, rows.receiver)
        self.pair = group_numbers(numbers)
        """Of each transfer. Pairs that the symmetry makes alike are one."""
        first = distinct_rows(numbers)
        self.sender, self.receiver = rows.sender[first], rows.receiver[first]
        self.is_added_apart = rows.reduces.astype(bool) & (not limits.sums_on_receipt)
        """Without `rrc`, blocks of their own do the sums, so that receiving never waits for one."""
        self._ends = self.sender % period, self.receiver % period
        is_local = rows.medium == Medium.LOCAL
        sends = np.bincount(self.pair[~is_local], minlength=len(first))
        sums = np.bincount(rows.receiver[self.is_added_apart] % period, minlength=period)
        keepers = Buffers(schedule, settings.in_place).kept()[0], rows.hub[is_local] % period
        copies = np.bincount(np.concatenate(keepers), minlength=period)

        run = schedule.longest_run
        pace = settings.effort * settings.algbw * run / schedule.chunks / settings.timing.block_rate
        # An allreduce has only half of its time for the sums.
        haste = len(schedule.collective.flows)
        for effort in _EFFORTS:
            # A run's root waits for each of its chunks in a step of its own.
            self.widths = self._blocks_for(sends, effort * pace, min(run - 1, _SPARE_STEPS**2))
            """The connections of each pair."""
            self.adders = self._blocks_for(sums, effort * pace * haste, _SPARE_STEPS)
            self.copiers = self._blocks_for(copies, effort * pace, 0)
            blocks = self._at_both_ends(self.widths) + self.adders + self.copiers
            steps = self._at_both_ends(sends) + sums + copies
            most, elements = int(blocks.max()), 1 + schedule.gpu_count + int((blocks + steps).max())
            if most <= min(limits.blocks, settings.max_blocks):
                self.channels = self._number_channels()
                """Of each connection, pair by pair."""
                channels = 1 + int(self.channels.max(initial=0))
                if channels <= limits.channels_per_pair and elements <= limits.elements_per_rank:
                    return
        require_within(most, limits.blocks, Limit.BLOCKS)
        require_within(most, settings.max_blocks, Limit.RESIDENT_BLOCKS)
        require_within(channels, limits.channels_per_pair, Limit.CHANNELS)
        require_within(elements, limits.elements_per_rank, Limit.ELEMENTS)

    def _blocks_for(self, steps: Column, blocks_per_step: float, spare: int) -> Column:
        keeping_up = np.minimum(np.ceil(steps * blocks_per_step - _ROUNDING).astype(int), steps)
        with_room: Column = -(-steps // (self._limits.ops_per_block - spare))
        return np.where(keeping_up > with_room, keeping_up, with_room)

    def _at_both_ends(self, amounts: Column) -> Column:
        totals = np.zeros(len(self.adders), int)
        for end in self._ends:
            np.add.at(totals, end, amounts)
        return totals

    def _number_channels(self) -> Column:
        pair, channel = spread(self.widths)
        most = self._limits.peers_per_channel
        if max(np.bincount(end, minlength=1).max() for end in self._ends) <= most:
            return channel
        used, numbers = Counter[tuple[int, int]](), list[int]()
        senders, receivers = (end[pair].tolist() for end in self._ends)
        for sender, receiver, later in zip(senders, receivers, channel.tolist(), strict=True):
            number = numbers[-1] + 1 if later else 0
            while most in (used[sender, number], used[~receiver, number]):
                number += 1
            used.update([(sender, number), (~receiver, number)])
            numbers.append(number)
        return np.array(numbers)
