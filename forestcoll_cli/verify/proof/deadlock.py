"""Explains why blocks are stuck: a cycle of waits, or a wait that nothing answers."""

import numpy as np

from forestcoll_cli.ir.program import Buffer, Opcode, Role
from forestcoll_cli.support.columns import Column
from forestcoll_cli.verify.proof.event_trace import Need
from forestcoll_cli.verify.proof.execution import Execution

_LINKS_SHOWN = 8


def explain_deadlock(run: Execution) -> str:
    stalls = run.trace.stalls
    chain: dict[int, str] = {}
    row = 0
    while row not in chain:
        awaited, blocks = _awaited(run, row)
        chain[row] = (
            f"{run.resolved.place(stalls.op[row], stalls.iteration[row])} waits for {awaited}"
        )
        rows = np.minimum(np.searchsorted(stalls.block, blocks), len(stalls) - 1)
        if not len(rows := rows[stalls.block[rows] == blocks]):
            return f"{chain[row]}, which no running block provides"
        row = int(rows.min())
    links = list(chain.values())[list(chain).index(row) :]
    if len(links) > _LINKS_SHOWN:
        links[_LINKS_SHOWN:] = [f"{len(links) - _LINKS_SHOWN} more blocks"]
    return f"a cycle of waits: {' -> '.join(links)} -> back to the first"


def _awaited(run: Execution, row: int) -> tuple[str, Column]:
    """What a block waits for, and the blocks that can provide it."""
    program, resolved, stalls = run.program, run.resolved, run.trace.stalls
    need, subject, operands = stalls.need[row], stalls.subject[row], program.operands

    if need == Need.STEP:
        first = program.first_block[program.rank_of_block[subject]]
        return f"block {subject - first}", np.array([subject])
    if need == Need.BARRIER:
        first, end = program.first_op[program.first_block[[subject, subject + 1]]]
        ops = first + np.flatnonzero(program.ops.code[first:end] == Opcode.BARRIER)
        number = operands.index[program.first_operand[stalls.op[row]]]
        ops = ops[operands.index[program.first_operand[ops]] == number]
        arrived = program.blocks_of(np.intersect1d(ops, stalls.op))
        return f"barrier {number}", np.setdiff1d(program.blocks_of(ops), arrived)
    if need == Need.PACKET:
        rows = np.flatnonzero((operands.buffer == Buffer.PACKETS) & (operands.role == Role.TARGET))
        chunk = (subject - run.layout.first_cells(rows)) // run.layout.strides[Buffer.PACKETS]
        rows = rows[(chunk >= 0) & (chunk < operands.chunks[rows])]
        writers = program.blocks_of(program.ops_of(rows))
        return f"packets in scratch chunk {run.layout.locate(subject)[2]}", writers
    uses, counter = (
        resolved.uses[np.flatnonzero(resolved.uses.counter == subject)],
        resolved.counters.describe(subject),
    )
    if need == Need.ROOM:
        return f"a free FIFO slot on {counter}", program.blocks_of(uses.op[uses.surplus < 0])
    is_fifo = not resolved.counters.kind[subject]
    return "data on " * is_fifo + counter, program.blocks_of(uses.op[uses.surplus > 0])
