"""The fusion pass: instructions that can run as one operation become one, in a Program.

So a round's puts become one `put`, its signals one `signal`, and the addends of a sum one `re`.

Before: synchronised Code.
After: a Program with the same operands, whose blocks are within the runtime's limit on operations.
"""

import numpy as np

from forestcoll_cli.ir.program import (
    Blocks,
    Gpus,
    Header,
    Opcode,
    Operands,
    Ops,
    Program,
    Role,
)
from forestcoll_cli.lower.code import NO_OPERAND, Code, Phase
from forestcoll_cli.lower.settings import Limit, require_within
from forestcoll_cli.support.columns import Column, offsets, packed, run_starts, sort_order
from forestcoll_cli.targets.runtimes import Limits


def fuse(code: Code, header: Header, limits: Limits) -> Program:
    """Raises DoesNotFitError."""
    tasks, rows, period = code.tasks, code.instructions, code.schedule.period
    in_order = sort_order(tasks.rank, tasks.block, tasks.round)
    opens = run_starts(tasks.rank[in_order], tasks.block[in_order])
    block, place = (np.empty(len(tasks), np.int32) for _ in range(2))
    block[in_order] = np.cumsum(opens) - 1
    # Each block has one place more than tasks, for what follows its pipeline.
    place[in_order] = np.arange(len(tasks)) + block[in_order]
    afterwards = (offsets(np.bincount(block) + 1)[1:] - 1).astype(np.int32)[block]

    where = np.where(rows.phase >= Phase.LEAVE, afterwards[rows.task], place[rows.task])
    operation = packed(where, rows.phase, rows.is_after, rows.op)
    order = sort_order(operation, rows.role)
    starts = np.flatnonzero(run_starts(operation[order]))
    leads, has_operand = order[starts], rows.role[order] != NO_OPERAND
    lengths = np.diff(starts, append=len(order)) * has_operand[starts]
    ops = Ops(rows.code[leads], rows.via[leads], lengths.astype(np.int32))
    order = order[has_operand]
    operands = Operands(
        *(column[order] for column in (rows.role, rows.rank, rows.buffer, rows.index, rows.chunks))
    )

    block_of_op, blocks = block[rows.task[leads]], int(opens.sum())
    in_body = (rows.phase[leads] > Phase.PIPELINE) & (rows.phase[leads] < Phase.LEAVE)
    pipelines = np.flatnonzero(ops.code == Opcode.PIPELINE)
    bodies = np.bincount(block_of_op[in_body], minlength=blocks)[block_of_op[pipelines]]
    operands.index[offsets(ops.operands)[pipelines + 1] - 1] = bodies

    def count(ranks: Column) -> Column:
        return np.bincount(ranks, minlength=period)

    semaphores = count(tasks.rank[rows.task[rows.code == Opcode.SEM_ACQUIRE]])
    gpus = Gpus(count(tasks.rank[in_order[opens]]), code.scratch_chunks, semaphores)
    lengths = np.bincount(block_of_op, minlength=blocks)
    # An XML step awaits one other, so each further one takes a `nop`.
    awaits = np.bincount(rows.task[rows.role == Role.AWAIT], minlength=len(tasks))
    most = (lengths + np.bincount(block, np.maximum(awaits - 1, 0), blocks)).max(initial=0)
    require_within(int(most), limits.ops_per_block, Limit.OPS)
    return Program(header, gpus, Blocks(lengths), ops, operands)
