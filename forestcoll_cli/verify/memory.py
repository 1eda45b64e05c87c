"""Symbolic memory: what each cell holds, and which accesses to it must be ordered."""

from dataclasses import dataclass

from forestcoll_cli.targets.findings import Findings, Kind
from forestcoll_cli.targets.program import Move, Via
from forestcoll_cli.verify.layout import Layout
from forestcoll_cli.verify.order import Order
from forestcoll_cli.verify.strand import Visit

Value = tuple[int, int]
"""A position in the input, in cells, and the set of ranks whose data there is summed."""

NOTHING: Value = (-1, 0)
MISMATCHED: Value = (-2, 0)
REPEATED: Value = (-3, 0)


def add(left: Value, right: Value) -> Value:
    if left[0] < 0 or right[0] < 0:
        return min(left, right)
    if left[0] != right[0]:
        return MISMATCHED
    return REPEATED if left[1] & right[1] else (left[0], left[1] | right[1])


@dataclass(slots=True)
class _Conflict:
    earlier: Visit
    later: Visit
    cell: int
    earlier_writes: bool
    later_writes: bool


class Memory:
    """Each access is checked against the cell's last write, and a write against the reads since.

    Order is transitive, so that covers every pair.
    """

    def __init__(self, layout: Layout, order: Order, findings: Findings) -> None:
        self.values: list[Value] = [NOTHING] * layout.cells
        self.writers: list[Visit | None] = [None] * layout.cells
        self.first_writers: list[Visit | None] = [None] * layout.cells
        self.readers: list[list[Visit] | None] = [None] * layout.cells
        self.layout = layout
        self.order = order
        self._findings = findings
        self._everyone = (1 << len(layout.bases)) - 1
        self._totals: dict[int, Visit] = {}
        """For each position, the visit that first wrote its sum over all ranks."""
        self._unsettled: list[_Conflict] = []
        self._overwritten: list[tuple[Visit, Visit, Visit, int]] = []
        """A read, the visit that made a total, the write of that total over it, and the cell."""

    def read(self, visit: Visit, cell: int) -> Value:
        writer = self.writers[cell]
        if writer is not None:
            self._require_order(writer, visit, cell, True, False)
        elif self.values[cell] is NOTHING and self._findings.has_room_for(Kind.UNINITIALISED):
            message = f"{visit.where()} reads {self.layout.describe(cell)} before any write"
            self._findings.add(Kind.UNINITIALISED, message)
        return self.poll(visit, cell)

    def poll(self, visit: Visit, cell: int) -> Value:
        """A read that needs no order, since it waits for the packet's flag."""
        readers = self.readers[cell]
        if readers is None:
            self.readers[cell] = [visit]
        else:
            readers.append(visit)
        return self.values[cell]

    def forward(self, visit: Visit, cell: int) -> Value:
        """A port's read of packets, which is safe once its block has polled them."""
        for reader in self.readers[cell] or ():
            if reader.strand is visit.strand and reader.since is not None:
                self._require_order(reader, visit, cell, True, False)
                return self.poll(visit, cell)
        return self.read(visit, cell)

    def write(self, visit: Visit, cell: int, value: Value) -> None:
        writer, readers = self.writers[cell], self.readers[cell]
        if writer is None:
            self.first_writers[cell] = visit
        total = self._totals.setdefault(value[0], visit) if value[1] == self._everyone else visit
        for reader in readers or ():
            if total is visit or reader.strand is visit.strand:
                self._require_order(reader, visit, cell, False, True)
            else:
                self._overwritten.append((reader, total, visit, cell))
        if writer is not None and not is_published(writer, readers):
            self._require_order(writer, visit, cell, True, True)
        self.readers[cell] = None
        self.writers[cell] = visit
        self.values[cell] = value

    def report_races(self) -> None:
        conflicts = self._unsettled + self._unsettled_overwrites()
        claims = [(c.earlier.end, c.later.start, c.earlier_writes) for c in conflicts]
        broken = [n for n, holds in enumerate(self.order.decide(claims)) if not holds]
        weakly = self.order.decide([(*claims[number][:2], False) for number in broken])
        reported = set()
        for number, ordered_weakly in zip(broken, weakly, strict=True):
            conflict = conflicts[number]
            kind = Kind.RELAXED if ordered_weakly else Kind.RACE
            pair = (id(conflict.earlier.op), id(conflict.later.op))
            if pair not in reported and self._findings.has_room_for(kind):
                reported.add(pair)
                self._findings.add(kind, self._describe(conflict, ordered_weakly))

    def _unsettled_overwrites(self) -> list[_Conflict]:
        """An allreduce overwrites each addend with a total from across the cluster. Those long
        paths are many, but nearly all lead through the few visits that make the totals."""
        overwritten = self._overwritten
        paths = [(reader.end, total.end, writer.start) for reader, total, writer, _ in overwritten]
        proved = self.order.decide_through(paths)
        return [
            _Conflict(reader, writer, cell, False, True)
            for (reader, _, writer, cell), holds in zip(overwritten, proved, strict=True)
            if not holds
        ]

    def _require_order(
        self, earlier: Visit, later: Visit, cell: int, earlier_writes: bool, later_writes: bool
    ) -> None:
        if earlier.strand is later.strand and earlier.since is not None:
            if earlier.since != later.strand.synced:
                return
            if later.since is not None and _same_threads(earlier, later, cell):
                return
        if not self.order.is_near(earlier.end, later.start):
            self._unsettled.append(_Conflict(earlier, later, cell, earlier_writes, later_writes))

    def _describe(self, conflict: _Conflict, ordered_weakly: bool) -> str:
        earlier, later = conflict.earlier, conflict.later
        if ordered_weakly:
            cause = "only relaxed signals or packets order them, and those publish no writes"
        elif earlier is later:
            cause = "its operands overlap"
        elif earlier.strand is later.strand and earlier.since is None:
            cause = "a put is only queued, until a flush or a reply from the receiver"
        elif earlier.strand is later.strand and isinstance(earlier.op, Move):
            cause = "different threads do so, with no nop between them"
        else:
            cause = "nothing orders them"
        return (
            f"{earlier.where()} {_verb(conflict.earlier_writes)} "
            f"{self.layout.describe(conflict.cell)} and "
            f"{later.where()} {_verb(conflict.later_writes)} it; {cause}"
        )


def is_published(writer: Visit, readers: list[Visit] | None) -> bool:
    """Whether a write has been seen outside its block. What follows its readers then follows it."""
    for reader in readers or ():
        if reader.strand is not writer.strand or reader.since is None:
            return True
    return False


def _verb(writes: bool) -> str:
    return "writes" if writes else "reads"


def _same_threads(earlier: Visit, later: Visit, cell: int) -> bool:
    """Whether each element of the cell falls to one thread in both visits of a block."""
    if earlier is later and earlier.length == 1:
        return True
    starts = {
        start
        for visit in (earlier, later)
        for start in visit.starts
        if start <= cell < start + visit.length
    }
    return len(starts) == 1 and _element(earlier) == _element(later)


def _element(visit: Visit) -> tuple[bool, bool] | None:
    """Packets and switch sums have element widths of their own."""
    op = visit.op
    return (op.packets, op.via is Via.SWITCH_SUM) if isinstance(op, Move) else None
