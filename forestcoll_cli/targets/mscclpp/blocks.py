"""Spells one GPU's tasks as the thread blocks of an MSCCL++ plan.

Nothing is synchronised between ops, and entry t of a signal, wait or port put is done by thread t
alone. So a `nop` stands between every such op and the data ops that it guards or publishes.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any, NamedTuple, TypeVar

from forestcoll_cli.lower.multicast import Team
from forestcoll_cli.lower.schedule import Medium
from forestcoll_cli.targets.buffers import Slot
from forestcoll_cli.targets.mscclpp.tasks import Far, Move, Role, Task
from forestcoll_cli.targets.runtimes import PlanRuntime

Json = dict[str, Any]
Key = TypeVar("Key")

_WINDOW = 2
"""The transfers that can be under way from a sending block to a receiving one."""
_NOP: Json = {"name": "nop"}


class PlanContext(NamedTuple):
    """What all GPUs of a plan have in common."""

    runtime: PlanRuntime
    pipeline_unit: int | None
    """None for a barrier, and for packets, which carry their own flags and are not pipelined."""
    place: Callable[[Task, int, Slot], Slot]
    """Finds the real slot that a task means on a given GPU."""
    is_barrier: bool


class Channel(NamedTuple):
    crew: int
    sender: int
    """Which of the two ends sends data over it; -1 if both do."""
    peer: int


def _channel(task: Task, peer: int) -> Channel:
    return Channel(task.crew, (-1, task.rank, peer)[task.role], peer)


def _channels(task: Task) -> Iterator[Channel]:
    return (_channel(task, peer) for peer in (*task.senders, *task.receivers))


def _kind(task: Task) -> str:
    return "port" if task.medium is Medium.NETWORK else "memory"


def ops_outside_tasks(peers: int, runtime: PlanRuntime) -> int:
    """The pipeline's header, and a greeting or a farewell."""
    return 1 + _WINDOW * -(-peers // runtime.channels_per_op)


def most_ops(task: Task, runtime: PlanRuntime) -> int:
    """No fewer than the ops that `_Block` writes for a task."""
    semaphores = -(-len(task.needs) // runtime.semaphores_per_op)
    semaphores += -(-len(task.feeds) // runtime.semaphores_per_op)
    ops = semaphores + sum(map(len, (task.prepare, task.load, task.send, task.keep, task.unload)))
    ops += 2 * bool(task.prepare) + bool(task.load) + 3 * bool(task.senders)
    ops += task.role is not Role.SENDER
    return ops + bool(task.receivers) * (2 if task.medium is Medium.NETWORK else 4)


def _numbering() -> defaultdict[Key, int]:
    """Gives each new key the next number."""
    return defaultdict(count().__next__)


class Gpu:
    """One GPU's blocks, and the tables of channels, buffers and semaphores that they index."""

    def __init__(self, tasks: list[Task], teams: list[tuple[Team, str]], plan: PlanContext) -> None:
        self.plan, self.teams = plan, teams
        self.remote_buffers: defaultdict[tuple[int, str, str], int] = _numbering()
        self.semaphores: defaultdict[tuple[Task, Task], int] = _numbering()
        by_block: dict[tuple[int, Role], list[Task]] = defaultdict(list)
        for task in tasks:
            by_block[task.block].append(task)
        # A's k-th channel to B pairs with B's k-th to A, so both list theirs in the same order.
        self.channels: dict[str, dict[Channel, int]] = {"memory": {}, "port": {}}
        for kind, channel in sorted({(_kind(t), c) for t in tasks for c in _channels(t)}):
            self.channels[kind][channel] = len(self.channels[kind])
        self.blocks = [
            {"id": number, **_Block(self, by_block[block]).spell()}
            for number, block in enumerate(sorted(by_block))
        ]

    def tables(self) -> Json:
        channels = [
            {"channel_type": kind, "connected_to": [channel.peer for channel in known]}
            for kind, known in self.channels.items()
            if known
        ]
        switches = [
            {
                "channel_type": "switch",
                "buffer_type": buffer,
                "rank_groups": [{"ranks": team, "size": len(team)}],
            }
            for team, buffer in self.teams
        ]
        return {
            "channels": channels + switches,
            "remote_buffers": [
                {"rank": rank, "type": buffer, "access_channel_types": [kind]}
                for rank, buffer, kind in self.remote_buffers
            ],
            "semaphores": [{"init_value": 0}] * len(self.semaphores),
        }


class _Block:
    def __init__(self, gpu: Gpu, tasks: list[Task]) -> None:
        self._gpu, self._tasks = gpu, tasks
        self._kind, self._role = _kind(tasks[0]), tasks[0].role
        self._channels: defaultdict[int, int] = _numbering()
        self._buffers: defaultdict[int, int] = _numbering()
        self._teams: defaultdict[int, int] = _numbering()
        self._signalled = gpu.plan.pipeline_unit is not None or gpu.plan.is_barrier

    def spell(self) -> Json:
        spell = self._signals if self._gpu.plan.is_barrier else self._rendezvous
        ops = [op for task in self._tasks for op in spell(task)]
        if self._gpu.plan.pipeline_unit:
            loop = {"unit_size": self._gpu.plan.pipeline_unit, "num_chunks": 1}
            pipeline = {"name": "pipeline", "iter_context": loop, "ops": ops}
            ops = [*self._greeting(), pipeline, *self._farewell()]
        known = self._gpu.channels[self._kind]
        ids = {
            self._kind: [known[_channel(self._tasks[0], peer)] for peer in self._channels],
            "switch": list(self._teams),
        }
        buffers = {"access_channel_type": self._kind, "remote_buffer_ids": list(self._buffers)}
        return {
            "channels": [{"channel_type": k, "channel_ids": v} for k, v in ids.items() if v],
            "remote_buffer_refs": [buffers] if self._buffers else [],
            "ops": ops,
        }

    def _rendezvous(self, task: Task) -> Iterator[Json]:
        acquire = self._semaphores("sem_acquire", [(earlier, task) for earlier in task.needs])
        if task.prepare:
            yield from (*acquire, _NOP, *self._moves(task, task.prepare), _NOP)
        # "Ready" publishes no data, unless the switch is about to read what was prepared.
        strength = "" if task.medium is Medium.SWITCH else "rlx"
        if self._role is Role.BOTH:
            yield from self._sync(f"{strength}signal", task.senders)
        if not task.prepare:
            yield from acquire
        if task.receivers:
            yield from (*self._sync(f"{strength}wait", task.receivers), _NOP)
            if task.load:
                yield from (*self._moves(task, task.load), _NOP)
            yield from self._moves(task, task.send)
            if self._kind == "memory":
                yield from (_NOP, *self._sync("signal", task.receivers))
        yield from self._moves(task, task.keep)
        if self._role is Role.SENDER:
            return
        if task.senders:
            yield from (*self._sync("wait", task.senders), _NOP)
        yield from (*self._moves(task, task.unload), _NOP)
        yield from self._semaphores("sem_release", [(task, later) for later in task.feeds])
        if self._role is Role.RECEIVER:
            yield from self._sync("rlxsignal", task.senders)

    def _signals(self, task: Task) -> Iterator[Json]:
        """A round of a barrier needs no mailbox, and so no word that the receiver is ready."""
        acquire = self._semaphores("sem_acquire", [(earlier, task) for earlier in task.needs])
        release = self._semaphores("sem_release", [(task, later) for later in task.feeds])
        yield from (*acquire, _NOP, *self._sync("signal", task.receivers))
        yield from self._sync("wait", task.senders)
        yield from (_NOP, *release) if release else ()

    def _greeting(self) -> Iterator[Json]:
        """A receiving block says that its mailboxes are empty, and again as it empties each."""
        if self._role is Role.RECEIVER:
            yield from self._for_each_window("rlxsignal", [t.senders for t in self._tasks])

    def _farewell(self) -> Iterator[Json]:
        """A port put's source is in use until the receiver replies; `flush` cannot be trusted."""
        if self._role is Role.SENDER:
            yield from self._for_each_window("rlxwait", [t.receivers for t in self._tasks])
        elif self._role is Role.BOTH and self._kind == "port":
            yield from self._sync("signal", sorted({p for t in self._tasks for p in t.senders}))
            yield from self._sync("wait", sorted({p for t in self._tasks for p in t.receivers}))

    def _for_each_window(self, name: str, peers_by_task: list[list[int]]) -> Iterator[Json]:
        turns = Counter(peer for peers in peers_by_task for peer in peers)
        most = self._gpu.plan.runtime.channels_per_op
        for earlier in range(_WINDOW):
            peers = [peer for peer, count in turns.most_common() if count > earlier]
            for start in range(0, len(peers), most):
                yield from self._sync(name, peers[start : start + most])

    def _sync(self, name: str, peers: list[int]) -> list[Json]:
        if not (peers and self._signalled):
            return []
        return [{"name": name, "channel_type": self._kind, "channel_ids": self._channel_ids(peers)}]

    def _semaphores(self, name: str, handovers: list[tuple[Task, Task]]) -> list[Json]:
        ids = [self._gpu.semaphores[pair] for pair in handovers if pair[0].block != pair[1].block]
        most = self._gpu.plan.runtime.semaphores_per_op
        return [
            {"name": name, "semaphore_ids": ids[i : i + most]} for i in range(0, len(ids), most)
        ]

    def _moves(self, task: Task, moves: list[Move]) -> Iterator[Json]:
        for name, sources, destinations in moves:
            op: Json = {
                "name": name,
                "src_buff": [self._operand(task, source) for source in sources],
                "dst_buff": [self._operand(task, destination) for destination in destinations],
            }
            if moves is task.send:
                op["channel_type"] = "switch" if task.medium is Medium.SWITCH else self._kind
                if self._kind == "port":
                    op["channel_ids"] = self._channel_ids(task.receivers)
            yield op

    def _operand(self, task: Task, operand: Slot | Far) -> Json:
        place = self._gpu.plan.place
        if isinstance(operand, Slot):
            buffer, offset = place(task, task.rank, operand)
            return {"type": buffer, "index": offset, "size": 1}
        if isinstance(operand.owner, int):
            buffer, offset = place(task, operand.owner, operand.slot)
            remote = self._gpu.remote_buffers[operand.owner, buffer, self._kind]
            return {"buffer_id": self._buffers[remote], "index": offset, "size": 1}
        buffer, offset = place(task, task.rank, operand.slot)
        team = self._gpu.teams.index((operand.owner, buffer))
        return {"switch_channel_id": self._teams[team], "index": offset, "size": 1}

    def _channel_ids(self, peers: list[int]) -> list[int]:
        return [self._channels[peer] for peer in peers]
