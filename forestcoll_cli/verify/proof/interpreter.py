"""Executes a FlatProgram once, in one order that its waits allow, and records what it does.

No operation chooses between alternatives, so every order deadlocks or none does; and if no two
accesses race, every order leaves the same data. native/interpreter.hpp is the same, and faster.
"""

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

import numpy as np

from forestcoll_cli.ir.program import Buffer, Role, Via
from forestcoll_cli.support.columns import Column
from forestcoll_cli.verify.proof.event_trace import (
    NEVER,
    THREADS,
    FlatProgram,
    Hazard,
    Need,
    Trace,
    Trait,
)

Waits = Iterator[tuple[Need, int]]
"""Yields whenever the block cannot go on, and looks again when it is woken."""

_NONE = -1
_RECENT = 16


@dataclass(slots=True)
class _Block:
    number: int
    rank: int
    chain: int
    synced: int
    """The last event that all threads have passed."""
    op: int = 0
    iteration: int = _NONE
    threads: dict[int, int] = field(default_factory=dict)
    """The last event of each thread that has gone on alone since."""
    loose: list[int] = field(default_factory=list)
    """The events of single packets and chunks since."""
    unfinished: list["_Transfer"] = field(default_factory=list)
    """What the threads have begun together since; the next sync ends it."""
    hearing: list[tuple[int, int]] = field(default_factory=list)
    heard: list[tuple[int, int]] = field(default_factory=list)
    """The posts, with their turns, that it has taken since; and the last that it took before."""

    def use(self, thread: int, event: int) -> "_Use":
        return _Use(self.number, thread, self.synced, event, self.op, self.iteration)


class _Use(NamedTuple):
    """One thread's use of a counter, port or barrier."""

    block: int
    thread: int
    since: int
    event: int
    op: int
    iteration: int


@dataclass(slots=True, eq=False)
class _Transfer:
    op: int
    iteration: int
    block: int
    thread: int
    since: int
    start: int
    end: int
    port: int
    first_value: int


def interpret_in_python(flat: FlatProgram) -> list[Column]:
    lists: list[Any] = [each.tolist() if isinstance(each, np.ndarray) else each for each in flat]
    trace = _Interpreter(FlatProgram(*lists)).run()
    tables = zip(Trace.__annotations__.values(), trace, strict=True)
    return [np.array(rows, np.int32).reshape(-1, len(fields(kind))) for kind, rows in tables]


class _Memory:
    """Each access conflicts with the cell's last write, and a write with the reads since.

    Order is transitive, so that covers every pair.
    """

    def __init__(self, flat: FlatProgram, blocks: list[_Block]) -> None:
        self.flat, self.blocks = flat, blocks
        self.transfers: list[_Transfer] = []
        self.values: list[list[int]] = []
        self.addends: list[tuple[int, int]] = []
        self.cells = [[~cell, 0, _NONE, 0, _NONE] for cell in range(flat.cells)]
        self.conflicts: list[tuple[int, ...]] = []
        self.exposures: list[tuple[int, int]] = []
        self._readers: dict[int, list[tuple[int, int]]] = defaultdict(list)

    def window(self, block: _Block, row: int) -> Column:
        first = 4 * (self.flat.first_window[self.flat.reference[row]] + max(block.iteration, 0))
        return self.flat.windows[first : first + 4]

    def place(self, block: _Block, row: int) -> tuple[int, int]:
        """The first cell that an operand moves in this pass, and its owner's turn."""
        flat, kind = self.flat, self.flat.buffer[row]
        turn, rank = divmod(flat.rank[row], len(flat.first_block) - 1)
        index = flat.chunk[row] - turn * flat.shifts[kind]
        index += (index < 0) * flat.turns * flat.shifts[kind]
        skip = self.window(block, row)[kind >= Buffer.SCRATCH]
        return flat.bases[4 * rank + kind] + index * flat.strides[kind] + skip, turn

    def transfer_of(self, value: int) -> _Transfer:
        return self.transfers[self.values[value][0]]

    def move(
        self,
        block: _Block,
        events: tuple[int, int],
        sources: list[int],
        targets: list[int],
        offsets: range,
        port: tuple[int, int] = (THREADS, 0),
        received: tuple[tuple[int, int], ...] = (),
    ) -> _Transfer:
        """Stores the sum of the sources, and of what was received, in every target."""
        flat, number, first = self.flat, len(self.transfers), len(self.values)
        made = block.op, block.iteration, block.number, port[1], block.synced, *events, port[0]
        self.transfers.append(_Transfer(*made, first - offsets[0]))
        places = {row: self.place(block, row) for row in sources + targets}
        step = self.window(block, min(places))[3]
        for row in places:
            is_indirect = port[0] != THREADS or flat.rank[row] != block.rank
            if is_indirect and flat.buffer[row] < Buffer.SCRATCH:
                self.exposures.append((number, row))
        for value, offset in enumerate(offsets, first):
            self.values.append([number, len(self.addends), value, 0])
            self.addends += received
            for row in sources:
                self._read(value, places[row][0] + offset * step, places[row][1], row)
            if len(received) + len(sources) == 1:
                only, turn = self.addends[-1]
                origin, its_turn = (only, 0) if only < 0 else self.values[only][2:]
                self.values[value][2:] = origin, (turn + its_turn) % flat.turns
        for row in targets:
            # A copy onto itself, like a multicast's echo, changes nothing that a reader could see.
            if (
                flat.traits[flat.code[block.op]] & Trait.COPIES
                and places[row] == places[sources[0]]
            ):
                continue
            for value, offset in enumerate(offsets, first):
                self._write(value, places[row][0] + offset * step, places[row][1], row)
        return self.transfers[number]

    def last_accesses(self, cell: int) -> Iterator[tuple[int, int, int]]:
        """Those that a write must follow, with their turns and hazards. It forgets the reads."""
        value, turn = self.cells[cell][:2]
        readers = self._readers.pop(cell, [])
        yield from ((*reader, Hazard.LATER_WRITES) for reader in reversed(readers))
        # Once a write has been seen outside its block, what follows its readers follows it.
        if value >= 0 and all(self._is_own(r, t - turn, value) for r, t in readers):
            yield value, turn, Hazard.EARLIER_WRITES | Hazard.LATER_WRITES

    def _read(self, value: int, cell: int, turn: int, row: int) -> None:
        turns, is_packet = self.flat.turns, self.flat.buffer[row] == Buffer.PACKETS
        self.addends.append(earlier := (self.cells[cell][0], (self.cells[cell][1] + turn) % turns))
        # Threads wait for a packet's flag. A port does not, but is safe once its block has.
        if not is_packet or self.transfer_of(value).port != THREADS:
            if is_packet:
                earlier = next((r for r in self._readers[cell] if self._is_own(*r, value)), earlier)
            if earlier[0] >= 0:
                self._require_order(*earlier, value, cell, Hazard.EARLIER_WRITES)
        self._readers[cell].append((value, -turn % turns))

    def _write(self, value: int, cell: int, turn: int, row: int) -> None:
        state, turns = self.cells[cell], self.flat.turns
        if self.flat.buffer[row] == Buffer.PACKETS and state[0] >= 0:
            self.conflicts.append(
                (state[0], (state[1] + turn) % turns, value, cell, Hazard.SECOND_PACKET)
            )
            return
        for earlier, its_turn, hazard in self.last_accesses(cell):
            self._require_order(earlier, (its_turn + turn) % turns, value, cell, hazard)
        if state[0] < 0:
            state[2:4] = value, -turn % turns
        state[:2] = value, -turn % turns

    def _is_own(self, value: int, turn: int, other: int) -> bool:
        """Whether the threads of the block that makes `other` make the value."""
        transfer = self.transfer_of(value)
        return (
            not turn
            and transfer.port == THREADS
            and transfer.block == self.transfer_of(other).block
        )

    def _require_order(self, earlier: int, turn: int, later: int, cell: int, hazard: int) -> None:
        """Records the conflict, unless it is plainly ordered or has just been recorded."""
        a, b, flat = self.transfer_of(earlier), self.transfer_of(later), self.flat
        if turn or a.block != b.block:
            heard = self.blocks[b.block].heard
            if (a.end, turn) in heard or (
                hazard == Hazard.LATER_WRITES and (~a.end, turn) in heard
            ):
                return
            for known in self.conflicts[: -_RECENT - 1 : -1]:
                if self.transfer_of(known[2]) is not b:
                    break
                if self.transfer_of(known[0]) is a and (known[1], known[4]) == (turn, hazard):
                    return
        elif a.port != THREADS:
            if a.port == b.port and a is not b and (a.since != b.since or a.thread == b.thread):
                return
        elif a.since != b.since:
            return
        elif b.port == THREADS and earlier - a.first_value == later - b.first_value:
            # One thread handles an element in both, unless their elements differ in width.
            differences = flat.traits[flat.code[a.op]] ^ flat.traits[flat.code[b.op]]
            if not differences & (Trait.PACKETS | Trait.SWITCH_SUM):
                return
        self.conflicts.append((earlier, turn, later, cell, hazard))


class _Interpreter:
    def __init__(self, flat: FlatProgram) -> None:
        self.flat, self.period = flat, len(flat.first_block) - 1
        self.events = [[rank, rank, 0, 2 * rank + 1] for rank in range(self.period)]
        self.handovers: list[tuple[int, ...]] = []
        self.blocks: list[_Block] = []
        self.memory = _Memory(flat, self.blocks)
        for rank in range(self.period):
            for number in range(flat.first_block[rank], flat.first_block[rank + 1]):
                chain = 2 * (self.period + number)
                self.blocks.append(_Block(number, rank, chain, self.event(chain + 1, rank, rank)))
        self.ready = deque((block, self.run_block(block)) for block in self.blocks)
        self.waiting: dict[tuple[Need, int], list[tuple[_Block, Waits]]] = defaultdict(list)
        self.posts: dict[int, deque[tuple[int, int]]] = defaultdict(deque)
        """Each is an event and, in a FIFO, a value."""
        self.slots: dict[int, int] = defaultdict(int)
        self.last_use: dict[tuple[int, int], _Use] = {}
        """Of a counter's posting end (0) or taking end (1), or of a rank's barrier."""
        self.queues: dict[int, list[tuple[_Use, list[_Transfer]]]] = defaultdict(list)
        self.drained: dict[int, int] = {}
        """For each port: what it has been given since its last signal or flush, and that event."""
        self.arrivals: dict[tuple[int, int], list[_Use]] = defaultdict(list)
        self.finished: dict[int, int] = {}
        """The event at which each XML step was over."""

    def run(self) -> tuple[object, ...]:
        while self.ready:
            task = self.ready.popleft()
            if need := next(task[1], None):
                self.waiting[need].append(task)
        stalls = [
            (b.number, b.op, b.iteration, *n) for n, tasks in self.waiting.items() for b, _ in tasks
        ]
        ends, memory = list(range(self.period)), self.memory
        for block in self.blocks:
            ends[block.rank] = self.event(2 * block.rank, ends[block.rank], block.synced)
        self.events += [[end, end, 0, 2 * rank] for rank, end in enumerate(ends)]
        carried = [
            (
                value,
                (turn - memory.cells[cell][3]) % self.flat.turns,
                memory.cells[cell][2],
                cell,
                hazard,
            )
            for cell in range(self.flat.first_scratch, self.flat.cells)
            if memory.cells[cell][0] >= 0
            for value, turn, hazard in memory.last_accesses(cell)
        ]
        transfers = [[getattr(each, name) for name in each.__slots__] for each in memory.transfers]
        data = memory.values, memory.addends, memory.cells, memory.conflicts, carried
        return self.events, transfers, *data, memory.exposures, self.handovers, sorted(stalls)

    def run_block(self, block: _Block) -> Waits:
        flat = self.flat
        op, end = flat.first_op[block.number : block.number + 2]
        while op < end:
            block.op, op = op, op + 1
            if flat.fifo_slots:
                yield from self.run_step(block)
            elif flat.traits[flat.code[block.op]] & Trait.LOOPS:
                first = flat.first_operand[block.op]
                body, extent = range(op, op + flat.chunk[first + 2]), flat.reference[first]
                for block.iteration in range(
                    flat.first_window[extent + 1] - flat.first_window[extent]
                ):
                    for block.op in body:
                        yield from self.run_op(block)
                op, block.iteration = body.stop, _NONE
            else:
                yield from self.run_op(block)
        self.sync(block)

    def run_op(self, block: _Block) -> Waits:
        flat, rows = self.flat, self.rows(block)
        trait, via = flat.traits[flat.code[block.op]], flat.via[block.op]
        sources, targets = rows[Role.SOURCE], rows[Role.TARGET]
        channels = rows[Role.CHANNEL] + rows[Role.SEMAPHORE]
        relaxed = bool(trait & Trait.RELAXED) and via == Via.MEMORY
        if trait & Trait.SYNCS:
            self.sync(block)
            if rows[Role.IMMEDIATE]:
                yield from self.barrier(block, *(flat.chunk[row] for row in rows[Role.IMMEDIATE]))
        elif trait & Trait.TAKES:
            for thread, row in enumerate(channels):
                yield from self.take(block, thread, row, relaxed)
        elif via == Via.PORT:
            if sources and not trait & Trait.PAIRWISE:
                # The block waits for all the packets, and then every port sends them.
                yield from self.move_by_threads(block, sources, [])
                self.sync(block)
                sources *= len(targets)
            for t, row in enumerate(channels):
                self.use_port(block, t, flat.reference[row], sources[t : t + 1], targets[t : t + 1])
        elif trait & Trait.POSTS:
            for thread, row in enumerate(channels):
                counter, event = flat.reference[row], block.threads.get(thread, block.synced)
                self.hand_over(self.last_use.get((counter, 0)), block.use(thread, event), counter)
                self.last_use[counter, 0] = block.use(thread, event)
                self.post(counter, ~event if relaxed else event)
        elif trait & Trait.PAIRWISE:
            for source, target in zip(sources, targets, strict=True):
                yield from self.move_by_threads(block, [source], [target])
        elif sources:
            yield from self.move_by_threads(block, sources, targets)

    def run_step(self, block: _Block) -> Waits:
        """Free slots decide whether an XML step can run, but order no data, since how far ahead a
        sender gets depends on the size. Chunks overtake within a step, so each has an event."""
        flat, rows = self.flat, self.rows(block)
        for row in rows[Role.AWAIT]:
            other = flat.first_block[block.rank] + flat.chunk[row]
            while (over := self.finished.get(flat.first_op[other] + flat.chunks[row])) is None:
                yield Need.STEP, other
            block.synced = self.event(block.chain + 1, block.synced, over)
        receives, sends = ([flat.reference[r] for r in rows[n]] for n in (Role.RECEIVE, Role.SEND))
        turn = flat.rank[rows[Role.RECEIVE][0]] // self.period if receives else 0
        count = flat.chunks[flat.first_operand[block.op]]
        for first in range(0, count, flat.chunks_per_slot):
            while receives and not self.slots[receives[0]]:
                yield Need.POST, receives[0]
            while sends and self.slots[sends[0]] == flat.fifo_slots:
                yield Need.ROOM, sends[0]
            for n in range(first, min(count, first + flat.chunks_per_slot)):
                sent, value = (
                    self.posts[receives[0]].popleft() if receives else (block.synced, _NONE)
                )
                block.loose.append(event := self.event(block.chain, block.synced, sent, turn))
                operands = rows[Role.SOURCE], rows[Role.TARGET], range(n, n + 1)
                self.memory.move(
                    block, (event, event), *operands, received=((value, turn),) * len(receives)
                )
                for send in sends:
                    self.post(send, event, len(self.memory.values) - 1)
            for receive in receives:
                self.slots[receive] -= 1
                self.wake(Need.ROOM, receive)
            for send in sends:
                self.slots[send] += 1
        self.sync(block)
        self.finished[block.op] = block.synced
        self.wake(Need.STEP, block.number)

    def sync(self, block: _Block) -> None:
        parents = block.loose + [event for _, event in sorted(block.threads.items())]
        joined, *others = parents or [block.synced]
        for event in others or [joined] * bool(block.unfinished):
            joined = self.event(block.chain, joined, event)
        self.events[joined][3] |= 1
        for transfer in block.unfinished:
            transfer.end = joined
        block.heard, block.hearing = block.hearing or block.heard, []
        block.synced, block.threads, block.loose, block.unfinished = joined, {}, [], []

    def take(self, block: _Block, thread: int, row: int, relaxed: bool) -> Waits:
        flat, before = self.flat, block.threads.get(thread, block.synced)
        counter = flat.reference[row]
        while not flat.credits[counter] and not self.posts[counter]:
            yield Need.POST, counter
        posted = before if flat.credits[counter] else self.posts[counter].popleft()[0]
        flat.credits[counter] -= flat.credits[counter] > 0
        self.hand_over(self.last_use.get((counter, 1)), block.use(thread, before), counter)
        posted, turn = min(posted, ~posted) if relaxed else posted, flat.rank[row] // self.period
        block.hearing.append((posted, turn))
        block.threads[thread] = self.event(block.chain, before, posted, turn)
        self.last_use[counter, 1] = block.use(thread, block.threads[thread])

    def use_port(
        self, block: _Block, thread: int, port: int, source: list[int], target: list[int]
    ) -> None:
        """Queues a put, a signal, a flush or all three. The last two follow all that is queued."""
        trait = self.flat.traits[self.flat.code[block.op]]
        chain, before = (
            2 * (self.period + len(self.blocks) + port),
            block.threads.get(thread, block.synced),
        )
        block.threads[thread] = queued = self.event(block.chain, before, before)
        now, count = (
            block.use(thread, queued),
            self.memory.window(block, *source)[2] if target else 0,
        )
        self.queues[port].append((now, transfers := []))
        for n in range(count if trait & Trait.PACKETS else min(count, 1)):
            events, cells = (queued, NEVER), range(count)
            if trait & Trait.PACKETS:
                events, cells = (event := self.event(chain, queued, queued), event), range(n, n + 1)
            transfers.append(self.memory.move(block, events, source, target, cells, (port, thread)))
            self.wake_readers(block, target, n)
        if not trait & (Trait.POSTS | Trait.FLUSHES):
            return
        drained = self.event(chain, queued, self.drained.get(port, queued))
        for earlier, transfers in self.queues[port]:
            self.hand_over(earlier, now, port)
            for transfer in transfers:
                if transfer.end == NEVER:
                    transfer.end = drained
                else:
                    drained = self.event(chain, drained, transfer.end)
        self.events[drained][3] |= 1
        self.drained[port], self.queues[port] = drained, [(now, [])]
        if trait & Trait.POSTS:
            self.post(port, drained)
        if trait & Trait.FLUSHES:
            block.threads[thread] = self.event(block.chain, queued, drained)

    def barrier(self, block: _Block, number: int, members: int) -> Waits:
        if members == 1:
            return
        key, now = (~number, block.rank), block.use(0, block.synced)
        self.hand_over(self.last_use.get(key), now, ~number)
        (arrived := self.arrivals[key]).append(now)
        if self.flat.chunk[self.flat.first_operand[arrived[0].op] + 1] != members:
            self.handovers.append((NEVER, *arrived[0][4:], *now[3:], ~number))
        if len(arrived) >= members:
            joined = block.synced
            for member in self.arrivals.pop(key):
                joined = self.event(block.chain, joined, member.event)
            for member in arrived:
                other = self.blocks[member.block]
                other.synced = self.event(other.chain + 1, member.event, joined)
            self.last_use[key] = block.use(0, joined)
            self.wake(Need.BARRIER, block.rank)
        while self.arrivals.get(key) is arrived:
            yield Need.BARRIER, block.rank

    def move_by_threads(self, block: _Block, sources: list[int], targets: list[int]) -> Waits:
        flat, memory, count = self.flat, self.memory, self.memory.window(block, sources[0])[2]
        if not flat.traits[flat.code[block.op]] & Trait.PACKETS:
            if count:
                events = block.synced, NEVER
                block.unfinished.append(memory.move(block, events, sources, targets, range(count)))
            return
        # A packet orders only the data in it, so each cell gets an event of its own.
        for n in range(count):
            event, cells = block.synced, self.packets(block, sources, n)
            while missing := [cell for cell in cells if memory.cells[cell][0] < 0]:
                yield Need.PACKET, missing[0]
            for value, turn, *_ in (memory.cells[cell] for cell in cells):
                event = self.event(block.chain, event, ~memory.transfer_of(value).end, turn)
            block.loose.append(event := event if cells else self.event(block.chain, event, event))
            memory.move(block, (event, event), sources, targets, range(n, n + 1))
            self.wake_readers(block, targets, n)

    def packets(self, block: _Block, rows: list[int], offset: int) -> list[int]:
        rows = [row for row in rows if self.flat.buffer[row] == Buffer.PACKETS]
        return [self.memory.place(block, row)[0] + offset for row in rows]

    def wake_readers(self, block: _Block, targets: list[int], offset: int) -> None:
        for cell in self.packets(block, targets, offset):
            self.wake(Need.PACKET, cell)

    def rows(self, block: _Block) -> dict[int, list[int]]:
        """The operation's operands, by role."""
        rows = defaultdict(list)
        for row in range(*self.flat.first_operand[block.op : block.op + 2]):
            rows[self.flat.role[row]].append(row)
        return rows

    def event(self, chain: int, near: int, far: int, turn: int = 0) -> int:
        self.events.append([near, far, turn, chain])
        return len(self.events) - 1

    def post(self, counter: int, event: int, value: int = 0) -> None:
        self.posts[counter].append((event, value))
        self.wake(Need.POST, counter)

    def wake(self, need: Need, subject: int) -> None:
        # Woken blocks go first, while what they need is still in the cache.
        self.ready.extendleft(reversed(self.waiting.pop((need, subject), ())))

    def hand_over(self, a: _Use | None, b: _Use, counter: int) -> None:
        if a and (a.block != b.block or (a.thread != b.thread and a.since == b.since)):
            self.handovers.append((*a[3:], *b[3:], counter))
