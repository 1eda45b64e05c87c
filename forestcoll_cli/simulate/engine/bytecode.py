"""What the engine runs: strands of simple instructions, and the links that they compete for.

Times are in whole nanoseconds, so a rate in GB/s is also one in bytes per unit of time.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple


class Code(IntEnum):
    WORK = 0
    """Do job x."""
    POST = 1
    """Add one to counter x, after delay y. Posts to one counter arrive in order."""
    TAKE = 2
    """Wait until one can be taken from counter x."""
    MEET = 3
    """Wait until y strands have come to counter x."""
    LOOP = 4
    """Repeat what follows, up to REPEAT, for each pass of loop x."""
    REPEAT = 5
    STOP = 6


CODE_BITS, X_BITS = 3, 32


def instruction(code: Code, x: int = 0, y: int = 0) -> int:
    return code | x << CODE_BITS | y << CODE_BITS + X_BITS


def unpack(word: int) -> tuple[int, int, int]:
    return word % (1 << CODE_BITS), (word >> CODE_BITS) % (1 << X_BITS), word >> CODE_BITS + X_BITS


class Cause(IntEnum):
    """What time is spent on."""

    LATENCY = 0
    BLOCKS = 1
    BOX_LINKS = 2
    NETWORK_LINKS = 3


class Path(NamedTuple):
    """Where a job's bytes go. Jobs on one path all run at the same rate."""

    links: tuple[int, ...]
    weights: tuple[float, ...]
    """What each link carries for each byte of the job."""
    most: float
    """The rate of the thread block that drives it; infinite for a NIC."""
    cause: int
    """What to blame when its links hold it below that."""


class Job(NamedTuple):
    path: int
    scale: float
    """Its bytes, as a multiple of a chunk, or in a loop of the pass's."""
    delay: float


class Loop(NamedTuple):
    """`total` bytes in passes of `unit`."""

    total: float
    unit: float


class Tape(NamedTuple):
    code: Sequence[int]
    """The strands one after another, each ending in STOP, in a buffer of 64-bit words."""
    counters: Sequence[int]
    """Their initial values."""
    delays: Sequence[float]
    jobs: Sequence[Job]
    paths: Sequence[Path]
    capacities: Sequence[float]
    pools: Sequence[int]
    """For each path, a number shared by all the paths that can affect its rate."""


class Outcome(NamedTuple):
    causes: list[float]
    """The time along the chain of waits that ended last, by Cause. Its sum is the whole time."""
    moved: list[float]
    """The bytes of each job."""
    stuck: list[tuple[int, int]]
    """Each strand that never finishes, and the position of its instruction."""
    spans: list[tuple[int, int, float, float]]
    """Of the traced strands: strand, position, start and end of each job and each wait."""
