"""Selects operations for a runtime in which a GPU writes into its peers' memory.

A transfer is a rendezvous: the receiver says that it is ready, the sender writes into a staging
slot in the receiver's scratch, and the receiver unloads it. So a GPU's input and output are touched
only by that GPU, and it does not matter where in their allocations they lie. A zero-copy plan
leaves the slots out wherever it can.

One block that does both halves of a round stops and waits at each, and its links idle meanwhile.
In a *duplex* plan one block sends and another receives, with two transfers under way between them.
"""

from collections import defaultdict
from dataclasses import replace
from itertools import pairwise, product

import numpy as np

from forestcoll_cli.ir.program import Buffer, Opcode, Role, Via
from forestcoll_cli.ir.schedule import Delivery, Medium
from forestcoll_cli.lower.buffers import Places
from forestcoll_cli.lower.code import Code, Dependencies, Phase, Side, Tasks
from forestcoll_cli.lower.order import Ordered
from forestcoll_cli.lower.select.dataflow import Accesses, Dataflow
from forestcoll_cli.lower.select.selector import Op, Selector
from forestcoll_cli.lower.settings import Settings
from forestcoll_cli.support.columns import (
    Column,
    Mask,
    occurrences,
    offsets,
    run_starts,
    sort_order,
    spread,
)

_MOST_KEPT = 16
"""Of a GPU's own chunks, in one task."""


class OneSidedSelector(Selector):
    def __init__(self, ordered: Ordered, settings: Settings) -> None:
        super().__init__(ordered, settings)
        rows = self.rows
        self._leads = run_starts(self.round, rows.star)
        self._is_switched, self._is_direct = (
            rows.medium == Medium.SWITCH,
            rows.medium <= Medium.NETWORK,
        )
        # With NVLS the hub writes into its spokes' memory, even in a reduction.
        self._is_inward = self._is_direct & (rows.reduces == 1)
        senders = np.where(self._is_inward, rows.spoke, rows.hub)
        ranks = np.concatenate([senders, rows.hub + rows.spoke - senders])
        is_duplex = self._is_direct & bool(settings.duplex)
        sides = np.concatenate([is_duplex * Side.SENDER, is_duplex * Side.RECEIVER])
        rounds = np.tile(self.round, 2)
        self._keys, first, task = np.unique(
            self._key(rounds, sides, ranks), return_index=True, return_inverse=True
        )
        self._tasks = self.tasks(
            first % max(len(rows), 1), ranks[first], rounds[first], sides[first]
        )
        time = np.cumsum(self._leads, dtype=np.int32)
        self._sending, self._receiving = (
            Accesses(own, time, rank, rows.chunk, rows.count)
            for own, rank in zip(
                task.astype(np.int32).reshape(2, -1), ranks.reshape(2, -1), strict=True
            )
        )

    def select(self) -> Code:
        rows, is_remote = self.rows, self.rows.medium != Medium.LOCAL
        messages = self.messages(self._sending[is_remote], self._receiving[is_remote])
        if not self.schedule.collective.moves_data:
            tasks = Tasks.concatenate([self._tasks, self._hosts(rows.hub[:0])[1]])
            return self.code(
                tasks, messages, self._after_earlier_steps(), np.zeros(self.period, int)
            )

        switched = np.flatnonzero(self._is_switched)
        row, member, is_stored_in = rows[switched].teams()
        row = switched[row]
        task = np.searchsorted(self._keys, self._key(self.round[row], Side.BOTH, member))
        team = replace(self._sending[row], task=task, rank=member)
        is_final = rows.delivery[row] == Delivery.FINAL
        in_place = is_final & self.settings.zero_copy & self.settings.in_place
        unloads = (rows.reduces[row] == 1) & (is_final | (member == rows.hub[row])) & ~in_place

        is_copied, is_summed = rows.reduces == 0, self._is_inward & self._leads
        writes = [self._receiving[is_copied], self._receiving[is_summed], team[unloads]]
        ends = offsets(np.array(list(map(len, writes))))
        adds = np.arange(ends[-1]) >= ends[1]
        self._dataflow = Dataflow(self.buffers, Accesses.concatenate(writes), adds, self.period)
        copies, sums, totals = (self._dataflow.homes[a:b] for a, b in pairwise(ends))

        for medium in (Medium.BOX, Medium.NETWORK):
            chosen = rows.medium == medium
            self._copy_to_peers(chosen & is_copied, copies[chosen[is_copied]], medium)
            self._sum_from_peers(chosen & self._is_inward, sums[chosen[is_summed]], medium)
        at = self._receiving[~is_remote]
        copy = Op(at, Phase.UNLOAD, Opcode.COPY, at.time)
        self.move(copy, self._dataflow.read(at), copies[~is_remote[is_copied]])
        stores = is_copied[row]
        echoed = self._store_through_switch(row[stores], team[stores])
        self._sum_in_switch(
            row[~stores],
            team[~stores],
            is_stored_in[~stores],
            in_place[~stores],
            unloads[~stores],
            totals,
        )

        rank, chunk = self.kept(self._dataflow)
        rank, chunk = (each[~np.isin(chunk, echoed)] for each in (rank, chunk))
        hosts, further = self._hosts(rank)
        self.keep(hosts, rank, chunk)
        tasks = Tasks.concatenate([self._tasks, further])
        return self.code(
            tasks, messages, self._dataflow.dependencies, self._dataflow.scratch_chunks
        )

    def _key(self, rounds: Column, side: Column | int, rank: Column) -> Column:
        return (rounds.astype(np.int64) * len(Side) + side) * self.period + rank % self.period

    def _copy_to_peers(self, rows: Mask, homes: Places, medium: Medium) -> None:
        at, packets = self._receiving[rows], self.settings.packets
        landing = homes if self.settings.zero_copy else self._slots_of(at, self._sending[rows], 0)
        self._put(rows, landing, medium)
        if packets:
            # Packets publish no other writes, so wait for the partial sum that this replaces.
            self._dataflow.read(at)
        if not self.settings.zero_copy:
            unload = Op(at, Phase.UNLOAD, Opcode.UPKT if packets else Opcode.COPY, at.time)
            self.move(unload, landing, homes)

    def _sum_from_peers(self, rows: Mask, homes: Places, medium: Medium) -> None:
        at, hubs = self._receiving[rows], self._receiving[rows & self._leads]
        self._put(rows, landing := self._slots_of(at, self._sending[rows], 0), medium)
        code = Opcode.REPKT if self.settings.packets else Opcode.RE
        self.move(Op(hubs, Phase.UNLOAD, code, hubs.time), self._dataflow.read(hubs), homes)
        self.emit(Op(at, Phase.UNLOAD, code, at.time), Role.SOURCE, landing)

    def _slots_of(self, at: Accesses, peers: Accesses, outgoing: int) -> Places:
        distance = (peers.rank - at.rank) % self.schedule.gpu_count
        return self.staging(at.task, 2 * distance + outgoing)

    def _put(self, rows: Mask, landing: Places, medium: Medium) -> None:
        at, peers, packets = self._sending[rows], self._receiving[rows], self.settings.packets
        source = self._dataflow.read(at)
        if medium is Medium.BOX:
            # Each GPU starts with the one after it, so that they do not all turn to one at once.
            turns = sort_order((peers.rank - at.rank) % self.schedule.gpu_count)
            # A put reads all its sources from the first one's buffer.
            code, number = Opcode.PPKT if packets else Opcode.PUT, source.buffer[turns]
            put = Op(at[turns], Phase.SEND, code, number, Via.MEMORY)
            self.move(put, source[turns], landing[turns], peers.rank[turns])
            return
        if not self.settings.zero_copy:
            load = Op(at, Phase.LOAD, Opcode.CPKT if packets else Opcode.COPY)
            self.move(load, source, source := self._slots_of(at, peers, 1))
        # A port's own `ppkt` reads the scratch of the executor's first plan, not this one's.
        put = Op(at, Phase.SEND, Opcode.RPPKT if packets else Opcode.PWS, 0, Via.PORT)
        self.move(put, source, landing, peers.rank)

    def _team_slots(self, row: Column, team: Accesses) -> Places:
        """Every member has the slots of the same hubs, so allocation lays them out alike."""
        return self.staging(team.task, self.rows.hub[row] % self.period)

    def _store_through_switch(self, row: Column, team: Accesses) -> Column:
        """Returns the chunks that this also copies from their hub's input to its output."""
        hubs, landing = self._sending[row], (homes := self.buffers.output(team.chunk))
        is_hub = team.rank == hubs.rank
        if not self.settings.zero_copy:
            landing, spokes = self._team_slots(row, team), team[~is_hub]
            unload = Op(spokes, Phase.UNLOAD, Opcode.COPY, spokes.time)
            self.move(unload, landing[~is_hub], homes[~is_hub])
        store = Op(hubs, Phase.SEND, Opcode.GSTORE, 0, Via.SWITCH)
        source = self._dataflow.read(hubs[is_hub])
        self.emit(store._replace(at=hubs[is_hub]), Role.SOURCE, source)
        self.emit(store, Role.TARGET, landing, team.rank)
        return hubs[is_hub][(source.buffer == Buffer.INPUT) & self.settings.zero_copy].chunk

    def _sum_in_switch(
        self,
        row: Column,
        team: Accesses,
        stored: Mask,
        in_place: Mask,
        unloads: Mask,
        homes: Places,
    ) -> None:
        hubs, shared, staged = (
            self._sending[row],
            self.buffers.output(team.chunk)[row >= 0],
            ~in_place,
        )
        slots = self._team_slots(row[staged], members := team[staged])
        shared.buffer[staged], shared.index[staged] = slots.buffer, slots.index
        prepare = Op(members, Phase.PREPARE, Opcode.COPY, members.time)
        self.move(prepare, self._dataflow.read(members), slots)
        add = Op(hubs, Phase.SEND, Opcode.GLRES, 0, Via.SWITCH)
        self.emit(add, Role.SOURCE, shared, team.rank)
        self.emit(add._replace(at=hubs[stored]), Role.TARGET, shared[stored], team.rank[stored])
        unload = Op(team[unloads], Phase.UNLOAD, Opcode.COPY, team.time[unloads])
        self.move(unload, shared[unloads], homes)

    def _hosts(self, rank: Column) -> tuple[Column, Tasks]:
        """A task for each copy of a GPU's own chunk, sparing those that feed a link.

        Also gives further tasks, if a GPU has too few for that, or none: a kernel needs a block.
        """
        tasks = self._tasks

        def count(chosen: Mask) -> Column:
            return np.bincount(tasks.rank[chosen], minlength=self.period)

        suits = tasks.count == 1
        in_box = suits & (tasks.medium != Medium.NETWORK)
        suits &= in_box | (count(in_box) == 0)[tasks.rank]
        receives = suits & (tasks.side == Side.RECEIVER)
        suits &= receives | (2 * count(receives) < count(suits))[tasks.rank]
        chunks = np.bincount(rank, minlength=self.period)
        wanted = np.maximum(-(-chunks // _MOST_KEPT), count(tasks.count > 0) == 0)
        owner, turn = spread(np.maximum(wanted - count(suits), 0))
        hosts = np.concatenate([np.flatnonzero(suits), len(tasks) + np.arange(len(owner))])
        owners = np.concatenate([tasks.rank[suits], owner])
        counts = np.bincount(owners, minlength=self.period)
        place = offsets(counts)[rank] + occurrences(rank) * counts[rank] // chunks[rank]
        further = Tasks.of_copies(owner, self.round.max(initial=0) + 1 + turn)
        return hosts[sort_order(owners)][place], further

    def _after_earlier_steps(self) -> Dependencies:
        """A barrier's task waits for its GPU's latest earlier step, and so for all before that."""
        steps: list[dict[int, list[int]]] = [defaultdict(list) for _ in range(self.period)]
        places = zip(self._tasks.rank.tolist(), self._tasks.step.tolist(), strict=True)
        for task, (rank, step) in enumerate(places):
            steps[rank][step].append(task)
        pairs = [pair for own in steps for two in pairwise(own.values()) for pair in product(*two)]
        return Dependencies(*np.array(pairs, int).reshape(-1, 2).T)
