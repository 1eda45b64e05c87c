"""A Program in batches of whole GPUs, which stay in the cache and need little memory."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from forestcoll_cli.ir.program import Program, Role
from forestcoll_cli.support.columns import Column, offsets, run_starts, spread
from forestcoll_cli.targets.faults import Faults
from forestcoll_cli.targets.findings import Findings

_BATCH_OPS = 1 << 15


class Batch:
    """The tables of some consecutive listed ranks. Rows count from the batch's start."""

    def __init__(self, program: Program, first: int, end: int) -> None:
        blocks = program.first_block[[first, end]]
        ops = program.first_op[blocks]
        self.program, self.ranks, self._start = program, np.arange(first, end), int(ops[0])
        self.gpus, self.blocks = program.gpus[first:end], program.blocks[slice(*blocks)]
        self.ops = program.ops[slice(*ops)]
        self.operands = program.operands[slice(*program.first_operand[ops])]
        self.rank_of_block = program.rank_of_block[slice(*blocks)]
        self.block_ids = spread(self.gpus.blocks)[1]
        self.block_of_op = np.repeat(np.arange(len(self.blocks)), self.blocks.ops)
        self.rank_of_op = self.rank_of_block[self.block_of_op]
        self.op_of_operand = np.repeat(np.arange(len(self.ops)), self.ops.operands)
        self.first_operand = offsets(self.ops.operands)[:-1]

    def count(self, role: Role) -> Column:
        """How many operands of a role each operation has."""
        ops = self.op_of_operand[self.operands.role == role.value]
        return np.bincount(ops, minlength=len(self.ops))

    def faults(self, findings: Findings) -> Faults:
        """For checks of its operations."""
        return Faults(findings, len(self.ops), lambda op: self.program.place(self._start + op))


def batches(program: Program) -> Iterator[Batch]:
    ops_before = program.first_op[program.first_block[:-1]]
    firsts = np.flatnonzero(run_starts(ops_before // _BATCH_OPS)).tolist()
    return (Batch(program, first, end) for first, end in pairwise([*firsts, program.period]))
