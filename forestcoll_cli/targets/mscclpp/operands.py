"""Resolves the operands of a block's operations, and applies the rules for addressing them."""

from dataclasses import dataclass, field

from forestcoll_cli.targets.findings import FaultError, Findings, Kind
from forestcoll_cli.targets.mscclpp import document
from forestcoll_cli.targets.mscclpp.document import Json
from forestcoll_cli.targets.mscclpp.header import Header
from forestcoll_cli.targets.mscclpp.wiring import Wiring, buffer_type, no_such
from forestcoll_cli.targets.program import BUFFER_LETTERS, Buffer, Place

INPUT, OUTPUT, SCRATCH, PACKETS = Buffer

EQUAL_OFFSETS = (
    "Peers address each other's input or output directly, so each buffer must lie at the same "
    "offset in its allocation on every rank."
)
ALLOCATION_START = (
    "Port puts read the caller's input or output, so those must start their allocations; "
    "a tensor carved from a memory pool would send the wrong data."
)
FIRST_ALLOCATIONS = (
    "With reuse_resources, peers and ports keep using the first call's input and output, so "
    "every call must pass the same allocations."
)


@dataclass
class Usage:
    """What the reading of operations learns about the plan as a whole."""

    header: Header
    findings: Findings
    notes: dict[str, None] = field(default_factory=dict)
    first_use: dict[str, str] = field(default_factory=dict)
    """Where each operation that depends on the runtime's version first appears."""
    wrap_faults: Findings = field(default_factory=Findings)
    """Faults only at sizes that outgrow a slot of shared scratch."""
    scratch_reach: dict[int, int] = field(default_factory=dict)
    """How many chunks of each rank's scratch its peers need."""

    def absorb(self, later: "Usage") -> None:
        self.notes |= later.notes
        self.first_use = later.first_use | self.first_use
        self.wrap_faults.extend(later.wrap_faults)
        for rank, reach in later.scratch_reach.items():
            self.scratch_reach[rank] = max(reach, self.scratch_reach.get(rank, 0))


class Operands:
    def __init__(self, rank: int, lengths: tuple[int, int, int], wiring: Wiring, usage: Usage):
        self._rank = rank
        self._lengths = lengths
        self._wiring = wiring
        self._usage = usage
        self._vetted: set[Buffer] = set()

    def local(self, operand: Json, chunks: int) -> Place:
        if "buffer_id" in operand or "switch_channel_id" in operand or "type" not in operand:
            raise _misplaced("local", "type")
        letter = operand["type"]
        buffer = BUFFER_LETTERS.get(letter) if type(letter) is str else None
        if buffer is None:
            buffer = buffer_type(operand, "type")
        return self._rank, buffer, self._first(operand, chunks, buffer, True)

    def local_packets(self, operand: Json, chunks: int) -> Place:
        rank, buffer, first = self.local(operand, chunks)
        if (reach := self._packet_reach(buffer, first + chunks)) > self._lengths[SCRATCH]:
            raise FaultError(Kind.INVALID, f"without protocol LL it needs {reach} scratch chunks")
        return rank, PACKETS, first

    def port_source(self, operand: Json, chunks: int) -> Place:
        place = self.local(operand, chunks)
        self._check_exposed(place[1], ALLOCATION_START)
        return place

    def remote(self, operand: Json, chunks: int, kind: str, packets: bool) -> Place:
        number = operand.get("buffer_id")
        if type(number) is not int:
            number = _reference(operand, "remote", "buffer_id")
        table = self._wiring.remotes[kind]
        if not 0 <= number < len(table):
            raise no_such(f"{kind} remote buffer", number, table)
        rank, buffer, _ = table[number]
        return self._reach(rank, buffer, operand, chunks, packets)

    def group(self, operand: Json, chunks: int, packets: bool) -> tuple[Place, ...]:
        number = _reference(operand, "switch", "switch_channel_id")
        if not 0 <= number < len(self._wiring.groups):
            raise no_such("switch channel", number, self._wiring.groups)
        buffer, ranks = self._wiring.groups[number]
        return tuple([self._reach(rank, buffer, operand, chunks, packets) for rank in ranks])

    def _reach(self, rank: int, buffer: Buffer, operand: Json, chunks: int, packets: bool) -> Place:
        first = self._first(operand, chunks, buffer, False)
        end = first + chunks
        if packets:
            end = self._packet_reach(buffer, end)
        elif buffer not in self._vetted:
            self._check_exposed(buffer, EQUAL_OFFSETS)
            self._vetted.add(buffer)
        if buffer is SCRATCH and end > self._usage.scratch_reach.get(rank, 0):
            self._usage.scratch_reach[rank] = end
        return rank, PACKETS if packets else buffer, first

    def _first(self, operand: Json, chunks: int, buffer: Buffer, own: bool) -> int:
        first, size = operand.get("index"), operand.get("size")
        if type(first) is not int or type(size) is not int:
            first, size = (document.field(operand, key, int) for key in ("index", "size"))
        if size != chunks:
            raise FaultError(Kind.INVALID, f"its operands have {chunks} and {size} chunks")
        if first < 0 or (first + size > self._lengths[buffer] and (own or buffer is not SCRATCH)):
            span = f"chunks {first} to {first + size - 1}"
            message = f"it uses {span}, but {buffer.name.lower()} has {self._lengths[buffer]}"
            raise FaultError(Kind.INVALID, message)
        return first

    def _packet_reach(self, buffer: Buffer, end: int) -> int:
        if buffer is not SCRATCH:
            raise FaultError(Kind.INVALID, "packets are kept in scratch")
        return end if self._usage.header.packets else 2 * end

    def _check_exposed(self, buffer: Buffer, condition: str) -> None:
        """Peers, switches and ports address an allocation, not the caller's pointer into it."""
        header = self._usage.header
        if buffer is SCRATCH:
            if header.double_scratch:
                raise FaultError(Kind.TRAP, "only local and packet operands honour double scratch")
            return
        if header.in_place and self._lengths[buffer] < self._lengths[1 - buffer]:
            message = "in place, remote, switch and port operands must name the larger buffer"
            raise FaultError(Kind.TRAP, message)
        self._usage.notes[condition] = None
        if header.shares_scratch:
            self._usage.notes[FIRST_ALLOCATIONS] = None


def _reference(operand: Json, role: str, key: str) -> int:
    if key not in operand:
        raise _misplaced(role, key)
    return document.field(operand, key, int)


def _misplaced(role: str, key: str) -> FaultError:
    return FaultError(Kind.INVALID, f"it needs a {role} operand here, named by '{key}' alone")
