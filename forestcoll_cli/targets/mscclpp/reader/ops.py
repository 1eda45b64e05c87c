"""Turns the operations of some GPUs, as the file lists them, into those of a Program."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from forestcoll_cli.ir.program import (
    Blocks,
    Buffer,
    Opcode,
    Operands,
    Ops,
    Role,
    Via,
    opcodes,
    place_name,
    step_name,
)
from forestcoll_cli.support.columns import Column, Mask, offsets
from forestcoll_cli.support.errors import did_you_mean
from forestcoll_cli.targets.faults import Faults
from forestcoll_cli.targets.findings import Kind
from forestcoll_cli.targets.flat_tables import ABSENT, Flattened, Listed, Rows, gather_operands
from forestcoll_cli.targets.mscclpp import signatures
from forestcoll_cli.targets.mscclpp.reader.document import FIRST_OP, FIRST_VIA, OP_NAMES
from forestcoll_cli.targets.mscclpp.reader.references import References
from forestcoll_cli.targets.mscclpp.signatures import LOCAL, MOVES, PACKETS, REMOTE, SWITCH
from forestcoll_cli.targets.runtimes import PlanRuntime

IDLE_FLUSH = (
    "A flush with fewer dst_buff entries than channels skips the rest, as the kernel counts "
    "its channels there; it has been verified that way."
)

_SEMAPHORES = opcodes(Opcode.SEM_ACQUIRE, Opcode.SEM_RELEASE)
_NAMED_BY = (("local", "type"), ("remote", "buffer_id"), ("switch", "switch_channel_id"))
_MEMORY, _PORT, _SWITCH = Via.MEMORY.value, Via.PORT.value, Via.SWITCH.value


class OpReader:
    """An operation with a fault becomes a `nop`, so that the others can still be checked."""

    def __init__(
        self,
        flat: Flattened,
        references: References,
        block_ranks: Column,
        block_faults: Faults,
        limits: PlanRuntime,
    ) -> None:
        self.notes: list[str] = []
        self._flat, self._references, self._limits = flat, references, limits
        self._rows, self._block = flat["ops"], flat["ops"]["owner"]
        self._rank = block_ranks[self._block]
        place = partial(_place, flat, block_ranks)
        self._faults = Faults(block_faults.findings, block_faults.bad[self._block], place)
        self._code, self._via = self._codes(), self._types()

    def read(self) -> tuple[Blocks, Ops, Operands]:
        faults, code, via, limits = self._faults, self._code, self._via, self._limits
        keys = ("src_buff", "dst_buff", "channel_ids")
        counts = tuple(np.maximum(self._rows[key], 0) for key in keys)
        # The loader reads these whether or not the operation has a use for them.
        faults.limit(counts[2], limits.channels_per_op, "channels")
        pipelines = self._pipelines()
        moves, flushes = MOVES[code], code == Opcode.FLUSH.value
        via[flushes] = _PORT
        channelled = signatures.SIGNALS[code] | flushes | (moves & (via == _PORT))
        message = "it needs channel_type memory or port"
        faults.add(channelled & (via != _MEMORY) & (via != _PORT), Kind.INVALID, message)
        for key, needed in zip(keys, (moves, moves, channelled), strict=True):
            faults.require(needed & (self._rows[key] == ABSENT), key)
        signatures.check_signatures(faults, code, via, counts, limits)
        via[signatures.SWITCHED[code]] = _SWITCH
        parts = [
            *self._chunks(Role.SOURCE, "src_buff", moves),
            *self._chunks(Role.TARGET, "dst_buff", moves),
            self._channels(channelled, flushes, counts[1]),
            self._semaphores(),
            self._slices(moves),
            *self._barriers(),
            *pipelines,
        ]
        blocks = len(self._flat["blocks"]["id"])
        # Without its pipeline, the steps of a block would be misnumbered.
        broken = self._block[faults.bad & (self._rows["ops"] != ABSENT)]
        dropped = faults.bad | np.bincount(broken, minlength=blocks).astype(bool)[self._block]
        code[dropped] = via[dropped] = 0
        operand_counts, operands = gather_operands(parts, dropped)
        ops = Ops(code.astype(np.uint8), via.astype(np.uint8), operand_counts)
        return Blocks(np.bincount(self._block, minlength=blocks).astype(np.int32)), ops, operands

    def _codes(self) -> Column:
        def hint(op: int) -> str:
            name = self._flat.quote(self._rows["name"][op])
            return "" if name == "glre" else did_you_mean(name, sorted(OP_NAMES))

        code = self._rows["name"] - FIRST_OP
        unknown = (code < 0) | (code >= len(OP_NAMES))
        self._faults.add(unknown, Kind.INVALID, "no loader accepts this operation{}", hint)
        code[unknown] = Opcode.NOP
        return code

    def _types(self) -> Column:
        strings = self._rows["channel_type"]
        wrong = (strings != ABSENT) & ((strings < FIRST_VIA) | (strings >= FIRST_OP))
        self._faults.add(wrong, Kind.INVALID, "channel_type is one of memory, port, switch, none")
        via: Column = strings.clip(FIRST_VIA, FIRST_OP - 1) - FIRST_VIA
        return via

    def _chunks(self, role: Role, key: str, moves: Mask) -> Iterator[Listed]:
        faults, references = self._faults, self._references
        rows, position = self._owned(key, moves)
        op, index, size = rows["owner"], rows["index"], rows["size"]
        via = self._via[op]
        form = signatures.forms(self._code[op], via, role.value, position)
        packets, form = form >= PACKETS, form % PACKETS
        typed, remote, switch = (rows[key] != ABSENT for _, key in _NAMED_BY)
        named = np.where(form == LOCAL, typed & ~remote & ~switch, (form == REMOTE) & remote)
        message = "it needs a {0[0]} operand here, named by '{0[1]}' alone"
        wrong = ~(named | ((form == SWITCH) & switch))
        faults.add(wrong, Kind.INVALID, message, lambda row: _NAMED_BY[form[row]], of=op)

        rank, buffer = self._rank[op], references.buffers(faults, rows["type"], op, form == LOCAL)
        at = np.flatnonzero(form == REMOTE)
        ends = references.block_remotes.select(
            faults, op[at], self._block[op[at]], via[at], rows["buffer_id"][at]
        )
        rank[at], buffer[at] = references.remotes.ranks[ends], references.remotes.detail[ends]
        at = np.flatnonzero(form == SWITCH)
        ends = references.block_channels.select(
            faults, op[at], self._block[op[at]], via[at], rows["switch_channel_id"][at]
        )
        buffer[at] = references.channels.detail[ends]
        wrong = packets & (buffer != Buffer.SCRATCH.value)
        faults.add(wrong, Kind.INVALID, "packets are kept in scratch", of=op)
        buffer[packets] = Buffer.PACKETS
        if not len(at):
            yield Listed(op, role, rank, buffer, index, size)
            return
        one = form != SWITCH
        yield Listed(op[one], role, rank[one], buffer[one], index[one], size[one])
        group, member = references.members(ends)
        at = at[group]
        yield Listed(op[at], role, member, buffer[at], index[at], size[at])

    def _channels(self, channelled: Mask, flushes: Mask, targets: Column) -> Listed:
        rows, position = self._owned("channel_ids", channelled)
        op, references = rows["owner"], self._references
        ends = references.block_channels.select(
            self._faults, op, self._block[op], self._via[op], rows[""]
        )
        if flushes.any():
            message = "it has more dst_buff entries than channels to flush"
            self._faults.add(flushes & (targets > self._rows["channel_ids"]), Kind.TRAP, message)
            idle = flushes[op] & (position >= targets[op])
            self.notes += [IDLE_FLUSH] * bool(idle.any())
            op, ends = op[~idle], ends[~idle]
        peer, number = references.channels.ranks[ends], references.channels.detail[ends]
        return Listed(op, Role.CHANNEL, peer, 0, number)

    def _semaphores(self) -> Listed:
        wanted = _SEMAPHORES[self._code]
        self._faults.require(wanted & (self._rows["semaphore_ids"] == ABSENT), "semaphore_ids")
        rows, _ = self._owned("semaphore_ids", wanted)
        return Listed(rows["owner"], Role.SEMAPHORE, self._rank[rows["owner"]], 0, rows[""])

    def _slices(self, moves: Mask) -> Listed:
        rows = self._flat["slices"]
        op, member, members = (column[moves[rows["owner"]]] for column in rows.values())
        return Listed(op, Role.SLICE, self._rank[op], 0, member, members)

    def _barriers(self) -> Iterator[Listed]:
        op = np.flatnonzero(self._code == Opcode.BARRIER.value)
        for key in ("barrier_id", "num_threadblocks"):
            self._faults.require(self._rows[key][op] == ABSENT, key, of=op)
            yield Listed(op, Role.IMMEDIATE, self._rank[op], 0, self._rows[key][op])

    def _pipelines(self) -> list[Listed]:
        faults, body, limits = self._faults, self._rows["ops"], self._limits
        is_pipeline = self._code == Opcode.PIPELINE.value
        faults.require(is_pipeline & (self._rows["iter_context"] == ABSENT), "iter_context")
        faults.add(~is_pipeline & (body > 0), Kind.INVALID, "only a pipeline has 'ops'")
        rows = self._flat["pipelines"]
        op, unit, chunks = (column[is_pipeline[rows["owner"]]] for column in rows.values())
        ends = np.maximum.accumulate(op + np.maximum(body[op], 0))
        faults.add(op[1:] <= ends[:-1], Kind.INVALID, "pipelines cannot nest", of=op[1:])
        faults.require(body[op] == ABSENT, "ops", of=op)
        wrong = (unit <= 0) | (unit >= limits.addressable_bytes) | (unit % limits.alignment != 0)
        message = "unit_size must be a 32-bit multiple of {}, not {}"
        faults.add(wrong, Kind.INVALID, message, limits.alignment, unit, of=op)
        values = (unit // limits.alignment, chunks, body[op])
        return [Listed(op, Role.IMMEDIATE, self._rank[op], 0, value) for value in values]

    def _owned(self, key: str, wanted: Mask) -> tuple[Rows, Column]:
        """The entries of a list in the operations that use it, and the position of each."""
        rows = self._flat[key]
        if not (kept := wanted[rows["owner"]]).all():
            rows = {name: column[kept] for name, column in rows.items()}
        first = offsets(np.maximum(self._rows[key], 0) * wanted)
        return rows, np.arange(len(rows["owner"])) - first[rows["owner"]]


def _place(flat: Flattened, ranks: Column, op: int) -> str:
    rows = flat["ops"]
    block, bodies = rows["owner"][op], rows["ops"]
    first = int(np.searchsorted(rows["owner"], block))
    headers = np.flatnonzero(bodies[first:op] > 0)
    step = step_name(op - first, zip(headers, bodies[first + headers], strict=True))
    return place_name(ranks[block], flat["blocks"]["id"][block], step, flat.quote(rows["name"][op]))
