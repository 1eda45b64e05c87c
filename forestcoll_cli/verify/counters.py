"""Signals, semaphores, ports and barriers: how their uses order the blocks of a plan."""

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from forestcoll_cli.targets.findings import Findings, Kind
from forestcoll_cli.targets.program import Barrier, Counter, Flush, Op, Post, Program, Take
from forestcoll_cli.verify.order import Order
from forestcoll_cli.verify.scheduler import Need, Scheduler
from forestcoll_cli.verify.strand import NOT_YET, Strand, locate


@dataclass(slots=True)
class _Use:
    """One thread's use of a counter, port or barrier."""

    strand: Strand
    thread: int
    since: int
    event: int
    op: Op | None
    lap: int | None

    def surely_precedes(self, strand: Strand, thread: int) -> bool:
        return self.strand is strand and (self.thread == thread or self.since != strand.synced)

    def where(self) -> str:
        return locate(self.strand, self.op, self.lap)


@dataclass(slots=True)
class _Tally:
    credits: int = 0
    posts: deque[int] = field(default_factory=deque)
    last_post: _Use | None = None
    last_take: _Use | None = None


class Counters:
    """Counts carry no identity. The k-th take is matched with the k-th post, which holds in every
    execution only if the posts are ordered and so are the takes; so that is checked too."""

    def __init__(self, program: Program, order: Order, scheduler: Scheduler) -> None:
        self._order = order
        self._scheduler = scheduler
        self._tallies: dict[Counter, _Tally] = defaultdict(_Tally)
        self._queues: dict[Counter, list[tuple[_Use, int]]] = {}
        """For each port, the transfers that no other is known to follow, and when each is over."""
        self._arrivals: dict[Need, list[tuple[Strand, Barrier]]] = defaultdict(list)
        self._last_round: dict[Need, _Use] = {}
        self._turns: list[tuple[_Use, _Use, object]] = []
        self._quarrels = Findings()
        for gpu in program.gpus:
            for number, credits in enumerate(gpu.semaphores):
                if credits:
                    self._tallies[
                        Counter("semaphore", gpu.rank, gpu.rank, number)
                    ].credits = credits

    def sync(self, strand: Strand, _op: object = None) -> None:
        threads, unfinished = strand.threads, strand.unfinished
        if not threads and not unfinished:
            return
        parents = list(threads.values()) or [strand.synced]
        for visit in unfinished:
            if visit.end != NOT_YET:
                parents.append(visit.end)
        strand.synced = self._order.event(parents) if unfinished or parents[1:] else parents[0]
        for visit in unfinished:
            if visit.end == NOT_YET:
                visit.end = strand.synced
        threads.clear()
        unfinished.clear()

    def post(self, strand: Strand, op: Post) -> None:
        for thread, counter in enumerate(op.counters):
            tally = self._tallies[counter]
            if counter.kind == "port":
                event = self._drain(strand, thread, counter)
            else:
                use = self._use(strand, thread, strand.threads.get(thread, strand.synced))
                self._take_turn(tally.last_post, use, counter)
                tally.last_post, event = use, use.event
            tally.posts.append(~event if op.relaxed else event)
            self._scheduler.wake(counter)

    def take(self, strand: Strand, op: Take) -> Iterator[Need]:
        for thread, counter in enumerate(op.counters):
            tally = self._tallies[counter]
            while not tally.posts and not tally.credits:
                yield counter
            before = strand.threads.get(thread, strand.synced)
            if tally.credits:
                tally.credits -= 1
                event = self._order.event((before,))
            else:
                post = tally.posts.popleft()
                event = self._order.event((before, ~post if op.relaxed and post >= 0 else post))
            last = tally.last_take
            if last and not last.surely_precedes(strand, thread):
                self._turns.append((last, self._use(strand, thread, before), counter))
            tally.last_take = self._use(strand, thread, event)
            strand.threads[thread] = event

    def flush(self, strand: Strand, op: Flush) -> None:
        for thread, port in enumerate(op.ports):
            strand.threads[thread] = self._drain(strand, thread, port)

    def begin_transfer(self, strand: Strand, thread: int, port: Counter) -> int:
        """Queues a transfer, and returns the event at which the port may start it."""
        queued = self._queue(strand, thread)
        queue = self._queues.get(port)
        if not queue:
            return queued
        ahead = [end for use, end in queue if use.surely_precedes(strand, thread)]
        queue[:] = [entry for entry in queue if entry[1] not in ahead]
        return self._order.event((queued, *ahead))

    def end_transfer(self, strand: Strand, thread: int, port: Counter, end: int) -> None:
        use = self._use(strand, thread, strand.threads[thread])
        self._queues.setdefault(port, []).append((use, end))

    def barrier(self, strand: Strand, op: Barrier) -> Iterator[Need]:
        self.sync(strand)
        if op.blocks == 1:
            return
        need = ("barrier", strand.rank, op.number)
        arrival = self._use(strand, 0, strand.synced)
        self._take_turn(self._last_round.get(need), arrival, f"barrier {op.number}")
        arrived = self._arrivals[need]
        if arrived and arrived[0][1].blocks != op.blocks:
            message = f"{arrived[0][0].where()} and {strand.where()} differ in num_threadblocks"
            self._quarrels.add(Kind.PAIRING, message)
        arrived.append((strand, op))
        if len(arrived) >= op.blocks:
            event = self._order.event([member.synced for member, _ in arrived])
            for member, _ in self._arrivals.pop(need):
                member.synced = event
            self._last_round[need] = self._use(strand, 0, event)
            self._scheduler.wake(need)
        while self._arrivals.get(need) is arrived:
            yield need

    def report(self, findings: Findings) -> None:
        findings.extend(self._quarrels)
        claims = [(first.event, second.event, False) for first, second, _ in self._turns]
        for (first, second, shared), holds in zip(
            self._turns, self._order.decide(claims), strict=True
        ):
            if not holds:
                message = f"{first.where()} and {second.where()} use {shared} in either order"
                findings.add(Kind.AMBIGUOUS, f"{message}, and counts carry no identity")

    def _drain(self, strand: Strand, thread: int, port: Counter) -> int:
        """Queues a signal or flush behind all on the port, and returns the event of its turn."""
        use = self._use(strand, thread, self._queue(strand, thread))
        parents = [use.event]
        for earlier, end in self._queues.get(port, ()):
            self._take_turn(earlier, use, port)
            parents.append(end)
        event = self._order.event(parents)
        self._queues[port] = [(use, event)]
        return event

    def _queue(self, strand: Strand, thread: int) -> int:
        event = self._order.event((strand.threads.get(thread, strand.synced),))
        strand.threads[thread] = event
        return event

    def _use(self, strand: Strand, thread: int, event: int) -> _Use:
        return _Use(strand, thread, strand.synced, event, strand.op, strand.lap)

    def _take_turn(self, earlier: _Use | None, later: _Use, shared: object) -> None:
        if earlier and not earlier.surely_precedes(later.strand, later.thread):
            self._turns.append((earlier, later, shared))
