"""The limits, bounds and traps that hold for a plan on every version, checked on its Program."""

from dataclasses import dataclass, field

import numpy as np

from forestcoll_cli.ir.program import PAIRWISE, Buffer, Opcode, Program, Role, Via, opcodes
from forestcoll_cli.support.columns import Column, Mask, distinct_rows
from forestcoll_cli.targets import read_limits
from forestcoll_cli.targets.batches import Batch, batches
from forestcoll_cli.targets.faults import Faults, block_faults
from forestcoll_cli.targets.findings import Findings, Kind
from forestcoll_cli.targets.mscclpp import signatures
from forestcoll_cli.targets.mscclpp.resources import Resources
from forestcoll_cli.targets.mscclpp.signatures import LOCAL, PACKETS
from forestcoll_cli.targets.mscclpp.wiring import (
    Wiring,
    check_groups,
    check_peers,
    implied_wiring,
    via_name,
)
from forestcoll_cli.targets.runtimes import PlanRuntime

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
FIRST_CONTEXT = (
    "ppkt on a port reads the executor's first context, so this plan must be the first that "
    "the executor runs, and always on the same allocations."
)

_ONE_SOURCE_BUFFER = opcodes(Opcode.PUT, Opcode.PPKT)
_FIRST_SOURCE_WRAPS = opcodes(Opcode.RE, Opcode.RES)
_LARGEST_GROUP = 1024
_SCRATCH, _PORT = Buffer.SCRATCH.value, Via.PORT.value


@dataclass
class Plan:
    """A Program, and what else decides whether an executor runs it."""

    program: Program | None
    """None if the buffers do not suit the collective. With findings, it may lack operations."""
    findings: Findings
    wiring: Wiring
    absent: list[int] = field(default_factory=list)
    """The ranks whose files were not given. They have no blocks."""
    notes: dict[str, None] = field(default_factory=dict)
    wrap_faults: Findings = field(default_factory=Findings)
    """Faults only at sizes that outgrow a slot of shared scratch."""
    scratch: dict[Buffer, tuple[int, int]] = field(default_factory=dict)
    """The first and the end chunk of plain scratch and of packets, outside pipelines."""


def unwritten_plan(program: Program, limits: PlanRuntime) -> Plan:
    """Checks a Program that was not read, and so also what its file would have to list."""
    plan = Plan(program, Findings(), implied_wiring(program))
    check_peers(plan.wiring, program.shape.gpus, plan.findings)
    # The writer lists these same groups, so they are not taken on trust. It refuses wider ones.
    if all(max(group.ranks) < program.period for group in plan.wiring.groups):
        check_groups(plan.wiring.groups, program.period, plan.findings)
    if not program.gpus.blocks.all():
        message = f"rank {program.gpus.blocks.argmin()}: a kernel cannot be launched without blocks"
        plan.findings.add(Kind.INVALID, message)
    blocks = block_faults(program, plan.findings)
    for batch in batches(program):
        _check_lists(batch, batch.faults(plan.findings), blocks, limits)
    if not plan.findings:
        check_plan(plan, program, limits)
    return plan


def check_plan(plan: Plan, program: Program, limits: PlanRuntime) -> None:
    """Its operations must have their signatures, and name only ranks that exist."""
    shape = program.shape
    least = program.header.min_bytes * shape.measured_chunks // shape.chunks
    if not 0 <= least <= limits.largest_minimum:
        message = f"min_message_size is {least:,}; the loader reads 0 to {limits.largest_minimum:,}"
        plan.findings.add(Kind.LIMIT, message)
    Resources(program, limits, plan.wiring).check_limits(plan.findings)
    lengths = np.empty((shape.gpus, len(Buffer)), np.int32)
    lengths[:, :_SCRATCH] = shape.input_chunks, shape.output_chunks
    lengths[:, _SCRATCH:] = np.resize(program.gpus.scratch_chunks, shape.gpus)[:, None]
    lengths[plan.absent, _SCRATCH:] = read_limits.CHUNKS
    for batch in batches(program):
        faults = batch.faults(plan.findings)
        _check_synchronisation(batch, faults, limits)
        moves = _Moves(plan, batch, faults)
        moves.check_bounds(lengths)
        moves.check_addressing()
        moves.check_passes()


def _check_lists(batch: Batch, faults: Faults, blocks: Faults, limits: PlanRuntime) -> None:
    code, via, operands = batch.ops.code, batch.ops.via, batch.operands
    sources, targets, channels = map(batch.count, (Role.SOURCE, Role.TARGET, Role.CHANNEL))
    sources = np.where(code == Opcode.GLRES, np.minimum(sources, 1), sources)
    targets = np.where(signatures.SWITCHED[code], np.minimum(targets, 1), targets)
    faults.add(code >= Opcode.S, Kind.INVALID, "no loader accepts this operation")
    faults.limit(channels, limits.channels_per_op, "channels")
    signatures.check_signatures(faults, code, via, (sources, targets, channels), limits)
    block = batch.program.first_block[batch.ranks[0]] + batch.block_of_op[batch.op_of_operand]
    via = via[batch.op_of_operand]
    remote = (operands.role <= Role.TARGET) & (
        operands.rank != batch.rank_of_op[batch.op_of_operand]
    )
    for used, detail, what in (
        (operands.role == Role.CHANNEL, operands.index, "channels"),
        (remote, np.minimum(operands.buffer, _SCRATCH), "remote buffers"),
    ):
        for kind in (Via.MEMORY, Via.PORT):
            rows = np.flatnonzero(used & (via == kind))
            rows = rows[distinct_rows(block[rows], operands.rank[rows], detail[rows])]
            what_kind = f"{via_name(kind)} {what}"
            blocks.limit(np.bincount(block[rows]), limits.channels_per_block, what_kind)


def _check_synchronisation(batch: Batch, faults: Faults, limits: PlanRuntime) -> None:
    index = batch.operands.index
    rows = np.flatnonzero(batch.operands.role == Role.SEMAPHORE.value)
    op, ids = batch.op_of_operand[rows], index[rows]
    faults.limit(batch.ops.operands[op], limits.semaphores_per_op, "semaphores", of=op)
    listed = batch.program.gpus.semaphores[batch.rank_of_op[op]]
    message = "there is no semaphore {}; {} are listed"
    faults.add((ids < 0) | (ids >= listed), Kind.INVALID, message, ids, listed, of=op)
    op = np.flatnonzero(batch.ops.code == Opcode.BARRIER.value)
    ids, blocks = index[batch.first_operand[op]], index[batch.first_operand[op] + 1]
    wrong = (ids < 0) | (ids >= limits.barriers)
    faults.add(wrong, Kind.LIMIT, "barrier ids are below {}", limits.barriers, of=op)
    faults.add(blocks < 1, Kind.INVALID, "a barrier cannot join {} blocks", blocks, of=op)


class _Moves:
    """The sources and targets of a batch. Each attribute but the first few has a row for each."""

    def __init__(self, plan: Plan, batch: Batch, faults: Faults) -> None:
        self._plan, self._batch, self._faults = plan, batch, faults
        self._header = batch.program.header
        self._rows = rows = np.flatnonzero(batch.operands.role <= Role.TARGET.value)
        self._own, self._op = batch.operands[rows], batch.op_of_operand[rows]
        own, op = self._own, self._op
        self._code, self._via = batch.ops.code[op].astype(np.intp), batch.ops.via[op]
        self._is_target, self._first = own.role == Role.TARGET.value, batch.first_operand[op]
        self._sources = np.bincount(op[~self._is_target], minlength=len(batch.ops))[op]
        self._position = rows - self._first - self._sources * self._is_target
        self._form = signatures.forms(self._code, self._via, own.role, self._position)
        self._source = self._first + self._position * PAIRWISE[self._code]
        """The row of the source that it must agree with."""
        self._slices, self._covered = self._slicings()[op], self._pipelines()[op]
        """Into how many it is cut, and the chunks that its pipeline covers, or else 0."""

    def check_bounds(self, lengths: Column) -> None:
        own, header, local = self._own, self._header, self._form % PACKETS == LOCAL
        self._add(own.chunks < 1, Kind.INVALID, "an operand has {} chunks", own.chunks)
        expected = self._batch.operands.chunks[self._source]
        message = "its operands have {} and {} chunks"
        self._add(own.chunks != expected, Kind.INVALID, message, expected, own.chunks)
        wrong = local & (own.rank != self._batch.rank_of_op[self._op])
        wrong |= (self._form >= PACKETS) != (own.buffer == Buffer.PACKETS.value)
        self._add(wrong, Kind.INVALID, "an operand is not of the kind that the kernel expects")
        in_scratch, end = own.buffer >= _SCRATCH, own.index + own.chunks
        if header.shares_scratch:  # There an operand wraps around in its first slot.
            end = np.where(
                in_scratch & (self._covered > 0) & (self._slices == 1), own.index + 1, end
            )
        length = lengths.take(own.rank.astype(np.intp) * len(Buffer) + own.buffer)
        self._add(
            (own.index < 0) | ((end > length) & (local | ~in_scratch)),
            Kind.INVALID,
            "it uses chunks {} to {}, but {} has {}",
            own.index,
            end - 1,
            lambda row: Buffer(min(int(own.buffer[row]), _SCRATCH)).name.lower(),
            length,
        )
        if header.protocol != "packets":
            end = np.where(own.buffer == Buffer.PACKETS.value, 2 * end, end)
        beyond = end > length
        self._add(
            beyond & local, Kind.INVALID, "without protocol LL it needs {} scratch chunks", end
        )
        message = "peers use {} scratch chunks of rank {}, which has {}"
        self._add(beyond, Kind.INVALID, message, end, own.rank, length)
        for buffer in (Buffer.SCRATCH, Buffer.PACKETS):
            if len(
                some := own[np.flatnonzero((own.buffer == buffer.value) & (self._covered == 0))]
            ):
                span = int(some.index.min()), int((some.index + some.chunks).max())
                known = self._plan.scratch.get(buffer, span)
                self._plan.scratch[buffer] = min(known[0], span[0]), max(known[1], span[1])

    def check_addressing(self) -> None:
        own, header, operands = self._own, self._header, self._batch.operands
        port = self._via == _PORT
        # Peers, switches and ports address an allocation, not the caller's pointer into it.
        remote, queued = (
            (self._form != LOCAL) & (self._form < PACKETS),
            port & (self._form == LOCAL),
        )
        if header.double_scratch:
            message = "only local and packet operands honour double scratch"
            self._add((remote | queued) & (own.buffer == _SCRATCH), Kind.TRAP, message)
        if header.in_place and (shape := header.shape).input_chunks != shape.output_chunks:
            smaller = own.buffer == int(shape.output_chunks < shape.input_chunks)
            message = "in place, remote, switch and port operands must name the larger buffer"
            self._add((remote | queued) & smaller, Kind.TRAP, message)
        for exposed, note in ((queued, ALLOCATION_START), (remote, EQUAL_OFFSETS)):
            if (exposed & (own.buffer < _SCRATCH)).any():
                self._plan.notes |= dict.fromkeys(
                    [note] + [FIRST_ALLOCATIONS] * header.shares_scratch
                )
        if (port & (self._code == Opcode.PPKT.value)).any():
            self._plan.notes[FIRST_CONTEXT] = None

        wrong = _ONE_SOURCE_BUFFER[self._code] & ~port & ~self._is_target
        wrong &= own.buffer != operands.buffer[self._first]
        self._add(wrong, Kind.TRAP, "it would read every source from the first one's buffer")
        wrong = (self._code == Opcode.GET.value) & (own.index != operands.index[self._source])
        self._add(wrong, Kind.TRAP, "get swaps its two offsets; keep them equal, or put")
        at = np.flatnonzero(port & self._is_target)
        op, peer = self._op[at], own.rank[at]
        channel = operands[self._rows[at] + np.bincount(op)[op]]
        message = "it writes to rank {} over port channel {} from rank {} to rank {}"
        values = (peer, channel.index, self._batch.rank_of_op[op], channel.rank)
        self._faults.add(peer != channel.rank, Kind.INVALID, message, *values, of=op)

    def check_passes(self) -> None:
        own, pipelined = self._own, self._covered > 0
        message = "packet operations ignore the pipeline's pass"
        self._add(pipelined & (self._form >= PACKETS), Kind.TRAP, message)
        expected = self._covered * self._slices
        message = "its operands have {} chunks; the pipeline covers {}"
        self._add(pipelined & (own.chunks != expected), Kind.TRAP, message, own.chunks, expected)
        if not self._header.shares_scratch:
            return
        in_scratch = own.buffer >= _SCRATCH
        unlike = in_scratch != (self._batch.operands.buffer[self._source] >= _SCRATCH)
        faults = self._batch.faults(self._plan.wrap_faults)
        for wrong, message in (
            (
                in_scratch & (~pipelined | (self._slices > 1)),
                "it overruns the slot; only pipelined operations without tbg_info wrap around",
            ),
            (
                in_scratch
                & _FIRST_SOURCE_WRAPS[self._code]
                & ~self._is_target
                & (self._position > 0),
                "only its first source wraps around; put scratch first",
            ),
            (
                unlike & (self._code == Opcode.GET.value),
                "get wraps the wrong one of its two offsets",
            ),
        ):
            faults.add(wrong, Kind.TRAP, message, of=self._op)

    def _slicings(self) -> Column:
        batch = self._batch
        rows = np.flatnonzero(batch.operands.role == Role.SLICE.value)
        op, member, members = (
            batch.op_of_operand[rows],
            batch.operands.index[rows],
            batch.operands.chunks[rows],
        )
        wrong = (member < 0) | (member >= members) | (members > _LARGEST_GROUP)
        message = "tbg_info asks for slice {} of {}"
        self._faults.add(wrong, Kind.INVALID, message, member, members, of=op)
        slices = np.ones(len(batch.ops), np.int32)
        slices[op] = members
        return slices

    def _pipelines(self) -> Column:
        batch = self._batch
        op = np.flatnonzero(batch.ops.code == Opcode.PIPELINE.value)
        chunks, body = (batch.operands.index[batch.first_operand[op] + n] for n in (1, 2))
        wrong = (chunks < 1) | (chunks > read_limits.CHUNKS)
        self._faults.add(wrong, Kind.INVALID, "num_chunks is {}", chunks, of=op)
        changes = np.zeros(len(batch.ops) + 1, np.int64)
        changes[op + 1] += chunks
        changes[op + 1 + body] -= chunks
        covered = changes.cumsum()[:-1]
        self._faults.add(covered[op] > 0, Kind.INVALID, "pipelines cannot nest", of=op)
        return covered

    def _add(self, wrong: Mask, kind: Kind, message: str, *values: object) -> None:
        self._faults.add(wrong, kind, message, *values, of=self._op)
