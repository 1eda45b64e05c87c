"""Runs a Tape.

Strands meet only through counters, whose posts carry their time, so each runs ahead on a clock of
its own until it must wait. Only flows over links, which slow each other, go through the agenda.
"""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from heapq import heappop, heappush
from math import ceil, inf

from forestcoll_cli.simulate.engine.bytecode import Cause, Code, Loop, Outcome, Tape, unpack
from forestcoll_cli.simulate.engine.reference.sharing import Sharing

Clock = tuple[float, ...]
"""A time, split by Cause along the chain of waits that led to it."""
_ZERO: Clock = (0.0,) * len(Cause)
_FINISH, _START = range(2)


@dataclass
class _Strand:
    position: int
    size: float
    """The bytes of a chunk, or in a loop of this pass."""
    clock: Clock = _ZERO
    loop_start: int = 0
    left: float = 0.0


def _later(clock: Clock, cause: int, time: float) -> Clock:
    return tuple(part + time * (each == cause) for each, part in enumerate(clock))


def run_tape(tape: Tape, chunk: float, loops: Sequence[Loop], traced: int) -> Outcome:
    """`chunk` is in bytes. The first `traced` strands leave spans."""
    return _Engine(tape, chunk, loops, traced).run()


class _Engine:
    def __init__(self, tape: Tape, chunk: float, loops: Sequence[Loop], traced: int) -> None:
        self._tape, self._chunk, self._loops, self._traced = tape, chunk, loops, traced
        stops = [place for place, word in enumerate(tape.code) if word == Code.STOP]
        self._strands = [_Strand(stop + 1, chunk) for stop in [-1, *stops][:-1]]
        self._posted = [deque([_ZERO] * initial) for initial in tape.counters]
        self._last_post = [_ZERO] * len(tape.counters)
        self._waiting: dict[int, deque[int]] = defaultdict(deque)
        self._ready = deque(range(len(self._strands)))
        self._agenda: list[tuple[float, int, int]] = []
        self._sharing = Sharing(tape)
        self._due: dict[int, float] = {}
        self._moved = [0.0] * len(tape.jobs)
        self._spans: list[tuple[int, int, float, float]] = []

    def run(self) -> Outcome:
        self._run_ready()
        while self._agenda:
            now, changed = self._agenda[0][0], dict[int, None]()
            while self._agenda and self._agenda[0][0] == now:
                _, event, subject = heappop(self._agenda)
                if event == _START:
                    changed[self._start_flow(now, subject)] = None
                elif self._due[subject] == now:
                    self._due[subject], changed[subject] = inf, None
                    for number in self._sharing.finish(now, subject):
                        self._finish_flow(now, number)
                    self._run_ready()
            for pool in changed:
                self._due[pool] = due = self._sharing.reshare(pool)
                if due < inf:
                    heappush(self._agenda, (due, _FINISH, pool))
        last = max((strand.clock for strand in self._strands), key=sum, default=_ZERO)
        stuck = [
            (number, strand.position)
            for number, strand in enumerate(self._strands)
            if self._tape.code[strand.position] != Code.STOP
        ]
        return Outcome(list(last), self._moved, stuck, self._spans)

    def _run_ready(self) -> None:
        while self._ready:
            number = self._ready.popleft()
            while self._step(number):
                self._strands[number].position += 1

    def _step(self, number: int) -> bool:
        """Do one instruction, and say whether the strand can go on."""
        strand = self._strands[number]
        code, x, y = unpack(self._tape.code[strand.position])
        match code:
            case Code.WORK:
                return self._work(number, x)
            case Code.POST:
                self._post(x, _later(strand.clock, Cause.LATENCY, self._tape.delays[y]))
            case Code.TAKE if self._posted[x]:
                self._wait_until(number, self._posted[x].popleft())
            case Code.TAKE | Code.MEET:
                self._waiting[x].append(number)
                if code == Code.MEET and len(self._waiting[x]) == y:
                    members = self._waiting.pop(x)
                    last = max((self._strands[member].clock for member in members), key=sum)
                    for member in members:
                        self._wake(member, last)
                return False
            case Code.LOOP:
                strand.loop_start, strand.left = strand.position, self._loops[x].total
                strand.size = min(strand.left, self._loops[x].unit)
            case Code.REPEAT:
                strand.left -= strand.size
                if strand.left > 0:
                    strand.position, strand.size = strand.loop_start, min(strand.left, strand.size)
                else:
                    strand.size = self._chunk
        return code != Code.STOP

    def _work(self, number: int, job: int) -> bool:
        strand, (path, scale, delay) = self._strands[number], self._tape.jobs[job]
        self._moved[job] += (size := strand.size * scale)
        strand.clock = _later(strand.clock, Cause.LATENCY, delay)
        links, _, most, _ = self._tape.paths[path]
        if links:
            heappush(self._agenda, (sum(strand.clock), _START, number))
            return False
        self._wait_until(number, _later(strand.clock, Cause.BLOCKS, ceil(size / most)))
        return True

    def _flow_of(self, number: int) -> tuple[int, float]:
        strand = self._strands[number]
        path, scale, _ = self._tape.jobs[unpack(self._tape.code[strand.position])[1]]
        return path, strand.size * scale

    def _start_flow(self, now: float, number: int) -> int:
        path, size = self._flow_of(number)
        self._sharing.start(now, path, size, number)
        return self._tape.pools[path]

    def _finish_flow(self, now: float, number: int) -> None:
        (path, size), clock = self._flow_of(number), self._strands[number].clock
        _, _, most, cause = self._tape.paths[path]
        elapsed = now - sum(clock)
        held_back = elapsed > size / most + 1
        self._wake(number, _later(clock, cause if held_back else Cause.BLOCKS, elapsed))

    def _post(self, counter: int, arrival: Clock) -> None:
        self._last_post[counter] = arrival = max(arrival, self._last_post[counter], key=sum)
        if self._waiting[counter]:
            self._wake(self._waiting[counter].popleft(), arrival)
        else:
            self._posted[counter].append(arrival)

    def _wake(self, number: int, clock: Clock) -> None:
        self._wait_until(number, clock)
        self._strands[number].position += 1
        self._ready.append(number)

    def _wait_until(self, number: int, clock: Clock) -> None:
        strand = self._strands[number]
        if sum(clock) > sum(strand.clock):
            if number < self._traced:
                self._spans.append((number, strand.position, sum(strand.clock), sum(clock)))
            strand.clock = clock
