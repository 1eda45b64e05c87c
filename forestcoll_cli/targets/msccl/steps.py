"""Turns one GPU's `step` elements into Steps, as the runtimes' loaders do."""

from bisect import bisect_left
from dataclasses import dataclass, field
from typing import NamedTuple

from forestcoll_cli.targets.findings import FaultError, Findings, Kind
from forestcoll_cli.targets.msccl.document import Element, Integers
from forestcoll_cli.targets.program import (
    BUFFER_LETTERS,
    Buffer,
    Connection,
    Place,
    Step,
    place_name,
)
from forestcoll_cli.targets.runtimes import XmlRuntime

_FORCED_BREAK = 16
"""A run of merged reductions ends at the block's 16th `re`, and at no other count."""


class _Effect(NamedTuple):
    reads: bool
    writes: bool
    receives: bool
    sends: bool


_EFFECTS = {
    "s": _Effect(True, False, False, True),
    "r": _Effect(False, True, True, False),
    "rcs": _Effect(False, True, True, True),
    "rrs": _Effect(True, False, True, True),
    "rrc": _Effect(True, True, True, False),
    "rrcs": _Effect(True, True, True, True),
    "cpy": _Effect(True, True, False, False),
    "re": _Effect(True, True, False, False),
}


@dataclass(frozen=True)
class GpuContext:
    rank: int
    declared: tuple[int, int, int]
    """Each buffer's length according to the `gpu` element."""
    actual: tuple[int, int, int]
    limits: XmlRuntime
    integers: Integers
    findings: Findings


@dataclass(slots=True)
class BlockReader:
    """Until `resolve_waits`, a Step's `awaits` holds the file's (depid, deps)."""

    gpu: GpuContext
    number: int
    receive: Connection | None
    send: Connection | None
    steps: list[Step] = field(default_factory=list)
    published: list[int] = field(default_factory=list)
    """The values that the block's step counter takes in public, rising."""
    publishers: list[int] = field(default_factory=list)
    """The position of the Step that publishes each."""
    largest_label: int = 0
    _counter: int = -1
    _waits: tuple[tuple[int, int], ...] = ()
    _reductions: int = 0
    _run_is_open: bool = False

    def read(self, element: Element) -> None:
        attributes = element.attributes
        try:
            self._read(attributes)
        except KeyError as missing:
            self._report(attributes, Kind.INVALID, f"attribute {missing} is missing")
        except FaultError as fault:
            self._report(attributes, fault.kind, str(fault))

    def _report(self, attributes: dict[str, str], kind: Kind, message: str) -> None:
        step, name = attributes.get("s", "?")[:20], attributes.get("type", "?")[:20]
        where = place_name(self.gpu.rank, self.number, step, name)
        self.gpu.findings.add(kind, f"{where}: {message}")

    def _read(self, attributes: dict[str, str]) -> None:
        integers = self.gpu.integers
        label, name = attributes["s"], attributes["type"]
        chunks, publishes = integers[attributes["cnt"]], integers[attributes["hasdep"]]
        source = self._place(attributes["srcbuf"], attributes["srcoff"])
        target = self._place(attributes["dstbuf"], attributes["dstoff"])
        wait = (integers[attributes["depid"]], integers[attributes["deps"]])
        self._check_label(integers[label])
        if wait[0] >= 0:
            self._waits += (wait,)
        if name == "nop":
            return
        step = self._step(label, name, source, target, chunks)
        if name == "re" and wait[0] < 0 and self._continues_run(source, target):
            self._merge(source, chunks)
        else:
            self._append(step, has_own_wait=wait[0] >= 0)
        self._reductions += name == "re"
        self._run_is_open = name == "re" and not publishes and self._reductions != _FORCED_BREAK
        if publishes:
            self._publish(publishes)

    def _check_label(self, label: int) -> None:
        if label < 0:
            raise FaultError(Kind.INVALID, "'s' is negative")
        if label > self.largest_label:
            self.largest_label = label

    def _place(self, letter: str, offset: str) -> Place:
        buffer = BUFFER_LETTERS.get(letter)
        if buffer is None:
            raise FaultError(Kind.INVALID, f"a buffer is 'i', 'o' or 's', not '{letter[:20]}'")
        return self.gpu.rank, buffer, self.gpu.integers[offset]

    def _step(self, label: str, name: str, source: Place, target: Place, chunks: int) -> Step:
        if name not in _EFFECTS:
            reason = "'ra' only ends the block" if name == "ra" else "no runtime has this type"
            raise FaultError(Kind.INVALID, reason)
        reads, writes, receives, sends = _EFFECTS[name]
        if not 0 < chunks <= self.gpu.limits.chunks_per_step:
            most = self.gpu.limits.chunks_per_step
            raise FaultError(Kind.LIMIT, f"cnt is {chunks}, but must be from 1 to {most}")
        if (receives and not self.receive) or (sends and not self.send):
            side = "recv" if receives and not self.receive else "send"
            raise FaultError(Kind.INVALID, f"the block has no '{side}' peer")
        if reads:
            self._check_bounds(source, chunks, name)
        if writes:
            self._check_bounds(target, chunks, name)
        return Step(
            label,
            name,
            (target, source) if name == "re" else (source,) if reads else (),
            target if writes else None,
            chunks,
            self.receive if receives else None,
            self.send if sends else None,
            self._waits,
        )

    def _check_bounds(self, place: Place, chunks: int, name: str) -> None:
        _, buffer, first = place
        gpu = self.gpu
        if first < 0 or first + chunks > gpu.actual[buffer]:
            raise _outside(buffer, first, chunks, f"has {gpu.actual[buffer]}")
        if first >= gpu.declared[buffer] and name != "rrc":
            raise _outside(buffer, first, chunks, f"is declared with {gpu.declared[buffer]}")
        if first > gpu.limits.largest_offset:
            raise FaultError(Kind.LIMIT, f"offset {first} is above {gpu.limits.largest_offset}")

    def _continues_run(self, source: Place, target: Place) -> bool:
        if not self._run_is_open:
            return False
        run = self.steps[-1]
        return run.target == target and run.sources[-1][1] is source[1]

    def _merge(self, source: Place, chunks: int) -> None:
        """The waits of any `nop` inside the run stay pending, for the step after it."""
        run = self.steps[-1]
        self._counter += 1
        if chunks != run.chunks:
            message = f"it merges with step {run.step}, and its cnt then applies to both"
            raise FaultError(Kind.TRAP, message)
        run.sources += (source,)

    def _append(self, step: Step, has_own_wait: bool) -> None:
        self._waits = ()
        self._counter += len(step.awaits) or 1
        self.steps.append(step)
        if step.awaits and not has_own_wait:
            raise FaultError(Kind.INVALID, "a step after a nop needs a dependency of its own")

    def _publish(self, flag: int) -> None:
        if flag != 1:
            raise FaultError(Kind.INVALID, f"hasdep is 0 or 1, not {flag}")
        self.published.append(self._counter)
        self.publishers.append(len(self.steps) - 1)


def resolve_waits(block: BlockReader, blocks: dict[int, BlockReader]) -> tuple[Step, ...]:
    """The block's Steps, each waiting on the Steps that would really release it."""
    for step in block.steps:
        if step.awaits:
            try:
                step.awaits = tuple([_releaser(*wait, blocks, block.gpu) for wait in step.awaits])
            except FaultError as fault:
                where = place_name(block.gpu.rank, block.number, step.step, step.name)
                block.gpu.findings.add(fault.kind, f"{where}: {fault}")
    return tuple(block.steps)


def _releaser(
    number: int, counter: int, blocks: dict[int, BlockReader], gpu: GpuContext
) -> tuple[int, int]:
    if number >= gpu.limits.awaitable_blocks:
        last = gpu.limits.awaitable_blocks - 1
        raise FaultError(Kind.LIMIT, f"depid is {number}; only blocks 0 to {last} can be awaited")
    if number not in blocks or counter < 0:
        raise FaultError(Kind.INVALID, f"there is no block {number} step {counter} to wait for")
    block = blocks[number]
    first = bisect_left(block.published, counter)
    if first == len(block.published):
        raise FaultError(
            Kind.DEADLOCK,
            f"it waits for ever on block {number} step {counter}: no step from there on has "
            "hasdep (a nop never publishes, and is not counted without a dependency)",
        )
    return number, block.publishers[first]


def _outside(buffer: Buffer, first: int, chunks: int, length: str) -> FaultError:
    message = f"it uses chunks {first} to {first + chunks - 1}, but {buffer.name.lower()} {length}"
    return FaultError(Kind.INVALID, message)
