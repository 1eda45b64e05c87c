"""A running block, and its accesses to memory."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field

from forestcoll_cli.targets.program import Op, place_name

NOT_YET = sys.maxsize
"""The end of a visit that is still going on, which precedes no event."""


@dataclass(slots=True, eq=False)
class Strand:
    """The events in it are numbers in an Order."""

    rank: int
    block: int
    synced: int
    """The last event that all threads have passed."""
    threads: dict[int, int] = field(default_factory=dict)
    """The last event of each thread that has gone on alone since."""
    unfinished: list["Visit"] = field(default_factory=list)
    """What the threads have begun together since; the next sync ends it."""
    finished: list[int] = field(default_factory=list)
    """The event at which each Step was over."""
    op: Op | None = None
    lap: int | None = None
    """The pass of the pipeline that it is in."""
    unit: int = 0

    def where(self) -> str:
        return locate(self, self.op, self.lap)


@dataclass(slots=True, eq=False)
class Visit:
    """An operation's access to memory, which happens between the events `start` and `end`."""

    strand: Strand
    op: Op | None
    lap: int | None
    start: int
    end: int
    since: int | None = None
    """The sync after which the block's threads made it; None if a port made it."""
    starts: Sequence[int] = ()
    """The first cell of each operand, which decides the thread that touches an element."""
    length: int = 0

    def where(self) -> str:
        return locate(self.strand, self.op, self.lap)


def locate(strand: Strand, op: Op | None, lap: int | None) -> str:
    if op is None:
        return f"rank {strand.rank} block {strand.block}"
    name = op.name if lap is None else f"{op.name}, pass {lap}"
    return place_name(strand.rank, strand.block, op.step, name)
