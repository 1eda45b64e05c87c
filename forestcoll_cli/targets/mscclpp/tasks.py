"""What each GPU does with its data in each round.

A transfer is a rendezvous: the receiver says that it is ready, the sender writes into a *mailbox*
in the receiver's scratch, and the receiver unloads it. So a GPU's input and output are touched only
by that GPU, and it does not matter where in their allocations they lie. A zero-copy plan leaves the
mailboxes out wherever it can.

One block that does both halves of a round stops and waits at each, and its links idle meanwhile.
In a *duplex* plan one block sends and another receives, with two transfers under way between them.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import chain
from typing import NamedTuple, cast

from forestcoll_cli.collectives import Collective, Flow
from forestcoll_cli.lower.multicast import Team
from forestcoll_cli.lower.schedule import Medium, Schedule, Transfer
from forestcoll_cli.targets.buffers import Buffers, Slot
from forestcoll_cli.targets.emission import Settings
from forestcoll_cli.targets.mscclpp.rounds import Round, signalled_pairs

MAILBOX, OUTBOX = "mailbox", "outbox"
"""Scratch that is given a place later. The slot's offset names the sender, or the receiver."""
_MOST_KEPT = 16


class Far(NamedTuple):
    """A slot on another GPU, or on every GPU of a multicast team."""

    owner: int | Team
    slot: Slot


class Move(NamedTuple):
    name: str
    sources: tuple[Slot | Far, ...]
    destinations: tuple[Slot | Far, ...]


class Role(IntEnum):
    BOTH = 0
    SENDER = 1
    RECEIVER = 2


@dataclass(eq=False, slots=True)
class Task:
    """One GPU's part in one round. The lists of moves are in the order they run."""

    rank: int
    round: int
    medium: Medium
    role: Role = Role.BOTH
    senders: list[int] = field(default_factory=list)
    receivers: list[int] = field(default_factory=list)
    prepare: list[Move] = field(default_factory=list)
    """Before this GPU says that it is ready."""
    load: list[Move] = field(default_factory=list)
    """Once the receivers are ready, which shows that the NIC has read the outboxes."""
    send: list[Move] = field(default_factory=list)
    keep: list[Move] = field(default_factory=list)
    """Copies from input to output, for which nothing waits."""
    unload: list[Move] = field(default_factory=list)
    boxes: list[Slot] = field(default_factory=list)
    """The mailboxes and outboxes it needs on its own GPU."""
    needs: dict["Task", None] = field(default_factory=dict)
    """Earlier tasks of this GPU whose results it reads."""
    feeds: list["Task"] = field(default_factory=list)
    crew: int = 0

    @property
    def block(self) -> tuple[int, Role]:
        return self.crew, self.role


Tasks = dict[int, Task]


class TaskBuilder:
    def __init__(self, schedule: Schedule, settings: Settings) -> None:
        self.buffers = Buffers(schedule, settings.in_place)
        self._zero_copy, self._duplex = settings.zero_copy, settings.duplex
        self._packets = settings.protocol == "packets"
        self._in_place, self._gpus = settings.in_place, schedule.gpu_count
        self._latest: list[dict[int, tuple[Slot, Task]]] = [{} for _ in range(schedule.gpu_count)]
        self._echoed: set[int] = set()
        self._is_barrier = schedule.collective is Collective.BARRIER
        self._signalled: dict[int, dict[int, list[Task]]] = defaultdict(dict)

    def build(self, number: int, transfers: Round) -> list[Task]:
        """The tasks of the next round."""
        medium, flow = transfers[0].medium, transfers[0].flow
        pairs = [pair for transfer in transfers for pair in signalled_pairs(transfer)]

        def tasks_of(ranks: Iterable[int], role: Role) -> Tasks:
            return {rank: Task(rank, number, medium, role) for rank in sorted(set(ranks))}

        if self._duplex and medium is not Medium.SWITCH:
            sending = tasks_of((sender for sender, _ in pairs), Role.SENDER)
            receiving = tasks_of((receiver for _, receiver in pairs), Role.RECEIVER)
            tasks = [*sending.values(), *receiving.values()]
        else:
            sending = receiving = tasks_of(chain.from_iterable(pairs), Role.BOTH)
            tasks = list(sending.values())
        for sender, receiver in pairs:
            sending[sender].receivers.append(receiver)
            receiving[receiver].senders.append(sender)
        if self._is_barrier:
            self._pass_on_signals(transfers[0].step, tasks)
        for transfer in () if self._is_barrier else transfers:
            if flow is Flow.BROADCAST:
                self._broadcast(transfer, sending[transfer.hub], receiving)
            elif medium is Medium.SWITCH:
                self._reduce_in_switch(transfer, sending)
            else:
                self._reduce(transfer, sending, receiving[transfer.hub])
        for task in tasks:
            if medium is Medium.BOX:
                task.send = _merged(task.send, task.rank, self._gpus)
            for earlier in task.needs:
                earlier.feeds.append(task)
        return tasks

    def keep_own_chunks(self, rank: int, tasks: list[Task]) -> list[Task]:
        """Spread a GPU's own copies over its tasks, sparing those that feed a link.

        Returns further tasks, if it has too few for that, or none: a kernel needs a block.
        """
        hosts = [task for task in tasks if task.medium is not Medium.NETWORK] or tasks
        receiving = [task for task in hosts if task.role is Role.RECEIVER]
        hosts = receiving if 2 * len(receiving) >= len(hosts) else hosts
        chunks = [chunk for chunk in self.buffers.kept(rank) if chunk not in self._echoed]
        wanted = max(-(-len(chunks) // _MOST_KEPT), 1)
        further = [Task(rank, -1, Medium.BOX) for _ in range(wanted - len(hosts))]
        hosts = hosts + further
        for place, chunk in enumerate(chunks):
            copy = Move("copy", (self.buffers.input(chunk),), (self.buffers.output(chunk),))
            hosts[place * len(hosts) // len(chunks)].keep.append(copy)
        return further

    def _pass_on_signals(self, step: int, tasks: list[Task]) -> None:
        """Each waits for its GPU's latest earlier step, and so for all before that."""
        for task in tasks:
            steps = self._signalled[task.rank]
            steps.setdefault(step, []).append(task)
            task.needs = dict.fromkeys(steps.get(max(filter(step.__gt__, steps), default=-1), ()))

    def _broadcast(self, transfer: Transfer, hub: Task, receiving: Tasks) -> None:
        chunk, source = transfer.chunk, self._read(hub, transfer.chunk)
        mailbox = Slot(MAILBOX, transfer.hub)
        for spoke in map(receiving.__getitem__, transfer.spokes):
            home = self.buffers.home(spoke.rank, chunk)
            landing = home if self._zero_copy else mailbox
            if transfer.medium is not Medium.SWITCH:
                self._put(hub, source, Far(spoke.rank, landing))
            if self._packets:
                # Packets publish no other writes, so wait for the partial sum that this replaces.
                self._read(spoke, chunk)
            if landing != home:
                spoke.unload.append(Move("upkt" if self._packets else "copy", (landing,), (home,)))
                spoke.boxes.append(landing)
            self._latest[spoke.rank][chunk] = home, spoke
        if transfer.medium is Medium.SWITCH:
            hub.send.append(Move("gstore", (source,), (Far(_team(transfer), landing),)))
            if landing == mailbox:
                hub.boxes.append(mailbox)
            elif source != landing:
                self._echoed.add(chunk)

    def _reduce(self, transfer: Transfer, sending: Tasks, hub: Task) -> None:
        chunk = transfer.chunk
        mailboxes = [Slot(MAILBOX, spoke) for spoke in transfer.spokes]
        for spoke, mailbox in zip(transfer.spokes, mailboxes, strict=True):
            self._put(sending[spoke], self._read(sending[spoke], chunk), Far(hub.rank, mailbox))
        hub.boxes += mailboxes
        sources = (self._read(hub, chunk), *mailboxes)
        name = "repkt" if self._packets else "re"
        hub.unload.append(Move(name, sources, (self._accumulator(hub, chunk),)))

    def _reduce_in_switch(self, transfer: Transfer, tasks: Tasks) -> None:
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
                outbox = Slot(OUTBOX, task.receivers[0])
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
        slot = latest[0] if latest else self.buffers.home(task.rank, chunk)
        self._latest[task.rank][chunk] = slot, task
        return slot


def _team(transfer: Transfer) -> Team:
    return tuple(sorted((transfer.hub, *transfer.spokes)))


def _merged(puts: list[Move], rank: int, gpus: int) -> list[Move]:
    """One put for each source buffer: a put reads all its sources from the first one's.

    Each GPU starts with the one after it, so that they do not all turn to the same one at once.
    """
    by_buffer: dict[object, list[Move]] = defaultdict(list)
    for put in sorted(puts, key=lambda put: (cast(int, put.destinations[0][0]) - rank) % gpus):
        by_buffer[put.sources[0][0]].append(put)
    return [
        Move(
            group[0].name,
            tuple(put.sources[0] for put in group),
            tuple(put.destinations[0] for put in group),
        )
        for group in by_buffer.values()
    ]
