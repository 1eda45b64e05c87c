"""A Program in pieces small enough for the cache, and the way operands are put together."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from forestcoll_cli.ir.program import Operands, Ops, Program, Role
from forestcoll_cli.support.columns import Column, Mask
from forestcoll_cli.targets.findings import Faults, Findings

_BATCH_OPS = 1 << 16
_FAR = 1 << 29
"""Beyond any buffer, yet safe to add to and double in 32 bits."""


@dataclass(frozen=True)
class Batch:
    """The operations of some whole GPUs. Rows count from the batch's start."""

    program: Program
    start: int
    ops: Ops
    block: Column
    """For each operation, its row in the Program's blocks."""
    rank: Column
    first: Column
    """Where each operation's operands start."""
    operands: Operands
    op: Column
    """For each operand."""

    def count(self, role: Role) -> Column:
        return np.bincount(self.op[self.operands.role == role.value], minlength=len(self.ops))

    def faults(self, findings: Findings) -> Faults:
        return Faults(findings, np.zeros(len(self.ops), bool), self.place)

    def place(self, op: int) -> str:
        return self.program.place(self.start + op)


def batches(program: Program) -> Iterator[Batch]:
    starts = program.first_op[program.first_block]
    cuts = np.flatnonzero(np.diff(starts[:-1] // _BATCH_OPS, prepend=-1))
    for first, end in pairwise([*cuts, program.period]):
        ops, blocks = slice(starts[first], starts[end]), program.first_block[[first, end]]
        bounds = program.first_operand[ops.start : ops.stop + 1]
        yield Batch(
            program,
            int(ops.start),
            program.ops[ops],
            np.repeat(np.arange(*blocks), program.blocks.ops[slice(*blocks)]),
            np.repeat(np.arange(first, end), np.diff(starts[first : end + 1])),
            bounds[:-1] - bounds[0],
            program.operands[bounds[0] : bounds[-1]],
            np.repeat(np.arange(len(bounds) - 1), program.ops.operands[ops]),
        )


class Listed(NamedTuple):
    """Operands of one role, as a reader finds them."""

    op: Column
    role: Role
    rank: Column
    buffer: Column | int = 0
    position: Column | int = 0
    chunks: Column | int = 0


def gather_operands(parts: Sequence[Listed], dropped: Mask) -> tuple[Column, Operands]:
    """How many each operation has, and all of them in order. `parts` go in the order of roles."""
    op = np.concatenate([part.op for part in parts])
    order = np.argsort(op, kind="stable")
    if dropped.any():
        order = order[~dropped[op[order]]]
    columns: list[Column] = []
    for field, kind in enumerate((np.uint8, np.int16, np.uint8, np.int32, np.int32), 1):
        column, start = np.empty(len(op), kind), 0
        for part in parts:
            values = part[field]
            if kind is np.int32 and isinstance(values, np.ndarray):
                values = values.clip(-_FAR, _FAR)
            column[start : start + len(part.op)] = values
            start += len(part.op)
        columns.append(column.take(order))
    counts = np.bincount(op, minlength=len(dropped)) * ~dropped
    return counts.astype(np.int32), Operands(*columns)
