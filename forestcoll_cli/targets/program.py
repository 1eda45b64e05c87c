"""A runtime file as its runtime would run it: per GPU, blocks of operations.

A Program counts in chunks, so it holds for every message size. A Launch supplies the size.
Nothing changes an operation once it has been read. They are not frozen only because a file holds
millions, and frozen ones take three times as long to make.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple


class Buffer(IntEnum):
    INPUT = 0
    OUTPUT = 1
    SCRATCH = 2
    PACKETS = 3
    """Scratch seen as packets: data with a flag that readers poll, at twice the offset."""


BUFFER_LETTERS = {"i": Buffer.INPUT, "o": Buffer.OUTPUT, "s": Buffer.SCRATCH}

Place = tuple[int, Buffer, int]
"""Where an operand starts: rank, buffer and chunk. A plain tuple, since there are millions."""


class Counter(NamedTuple):
    """One direction of a `memory` or `port` channel, or a GPU's `semaphore`."""

    kind: str
    sender: int
    receiver: int
    number: int

    def __str__(self) -> str:
        if self.kind == "semaphore":
            return f"semaphore {self.number} of rank {self.sender}"
        return f"{self.kind} channel {self.number} from rank {self.sender} to rank {self.receiver}"


class Connection(NamedTuple):
    """An untagged FIFO between two blocks."""

    sender: int
    receiver: int
    channel: int

    def __str__(self) -> str:
        return f"channel {self.channel} from rank {self.sender} to rank {self.receiver}"


class Via(IntEnum):
    """What carries a Move."""

    THREADS = 0
    PORT = 1
    """A NIC or copy engine, some time after one thread has queued the transfer."""
    MULTICAST = 2
    """The targets are a switch group."""
    SWITCH_SUM = 3
    """The sources are a switch group too."""


@dataclass(slots=True)
class Move:
    """Stores the sum of the sources in every target.

    Like every operation, it keeps the `step` and `name` by which the file knows it.
    """

    step: str
    name: str
    sources: tuple[Place, ...]
    targets: tuple[Place, ...]
    chunks: int
    share: tuple[int, int]
    """(i, n) to move only the i-th of n slices of each operand."""
    via: Via
    packets: bool
    port: Counter | None = None
    thread: int = 0
    """The thread that queues a transfer on `port`."""


@dataclass(slots=True)
class Post:
    """Thread t adds one to counter t; on a port, after the transfers queued there."""

    step: str
    name: str
    counters: tuple[Counter, ...]
    relaxed: bool
    """A relaxed post or take orders execution, but publishes no writes."""


@dataclass(slots=True)
class Take:
    """Thread t waits until it can take one from counter t."""

    step: str
    name: str
    counters: tuple[Counter, ...]
    relaxed: bool


@dataclass(slots=True)
class Flush:
    """Thread t waits for the transfers queued on port t."""

    step: str
    name: str
    ports: tuple[Counter, ...]


@dataclass(slots=True)
class Sync:
    """The block's threads wait for each other."""

    step: str
    name: str


@dataclass(slots=True)
class Barrier:
    """All threads of so many blocks of a GPU wait for each other."""

    step: str
    name: str
    number: int
    blocks: int


@dataclass(slots=True)
class Pipeline:
    """Repeats its body, each pass moving the next `unit` bytes of every operand."""

    step: str
    name: str
    unit: int
    chunks: int
    body: tuple["Op", ...]

    def passes(self, chunk_bytes: int) -> int:
        return -(-self.chunks * chunk_bytes // self.unit)


@dataclass(slots=True)
class Step:
    """Sums its sources and what it receives, then stores and sends the result.

    The whole block takes part, and finishes one Step before it starts the next.
    """

    step: str
    name: str
    sources: tuple[Place, ...]
    target: Place | None
    chunks: int
    receive: Connection | None
    send: Connection | None
    awaits: tuple[tuple[int, int], ...]
    """Steps of this GPU that must be over first, as (block, position in the block)."""


Op = Move | Post | Take | Flush | Sync | Barrier | Pipeline | Step
Block = tuple[Op, ...]


@dataclass(frozen=True)
class Gpu:
    rank: int
    scratch_chunks: int
    blocks: tuple[Block, ...]
    semaphores: tuple[int, ...] = ()
    """Initial values."""


Sends = tuple[tuple[int, int, int], ...]
"""Each is a sender, a receiver and a number of chunks."""


@dataclass(frozen=True)
class Shape:
    """A collective and the lengths of its buffers, in chunks."""

    collective: str
    gpus: int
    input_chunks: int
    output_chunks: int
    shards: tuple[int, ...] = ()
    """Each rank's chunks, if they are given one by one."""
    sends: Sends = ()
    """Those of an irregular all-to-all, in order."""
    root: int | None = None
    """The one that the file says it was written for."""

    @property
    def chunks(self) -> int:
        """The length of the full buffer, which in an all-to-all is the input."""
        return self.input_chunks if self.sends else self.longest

    @property
    def longest(self) -> int:
        return max(self.input_chunks, self.output_chunks)

    @property
    def is_regular(self) -> bool:
        return not (self.shards or self.sends)

    @property
    def name(self) -> str:
        """As a file spells it."""
        return self.collective + "v" * (not self.is_regular)

    @property
    def measured_chunks(self) -> int:
        """The length of the buffer that a plan's range of sizes applies to."""
        return self.output_chunks if self.name == "allgather" else self.input_chunks


@dataclass(frozen=True)
class Program:
    shape: Shape
    gpus: tuple[Gpu, ...]
    fifo_slots: int = 0
    alignment: int = 1
    """Slices of an operand begin at multiples of so many bytes."""
    scratch_slot: int | None = None
    """The most bytes a scratch chunk holds; pipeline passes beyond that wrap around."""
    double_scratch: bool = False
    """Whether launches alternate between two copies of scratch."""


@dataclass(frozen=True)
class Launch:
    """What a call and its runtime add to a Program."""

    in_place: bool
    chunk_bytes: int = 1
    chunks_per_slot: int = 1
    """How much of a Step fits one FIFO slot."""
    put_flushes: bool = True


@dataclass(frozen=True)
class Sizes:
    """The multiples of `multiple` from `min` to `max`, in bytes of the full buffer."""

    min: int
    max: int | None
    multiple: int

    @staticmethod
    def within(least: int, most: int | None, multiple: int) -> "Sizes":
        first = max(1, -(-least // multiple)) * multiple
        return Sizes(first, None if most is None else most - most % multiple, multiple)

    def __contains__(self, size: int) -> bool:
        below_max = self.max is None or size <= self.max
        return self.min <= size and below_max and size % self.multiple == 0

    def __str__(self) -> str:
        end = "up" if self.max is None else f"to {self.max:,}"
        return f"multiples of {self.multiple:,} bytes from {self.min:,} {end}"


def place_name(rank: int, block: int, step: str, name: str) -> str:
    """How messages point at an operation."""
    return f"rank {rank} block {block} step {step} ({name})"
