"""What each GPU does with its data in each round.

A transfer is a rendezvous: the receiver says that it is ready, the sender writes into a *mailbox*
in the receiver's scratch, and the receiver unloads it. So a GPU's input and output are touched only
by that GPU, and it does not matter where in their allocations they lie. A zero-copy plan leaves the
mailboxes out wherever it can.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from forestcoll_cli.collectives import Flow
from forestcoll_cli.lower.multicast import Team
from forestcoll_cli.lower.schedule import Medium, Schedule, Transfer
from forestcoll_cli.targets.buffers import Buffers, Slot
from forestcoll_cli.targets.emission import Settings
from forestcoll_cli.targets.mscclpp.rounds import Round, signalled_pairs

MAILBOX, OUTBOX = "mailbox", "outbox"
"""Scratch that is given a place later. The slot's offset names the sender, or the receiver."""


class Far(NamedTuple):
    """A slot on another GPU, or on every GPU of a multicast team."""

    owner: int | Team
    slot: Slot


class Move(NamedTuple):
    name: str
    sources: tuple[Slot | Far, ...]
    destinations: tuple[Slot | Far, ...]


@dataclass(eq=False, slots=True)
class Task:
    """One GPU's part in one round. The lists of moves are in the order they run."""

    rank: int
    round: int
    medium: Medium
    senders: list[int] = field(default_factory=list)
    receivers: list[int] = field(default_factory=list)
    prepare: list[Move] = field(default_factory=list)
    """Before this GPU says that it is ready."""
    load: list[Move] = field(default_factory=list)
    """Once the receivers are ready, which shows that the NIC has read the outboxes."""
    send: list[Move] = field(default_factory=list)
    unload: list[Move] = field(default_factory=list)
    boxes: list[Slot] = field(default_factory=list)
    """The mailboxes and outboxes it needs on its own GPU."""
    needs: dict["Task", None] = field(default_factory=dict)
    """Earlier tasks of this GPU whose results it reads."""
    feeds: list["Task"] = field(default_factory=list)
    crew: int = 0


class TaskBuilder:
    def __init__(self, schedule: Schedule, settings: Settings) -> None:
        self.buffers = Buffers(schedule, settings.in_place)
        self._zero_copy = settings.zero_copy
        self._packets = settings.protocol == "packets"
        self._in_place = settings.in_place
        self._latest: list[dict[int, tuple[Slot, Task]]] = [{} for _ in range(schedule.gpu_count)]

    def build(self, number: int, transfers: Round) -> list[Task]:
        """The tasks of the next round."""
        medium, flow = transfers[0].medium, transfers[0].flow
        ranks = {rank for transfer in transfers for rank in (transfer.hub, *transfer.spokes)}
        tasks = {rank: Task(rank, number, medium) for rank in sorted(ranks)}
        for transfer in transfers:
            for sender, receiver in signalled_pairs(transfer):
                tasks[sender].receivers.append(receiver)
                tasks[receiver].senders.append(sender)
            if flow is Flow.BROADCAST:
                self._broadcast(transfer, tasks)
            elif medium is Medium.SWITCH:
                self._reduce_in_switch(transfer, tasks)
            else:
                self._reduce(transfer, tasks)
        for task in tasks.values():
            if medium is Medium.BOX:
                task.send = _merged(task.send)
            for earlier in task.needs:
                earlier.feeds.append(task)
        return list(tasks.values())

    def lone_task(self) -> Task:
        """All that a single GPU has to do."""
        task = Task(0, 0, Medium.BOX)
        for chunk in range(self.buffers.output_chunks):
            self._bring_to_output(task, chunk)
        return task

    def _broadcast(self, transfer: Transfer, tasks: dict[int, Task]) -> None:
        hub, chunk = tasks[transfer.hub], transfer.chunk
        home = self._bring_to_output(hub, chunk)
        landing = home if self._zero_copy else Slot(MAILBOX, transfer.hub)
        if transfer.medium is Medium.SWITCH:
            hub.send.append(Move("gstore", (home,), (Far(_team(transfer), landing),)))
            if landing != home:
                hub.boxes.append(landing)
        else:
            for spoke in transfer.spokes:
                self._put(hub, home, Far(spoke, landing))
        unload = Move("upkt" if self._packets else "copy", (landing,), (home,))
        for spoke in transfer.spokes:
            if self._packets:
                # Packets publish no other writes, so wait for the partial sum that this replaces.
                self._read(tasks[spoke], chunk)
            if landing != home:
                tasks[spoke].unload.append(unload)
                tasks[spoke].boxes.append(landing)
            self._latest[spoke][chunk] = home, tasks[spoke]

    def _reduce(self, transfer: Transfer, tasks: dict[int, Task]) -> None:
        hub, chunk = tasks[transfer.hub], transfer.chunk
        mailboxes = [Slot(MAILBOX, spoke) for spoke in transfer.spokes]
        for spoke, mailbox in zip(transfer.spokes, mailboxes, strict=True):
            self._put(tasks[spoke], self._read(tasks[spoke], chunk), Far(transfer.hub, mailbox))
        hub.boxes += mailboxes
        sources = (self._read(hub, chunk), *mailboxes)
        name = "repkt" if self._packets else "re"
        hub.unload.append(Move(name, sources, (self._accumulator(hub, chunk),)))

    def _reduce_in_switch(self, transfer: Transfer, tasks: dict[int, Task]) -> None:
        team, chunk = _team(transfer), transfer.chunk
        direct = self._zero_copy and self._in_place and transfer.final
        shared = self.buffers.output(chunk) if direct else Slot(MAILBOX, transfer.hub)
        ends = (Far(team, shared),), (Far(transfer.delivers_to, shared),)
        tasks[transfer.hub].send.append(Move("glres", *ends))
        if direct:
            return
        for member in map(tasks.__getitem__, team):
            member.prepare.append(Move("copy", (self._read(member, chunk),), (shared,)))
            member.boxes.append(shared)
        for member in map(tasks.__getitem__, team if transfer.final else (transfer.hub,)):
            member.unload.append(Move("copy", (shared,), (self._accumulator(member, chunk),)))

    def _put(self, task: Task, source: Slot, destination: Far) -> None:
        if task.medium is Medium.BOX:
            name = "ppkt" if self._packets else "put"
        else:
            # A port's own `ppkt` reads the scratch of the executor's first plan, not this one's.
            name = "rppkt" if self._packets else "pws"
            if not self._zero_copy:
                outbox = Slot(OUTBOX, task.receivers[-1])
                task.load.append(Move("cpkt" if self._packets else "copy", (source,), (outbox,)))
                task.boxes.append(outbox)
                source = outbox
        task.send.append(Move(name, (source,), (destination,)))

    def _read(self, task: Task, chunk: int) -> Slot:
        """Where the GPU's latest version of a chunk is. The task will wait for it."""
        if not (latest := self._latest[task.rank].get(chunk)):
            return self.buffers.input(chunk)
        if latest[1] is not task:
            task.needs[latest[1]] = None
        return latest[0]

    def _accumulator(self, task: Task, chunk: int) -> Slot:
        latest = self._latest[task.rank].get(chunk)
        slot = latest[0] if latest else self.buffers.accumulator(task.rank, chunk)
        self._latest[task.rank][chunk] = slot, task
        return slot

    def _bring_to_output(self, task: Task, chunk: int) -> Slot:
        source, home = self._read(task, chunk), self.buffers.output(chunk)
        if source != home:
            task.prepare.append(Move("copy", (source,), (home,)))
            self._latest[task.rank][chunk] = home, task
        return home


def _team(transfer: Transfer) -> Team:
    return tuple(sorted((transfer.hub, *transfer.spokes)))


def _merged(puts: list[Move]) -> list[Move]:
    """One put for each source buffer: a put reads all its sources from the first one's."""
    by_buffer: dict[object, list[Move]] = defaultdict(list)
    for put in puts:
        by_buffer[put.sources[0][0]].append(put)
    return [
        Move(
            group[0].name,
            tuple(put.sources[0] for put in group),
            tuple(put.destinations[0] for put in group),
        )
        for group in by_buffer.values()
    ]
