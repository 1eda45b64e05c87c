"""What the interpreters of MSCCL XML spend on a file. docs/runtimes.md gives the sources."""

from collections.abc import Iterator, Sequence

import numpy as np

from forestcoll_cli.columns import Column
from forestcoll_cli.targets.findings import Finding, Kind
from forestcoll_cli.targets.program import Opcode, Program, Role
from forestcoll_cli.targets.runtimes import XmlRuntime
from forestcoll_cli.targets.target import MORE_THAN_ANY_GPU
from forestcoll_cli.units import format_size

MISCOUNTED = ("broadcast", "reduce")
"""With Simple, the network proxy and the kernel count different FIFO steps for these."""


def scratch_bytes(program: Program, runtime: XmlRuntime, size: int) -> int:
    return size * int(program.gpus.scratch_chunks.max()) // program.shape.chunks


def largest_size(program: Program, runtime: XmlRuntime) -> tuple[int, str]:
    return MORE_THAN_ANY_GPU, "it fits no GPU's memory"


def faults(
    program: Program, runtime: XmlRuntime, box_of: Sequence[int] | None
) -> Iterator[Finding]:
    ops, operands, shape = program.ops, program.operands, program.shape
    role = operands.role
    awaits = _sums(role == Role.AWAIT, program.first_operand)
    merged = (_sums(role == Role.SOURCE, program.first_operand) - 2) * (ops.code == Opcode.RE)
    steps = _sums(np.maximum(awaits, 1) + merged, program.first_op)
    elements = 1 + shape.gpus + _sums(1 + steps, program.first_block)
    is_data, is_connection = role <= Role.TARGET, (role == Role.SEND) | (role == Role.RECEIVE)
    chunks = np.append(program.gpus.scratch_chunks, shape.longest)
    for counts, most, what in (
        (steps, runtime.steps_per_block, "steps in a block"),
        (program.gpus.blocks, runtime.blocks, "blocks"),
        (operands.index[is_connection] + 1, runtime.channels, "channels"),
        (elements, runtime.elements_per_rank, "XML elements"),
        (chunks, runtime.largest_offset + 1, "chunks in a buffer"),
        (operands.chunks[is_data], runtime.chunks_per_step, "chunks in a step"),
        (operands.index[role == Role.AWAIT] + 1, runtime.awaitable_blocks, "blocks to wait for"),
    ):
        if (count := int(counts.max(initial=0))) > most:
            yield Finding(Kind.LIMIT, f"a GPU has {count:,} {what}; the runtime holds {most:,}")


def conditions(program: Program, runtime: XmlRuntime) -> Iterator[str]:
    scratch = scratch_bytes(program, runtime, program.header.max_bytes or 0)
    if runtime.original and scratch:
        yield f"msccl allocates scratch for the largest size at start-up: {format_size(scratch)}"


def _sums(values: Column, firsts: Column) -> Column:
    """Of each run of values, given where the runs start and the last one ends."""
    return np.diff(np.append(0, np.cumsum(values))[firsts])
