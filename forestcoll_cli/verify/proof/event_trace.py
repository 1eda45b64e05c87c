"""What the interpreter is given, and the record that it leaves of one launch.

A symmetric Program is executed on its listed ranks alone. Every reference to an event or a value
then has a `turn`: the copy that is meant lies so many periods on from whatever refers to it.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from forestcoll_cli.ir.program import PAIRWISE, POSTS, TAKES, Opcode, opcodes
from forestcoll_cli.support.columns import Column, Table

NEVER = (1 << 31) - 1
"""The end of a transfer that nothing has waited for. It precedes no event."""
THREADS = -1
"""The port of a transfer that the block makes itself."""


class Trait(IntEnum):
    """Bits that say what an opcode does. native/interpreter.hpp has the same."""

    POSTS = 1
    TAKES = 2
    RELAXED = 4
    FLUSHES = 8
    SYNCS = 16
    LOOPS = 32
    PAIRWISE = 64
    PACKETS = 128
    SWITCH_SUM = 256
    COPIES = 512


_OPCODES = {
    Trait.POSTS: POSTS,
    Trait.TAKES: TAKES,
    Trait.RELAXED: opcodes(Opcode.RLXSIGNAL, Opcode.RLXWAIT),
    Trait.FLUSHES: opcodes(Opcode.FLUSH, Opcode.PWSF),
    Trait.SYNCS: opcodes(Opcode.NOP, Opcode.BARRIER),
    Trait.LOOPS: opcodes(Opcode.PIPELINE),
    Trait.PAIRWISE: PAIRWISE,
    Trait.PACKETS: opcodes(*(code for code in Opcode if code.name.endswith("PKT"))),
    Trait.SWITCH_SUM: opcodes(Opcode.GLRES),
    Trait.COPIES: opcodes(Opcode.COPY, Opcode.GSTORE),
}
TRAITS = tuple(sum(trait for trait, has in _OPCODES.items() if has[code]) for code in Opcode)


class Hazard(IntEnum):
    """Bits that say how two accesses conflict."""

    EARLIER_WRITES = 1
    LATER_WRITES = 2
    SECOND_PACKET = 4
    """No order can make this one safe."""


class Need(IntEnum):
    """What a block can wait for: a counter's, a block's, a barrier's or a cell's next change."""

    POST = 0
    ROOM = 1
    STEP = 2
    BARRIER = 3
    PACKET = 4


class FlatProgram(NamedTuple):
    """A Program's columns, with its operands resolved for one launch."""

    first_block: Column
    first_op: Column
    first_operand: Column
    code: Column
    via: Column
    role: Column
    rank: Column
    buffer: Column
    chunk: Column
    """The operands' `index`."""
    chunks: Column
    reference: Column
    """An operand's counter, or else its row of `first_window`."""
    first_window: Column
    windows: Column
    """For each pass: cells to skip in the caller's buffers and in scratch, a count and a step."""
    bases: Column
    """The first cell of each Buffer of each rank."""
    strides: Column
    shifts: Column
    """For each Buffer, the cells in a chunk and the chunks in a turn."""
    credits: Column
    """Of each counter."""
    traits: Column
    cells: int
    first_scratch: int
    turns: int
    fifo_slots: int
    """Zero in a plan."""
    chunks_per_slot: int


@dataclass(frozen=True, eq=False)
class Events(Table):
    """The happens-before graph, in an order that respects it. Event r starts rank r's kernel."""

    near: Column
    far: Column
    """Its two parents. `~far` is a weak one, which has happened but has published no writes."""
    turn: Column
    """Of the far parent."""
    chain: Column
    """Twice the number of its kernel, block or port; plus one if it is a sync point, which is to
    say that it lies between all the chain's earlier events and all its later ones."""


@dataclass(frozen=True, eq=False)
class Transfers(Table):
    """One pass of a data operation, which happens between the events `start` and `end`."""

    op: Column
    iteration: Column
    """The pass, or -1 outside a pipeline."""
    block: Column
    thread: Column
    since: Column
    """The block's last sync point."""
    start: Column
    end: Column
    port: Column
    first_value: Column
    """A value's distance from this decides which threads handle it."""


@dataclass(frozen=True, eq=False)
class Values(Table):
    """What a transfer makes for one cell. The value `~cell` is what that cell held at first."""

    transfer: Column
    first_addend: Column
    origin: Column
    turn: Column
    """The sum or initial content that it is, or is a copy of."""


@dataclass(frozen=True, eq=False)
class Addends(Table):
    value: Column
    turn: Column


@dataclass(frozen=True, eq=False)
class Cells(Table):
    value: Column
    turn: Column
    first_value: Column
    first_turn: Column
    readers: Column
    """The interpreter's own."""


@dataclass(frozen=True, eq=False)
class Conflicts(Table):
    """Accesses to a cell that must be ordered, each known by the value that it was making."""

    earlier: Column
    turn: Column
    later: Column
    cell: Column
    hazard: Column


@dataclass(frozen=True, eq=False)
class Exposures(Table):
    """Accesses to an input or output by a peer or a port."""

    transfer: Column
    operand: Column


@dataclass(frozen=True, eq=False)
class Handovers(Table):
    """Successive uses of a counter, port or barrier that program order does not separate."""

    earlier: Column
    earlier_op: Column
    earlier_iteration: Column
    later: Column
    later_op: Column
    later_iteration: Column
    counter: Column
    """`~id` for a barrier. Its `earlier` is NEVER if the two disagree on its size."""


@dataclass(frozen=True, eq=False)
class Stalls(Table):
    """The blocks that never finish."""

    block: Column
    op: Column
    iteration: Column
    need: Column
    subject: Column


class Trace(NamedTuple):
    events: Events
    """It ends with an event for each block, whose far parent ends it, then one for each kernel."""
    transfers: Transfers
    values: Values
    addends: Addends
    cells: Cells
    conflicts: Conflicts
    carried: Conflicts
    """The last accesses to each cell of scratch, against its first write in the next launch."""
    exposures: Exposures
    handovers: Handovers
    stalls: Stalls
