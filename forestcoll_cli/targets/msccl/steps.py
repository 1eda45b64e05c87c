"""Turns `step` elements into the operations of a Program, as the runtimes' loaders do."""

import numpy as np

from forestcoll_cli.ir.program import (
    BUFFER_LETTERS,
    Blocks,
    Buffer,
    Opcode,
    Operands,
    Ops,
    Role,
    Shape,
    place_name,
)
from forestcoll_cli.support.columns import Column, Mask, offsets
from forestcoll_cli.targets.faults import Faults
from forestcoll_cli.targets.findings import Findings, Kind
from forestcoll_cli.targets.flat_tables import Flattened, Listed, gather_operands
from forestcoll_cli.targets.msccl.document import SCHEMA, STEP_TYPES
from forestcoll_cli.targets.msccl.rules import Peers
from forestcoll_cli.targets.runtimes import XmlRuntime

_FORCED_BREAK = 16
"""A run of merged reductions ends at the block's 16th `re`, and at no other count."""
_CODES = {code.step_type: code for code in Opcode if code.step_type in STEP_TYPES}
_BY_STRING = np.array([*(_CODES.get(string, -1) for string in SCHEMA.strings), -1])


def _among(names: str) -> Mask:
    return np.isin(np.arange(len(Opcode)), [_CODES[name] for name in names.split()])


_READS, _WRITES = _among("s rrs rrc rrcs cpy re"), _among("r rcs rrc rrcs cpy re")
_RECEIVES, _SENDS = _among("r rcs rrs rrc rrcs"), _among("s rcs rrs rrcs")
_SIDES = (("src", _READS), ("dst", _WRITES))


class StepReader:
    """Steps must be in the order of their blocks. One with a fault is left without operands."""

    def __init__(self, flat: Flattened, peers: Peers, findings: Findings, limits: XmlRuntime):
        self._flat, self._peers, self._limits = flat, peers, limits
        self._rows = rows = flat["step"]
        self._block, self._rank = rows["owner"], peers.rank[rows["owner"]]
        self._faults = faults = Faults(findings, len(self._block), self._place)
        for key in ("srcbuf", "dstbuf"):
            message = "a buffer is 'i', 'o' or 's', not '{}'"
            wrong = rows[key] >= len(BUFFER_LETTERS)
            faults.add(
                wrong, Kind.INVALID, message, lambda row, key=key: flat.quote(rows[key][row])
            )
        faults.add(rows["s"] < 0, Kind.INVALID, "'s' is negative")
        code = _BY_STRING.take(rows["type"], mode="clip")
        if "ra" in flat.strings:
            ends = rows["type"] == flat.strings.index("ra")
            faults.add(ends, Kind.INVALID, "'ra' only ends the block")
        faults.add(code < 0, Kind.INVALID, "no runtime has this type")
        self._code = code = np.maximum(code, Opcode.NOP)
        for side, uses, peer in (("recv", _RECEIVES, peers.receive), ("send", _SENDS, peers.send)):
            wrong = uses[code] & (peer[self._block] < 0)
            faults.add(wrong, Kind.INVALID, "the block has no '{}' peer", side)
        wrong = (code != Opcode.NOP) & (rows["hasdep"] != 0) & (rows["hasdep"] != 1)
        faults.add(wrong, Kind.INVALID, "hasdep is 0 or 1, not {}", rows["hasdep"])

    def check_declared(self, declared: Column, shape: Shape) -> None:
        """The loaders check a step's first chunk against what its `gpu` says, except in `rrc`."""
        actual = np.array([shape.input_chunks, shape.output_chunks, 0])
        for side, uses in _SIDES:
            buffer, first = np.minimum(self._rows[f"{side}buf"], 2), self._rows[f"{side}off"]
            length = declared[self._rank, buffer]
            self._faults.add(
                (first >= length)
                & (first < actual[buffer])
                & uses[self._code]
                & (self._code != Opcode.RRC),
                Kind.INVALID,
                "it uses chunk {}, but {} is declared with {}",
                first,
                lambda row, buffer=buffer: Buffer(buffer[row]).name.lower(),
                length,
            )

    def read(self) -> tuple[Blocks, Ops, Operands, Column]:
        """The last column is each operation's `s`."""
        rows, code, rank, peers = self._rows, self._code, self._rank, self._peers
        starts = (code != Opcode.NOP) & ~self._merges()
        heads, op = np.flatnonzero(starts), np.cumsum(starts) - 1
        real = np.flatnonzero(code != Opcode.NOP)
        head = heads[op[real]]
        message = "it merges with step {}, and its cnt then applies to both"
        wrong = rows["cnt"][real] != rows["cnt"][head]
        self._faults.add(wrong, Kind.TRAP, message, rows["s"][head], of=real)
        blocks = Blocks(np.bincount(self._block[heads], minlength=len(peers)).astype(np.int32))

        def chunks(role: Role, side: str, at: Column) -> Listed:
            place = rows[f"{side}buf"][at], rows[f"{side}off"][at]
            return Listed(op[at], role, rank[at], *place, rows["cnt"][at])

        def connections(role: Role, peer: Column, at: Column) -> Listed:
            return Listed(op[at], role, peer[self._block[at]], 0, peers.channel[self._block[at]])

        parts = [
            chunks(Role.SOURCE, "dst", heads[code[heads] == Opcode.RE]),
            chunks(Role.SOURCE, "src", np.flatnonzero(_READS[code])),
            chunks(Role.TARGET, "dst", heads[_WRITES[code[heads]]]),
            connections(Role.RECEIVE, peers.receive, np.flatnonzero(_RECEIVES[code])),
            connections(Role.SEND, peers.send, np.flatnonzero(_SENDS[code])),
            self._awaits(starts, op, real, offsets(blocks.ops)),
        ]
        dropped = np.bincount(op[real[self._faults.bad[real]]], minlength=len(heads)) > 0
        counts, operands = gather_operands(parts, dropped)
        ops = Ops(code[heads].astype(np.uint8), np.zeros(len(heads), np.uint8), counts)
        return blocks, ops, operands, rows["s"][heads]

    def _merges(self) -> Mask:
        """The `re` steps that join the one before, whatever `nop` steps lie between."""
        rows, real = self._rows, np.flatnonzero(self._code != Opcode.NOP)
        is_sum, block = self._code[real] == Opcode.RE, self._block[real]
        is_open = is_sum & (rows["hasdep"][real] == 0) & (_totals(is_sum, block) != _FORCED_BREAK)
        joins = is_open[:-1] & is_sum[1:] & (rows["depid"][real[1:]] < 0)
        for key in ("owner", "dstbuf", "dstoff", "srcbuf"):
            joins &= np.diff(rows[key][real]) == 0
        merges = np.zeros(len(self._code), bool)
        merges[real[1:]] = joins
        return merges

    def _awaits(self, starts: Mask, op: Column, real: Column, first_op: Column) -> Listed:
        """Each wait, on the operation that would really release it."""
        rows, block, peers, faults = self._rows, self._block, self._peers, self._faults
        heads, waits = np.flatnonzero(starts), np.flatnonzero(rows["depid"] >= 0)
        # A nop's wait is that of the next operation, even from inside a run of reductions.
        waiter = op[waits] + ~starts[waits]
        kept = waiter < first_op[block[waits] + 1]
        waits, waiter = waits[kept], waiter[kept]
        at, number, counter = heads[waiter], rows["depid"][waits], rows["deps"][waits]
        message = "a step after a nop needs a dependency of its own"
        faults.add(rows["depid"][at] < 0, Kind.INVALID, message, of=at)

        advance = np.maximum(np.bincount(at, minlength=len(block))[real], 1)
        publishes = rows["hasdep"][real] != 0
        publishers, span = real[publishes], len(block) + 1
        published = block[publishers] * span + _totals(advance, block[real])[publishes] - 1

        most, message = (
            self._limits.awaitable_blocks,
            "depid is {}; only blocks 0 to {} can be awaited",
        )
        faults.add(number >= most, Kind.LIMIT, message, number, most - 1, of=at)
        wrong = (number >= np.bincount(peers.rank)[self._rank[at]]) | (counter < 0)
        message = "there is no block {} step {} to wait for"
        faults.add(wrong, Kind.INVALID, message, number, counter, of=at)
        awaited = block[at] - peers.number[block[at]] + number * ~wrong
        found = np.searchsorted(published, awaited * span + counter.clip(0, span - 1))
        message = (
            "it waits for ever on block {} step {}: no step from there on has hasdep "
            "(a nop never publishes, and is not counted without a dependency)"
        )
        wrong = np.append(block[publishers], -1)[found] != awaited
        faults.add(wrong, Kind.DEADLOCK, message, number, counter, of=at)
        position = np.append(op[publishers], 0)[found] - first_op[awaited]
        return Listed(waiter, Role.AWAIT, self._rank[at], 0, number, position)

    def _place(self, step: int) -> str:
        number, name = self._peers.number[self._block[step]], self._rows["type"][step]
        return place_name(self._rank[step], number, self._rows["s"][step], self._flat.quote(name))


def _totals(values: Column | Mask, block: Column) -> Column:
    """The running total within each block, a row's own value included."""
    totals = offsets(values.astype(np.int64))
    return totals[1:] - totals[np.searchsorted(block, block)]
