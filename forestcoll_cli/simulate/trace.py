"""Writes a run in Chrome's trace format, which Perfetto opens: a process for each rank."""

from collections.abc import Hashable, Iterable, Iterator
from itertools import groupby

import orjson

from forestcoll_cli.errors import InfeasibleError
from forestcoll_cli.simulate.costs import Errand
from forestcoll_cli.simulate.simulator import Recording, Simulator
from forestcoll_cli.simulate.tape import Code, Outcome, unpack
from forestcoll_cli.targets.program import Counter

_WANTED_INSTRUCTIONS = 1_000_000
_MOST_INSTRUCTIONS = 10_000_000
"""Of one rank; a viewer could not open more."""
Event = dict[str, object]


def trace_text(simulator: Simulator, size: int) -> tuple[Iterator[bytes], int]:
    """The trace of as many of the first ranks as a viewer opens with ease, and their number."""
    recording, chunk = simulator.recording(size), size / simulator.shape.chunks
    gpus, strands = simulator.shape.gpus, recording.recorder.strands
    per_rank = len(recording.tape.code) / gpus * max(chunk / simulator.stride(recording), 1)
    if per_rank > _MOST_INSTRUCTIONS:
        raise InfeasibleError(
            "a trace of this size would be too large to open; trace a smaller one"
        )
    ranks = min(max(int(_WANTED_INSTRUCTIONS / per_rank), 1), gpus)
    traced = sum(strand.rank < ranks for strand in strands)
    outcome = simulator.execute(recording, chunk, traced=traced)
    return _lines(_events(recording, outcome, traced)), ranks


def _lines(events: Iterable[Event]) -> Iterator[bytes]:
    yield b'{"displayTimeUnit":"ns","traceEvents":['
    for number, event in enumerate(events):
        yield (b",\n" if number else b"\n") + orjson.dumps(event)
    yield b"\n]}\n"


def _events(recording: Recording, outcome: Outcome, traced: int) -> Iterator[Event]:
    recorder, strands = recording.recorder, recording.recorder.strands
    for rank, _ in groupby(strands[:traced], key=lambda strand: strand.rank):
        name = {"name": f"rank {rank} (predicted)"}
        yield {"ph": "M", "name": "process_name", "pid": rank + 1, "args": name}
    for number, strand in enumerate(strands[:traced]):
        place = {"pid": strand.rank + 1, "tid": number + 1}
        yield {"ph": "M", "name": "thread_name", **place, "args": {"name": str(strand)}}
    jobs, waits = list(map(_job_name, recorder.errands)), list(recorder.counters)
    for number, position, start, end in sorted(outcome.spans, key=lambda span: span[::2]):
        code, x, _ = unpack(recording.tape.code[position])
        yield {
            "ph": "X",
            "name": jobs[x] if code == Code.WORK else f"wait: {_counter_name(waits[x])}",
            "cat": "work" if code == Code.WORK else "wait",
            "pid": strands[number].rank + 1,
            "tid": number + 1,
            "ts": start / 1000,
            "dur": (end - start) / 1000,
        }


def _job_name(errand: Errand) -> str:
    peers = () if errand.nvls else (("from", errand.reads), ("to", errand.writes))
    ends = (f" {word} {', '.join(map(str, ranks))}" for word, ranks in peers if ranks)
    return errand.name + "".join(ends)


def _counter_name(counter: Hashable) -> str:
    match counter:
        case Counter(kind="semaphore"):
            return "semaphore"
        case Counter():
            return f"signal from {counter.sender}"
        case ("block", number, _):
            return f"block {number}"
        case ("proxy", *_):
            return "something to send"
        case ("room", _):
            return "a free FIFO slot"
        case (str() as kind, *_):
            return kind
    raise AssertionError(counter)
