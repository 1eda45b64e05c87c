"""Finds out whether a Program that lists every rank only repeats its first few."""

import numpy as np

from forestcoll_cli.ir.program import Program, Role

_SYMMETRIC = ("allgather", "reducescatter", "allreduce")


def folded(program: Program) -> Program | None:
    """The shortest Program that expands to this one. Every operand of every rank is compared."""
    gpus = program.shape.gpus
    if program.period < gpus or program.shape.name not in _SYMMETRIC or program.credits:
        return None
    for period in (n for n in range(1, gpus) if gpus % n == program.shape.chunks * n % gpus == 0):
        blocks = program.first_block[period]
        ops = program.first_op[blocks]
        tables = program.gpus[:period], program.blocks[:blocks], program.ops[:ops]
        listed = Program(program.header, *tables, program.operands[: program.first_operand[ops]])
        if _repeats(program, listed) and keeps_runs_whole(listed):
            return listed
    return None


def keeps_runs_whole(program: Program) -> bool:
    """Whether no run of chunks in a full buffer crosses from one period into the next."""
    shape, operands, shift = program.shape, program.operands, program.chunk_shift
    is_full = np.array([shape.input_chunks, shape.output_chunks, 0, 0]) == shape.chunks
    crosses = operands.index % shift + operands.chunks > shift
    return not (crosses & (operands.role <= Role.TARGET) & is_full[operands.buffer]).any()


def _repeats(whole: Program, listed: Program) -> bool:
    turns = whole.period // listed.period
    tables = (whole.gpus, listed.gpus), (whole.blocks, listed.blocks), (whole.ops, listed.ops)
    return all(
        len(table) == turns * len(first)
        and (column.reshape(turns, -1) == column[: len(first)]).all()
        for table, first in tables
        for column in table.columns().values()
    ) and all(whole.operands_of(rank) == listed.operands_of(rank) for rank in range(whole.period))
