"""Writes a run in Chrome's trace format, which Perfetto opens: a process for each rank."""

from collections.abc import Iterable, Iterator
from itertools import groupby

import orjson

from forestcoll_cli.simulate.costs import Task
from forestcoll_cli.simulate.engine.assembler import Assembly
from forestcoll_cli.simulate.engine.bytecode import Code, Outcome, unpack
from forestcoll_cli.simulate.simulator import Simulator
from forestcoll_cli.support.errors import InfeasibleError

_WANTED_INSTRUCTIONS = 1_000_000
_MOST_INSTRUCTIONS = 10_000_000
"""Of one rank; a viewer could not open more."""
Event = dict[str, object]


def trace_text(simulator: Simulator, size: int) -> tuple[Iterator[bytes], int]:
    """The trace of as many of the first ranks as a viewer opens with ease, and their number."""
    assembly, chunk = simulator.assembly(size), size / simulator.shape.chunks
    gpus, (stride, instructions) = simulator.shape.gpus, assembly.stride()
    per_rank = max(instructions * chunk / stride, len(assembly.bytecode.code), 1) / gpus
    if per_rank > _MOST_INSTRUCTIONS:
        raise InfeasibleError(
            "a trace of this size would be too large to open; trace a smaller one"
        )
    ranks = min(max(int(_WANTED_INSTRUCTIONS / per_rank), 1), gpus)
    traced = int((assembly.threads[:, 0] < ranks).sum())
    outcome = simulator.execute(assembly, chunk, traced=traced)
    return _lines(_events(assembly, outcome, traced)), ranks


def _lines(events: Iterable[Event]) -> Iterator[bytes]:
    yield b'{"displayTimeUnit":"ns","traceEvents":['
    for number, event in enumerate(events):
        yield (b",\n" if number else b"\n") + orjson.dumps(event)
    yield b"\n]}\n"


def _events(assembly: Assembly, outcome: Outcome, traced: int) -> Iterator[Event]:
    threads = list(map(assembly.thread, range(traced)))
    for rank, _ in groupby(threads, key=lambda thread: thread.rank):
        name = {"name": f"rank {rank} (predicted)"}
        yield {"ph": "M", "name": "process_name", "pid": rank + 1, "args": name}
    for number, thread in enumerate(threads):
        place = {"pid": thread.rank + 1, "tid": number + 1}
        yield {"ph": "M", "name": "thread_name", **place, "args": {"name": str(thread)}}
    tasks = list(map(_task_name, assembly.tasks))
    for number, position, start, end in sorted(outcome.spans, key=lambda span: span[::2]):
        code, x, _ = unpack(assembly.bytecode.code[position])
        yield {
            "ph": "X",
            "name": tasks[x] if code == Code.WORK else f"wait: {assembly.counter_name(x)}",
            "cat": "work" if code == Code.WORK else "wait",
            "pid": threads[number].rank + 1,
            "tid": number + 1,
            "ts": start / 1000,
            "dur": (end - start) / 1000,
        }


def _task_name(task: Task) -> str:
    peers = () if task.nvls else (("from", task.reads), ("to", task.writes))
    ends = (f" {word} {', '.join(map(str, ranks))}" for word, ranks in peers if ranks)
    return task.name + "".join(ends)
