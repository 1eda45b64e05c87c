"""Writes a Program as MSCCL XML, by hand: the runtimes' parser reads only a narrow subset of it."""

from collections.abc import Iterable
from itertools import chain

import numpy as np

from forestcoll_cli.ir.program import Opcode, Program, Role
from forestcoll_cli.support.columns import Column, Mask, offsets, run_starts
from forestcoll_cli.targets.batches import Batch
from forestcoll_cli.targets.runtimes import XmlRuntime
from forestcoll_cli.targets.shapes import counts_by_shard
from forestcoll_cli.targets.templates import (
    END_OF_BLOCK,
    END_OF_GPU,
    LETTERS,
    Text,
    emit_gpus,
    require_only,
)

_ROLES = {Role.SOURCE, Role.TARGET, Role.RECEIVE, Role.SEND, Role.AWAIT}
_STEPS = [
    b'      <step s="%d" type="'
    + code.step_type.encode()
    + b'" srcbuf="%c" srcoff="%d" dstbuf="%c" '
    b'dstoff="%d" cnt="%d" depid="%d" deps="%d" hasdep="%d"/>\n'
    for code in Opcode
]
_NOP = (
    b'      <step s="%d" type="nop" srcbuf="i" srcoff="-1" dstbuf="o" '
    b'dstoff="-1" cnt="0" depid="%d" deps="%d" hasdep="0"/>\n'
)


def emit(program: Program, runtime: XmlRuntime) -> Iterable[bytes]:
    types = {code for code in Opcode if code.step_type in runtime.step_types} - {Opcode.NOP}
    require_only(program.ops.code, types, Opcode)
    require_only(program.operands.role, _ROLES, Role)
    attributes = " ".join(f'{key}="{value}"' for key, value in _header(program, runtime).items())
    return chain([f"<algo {attributes}>\n".encode()], emit_gpus(program, _lay_out), [b"</algo>\n"])


def _header(program: Program, runtime: XmlRuntime) -> dict[str, object]:
    header, shape, operands = program.header, program.shape, program.operands
    scale = shape.gpus if counts_by_shard(shape.collective) else 1
    if not shape.is_regular or (runtime.original and header.max_bytes is None):
        raise ValueError(f"{runtime.name} has no way to say what this program is for")
    return {
        "name": header.name,
        "proto": header.protocol,
        "nchannels": 1 + operands.index[operands.role == Role.SEND.value].max(initial=0),
        "nchunksperloop": shape.chunks // scale,
        "ngpus": shape.gpus,
        "coll": shape.collective.replace("reducescatter", runtime.reduce_scatter_spelling),
        "inplace": int(header.in_place),
        "outofplace": int(header.out_of_place),
        "minBytes": -(-header.min_bytes // scale),
        "maxBytes": (header.max_bytes or 0) // scale + runtime.original,
        **({} if shape.root is None else {"root": shape.root}),
    }


def _lay_out(batch: Batch) -> Text:
    text, shape, operands = Text(batch), batch.program.shape, batch.operands
    lengths = b'i_chunks="%d" o_chunks="%d"' % (shape.input_chunks, shape.output_chunks)
    gpu = b'  <gpu id="%d" ' + lengths + b' s_chunks="%d">\n'
    text.add(text.gpu_places, gpu, text.as_ranks(batch.ranks), batch.gpus.scratch_chunks)
    text.add(text.gpu_places + END_OF_GPU, b"  </gpu>\n")

    channels, peers = np.zeros(len(batch.blocks), np.int32), []
    for role in (Role.SEND, Role.RECEIVE):
        rows = np.flatnonzero(operands.role == role.value)
        blocks, peer = batch.block_of_op[batch.op_of_operand[rows]], np.full_like(channels, -1)
        peer[blocks], channels[blocks] = operands.rank[rows], operands.index[rows]
        peers.append((rows, blocks, peer))
    for rows, blocks, peer in peers:
        if (
            (peer[blocks] != operands.rank[rows]) | (channels[blocks] != operands.index[rows])
        ).any():
            raise ValueError("a block has one channel, and one peer in each direction")
    block = b'    <tb id="%d" send="%d" recv="%d" chan="%d">\n'
    ends = (text.as_ranks(peer) for _, _, peer in peers)
    text.add(text.block_places, block, batch.block_ids, *ends, channels)
    text.add(text.block_places + END_OF_BLOCK, b"    </tb>\n")
    _add_steps(text, batch)
    return text


def _add_steps(text: Text, batch: Batch) -> None:
    """A step has one dependency. Each further one is a `nop` before it, which counts as a step."""
    operands, first_op = batch.operands, offsets(batch.blocks.ops)
    rows = np.flatnonzero(operands.role == Role.AWAIT.value)
    waiters, blocks = batch.op_of_operand[rows], operands.index[rows]
    own = batch.block_of_op[waiters]
    awaited = first_op[own - batch.block_ids[own] + blocks] + operands.chunks[rows]
    is_nop = ~np.roll(run_starts(waiters), -1)
    nops = np.bincount(waiters[is_nop], minlength=len(batch.ops))
    before = offsets(nops + 1)
    block_starts = before[first_op[batch.block_of_op]]
    steps = before[1:] - 1 - block_starts

    delayed = waiters[is_nop]
    nop_steps = np.arange(len(delayed)) + delayed - block_starts[delayed]
    text.add(text.op_places[delayed], _NOP, nop_steps, blocks[is_nop], steps[awaited[is_nop]])

    depid, deps = np.full((2, len(batch.ops)), -1, np.int32)
    depid[waiters[~is_nop]], deps[waiters[~is_nop]] = blocks[~is_nop], steps[awaited[~is_nop]]
    sources, targets = _ends(batch)
    publishes = _would_merge(batch, sources, targets, depid >= 0)
    publishes[awaited] = True
    text.add(
        text.op_places,
        _STEPS,
        steps,
        LETTERS[operands.buffer[sources]],
        text.as_indices(operands.buffer[sources], operands.index[sources]),
        LETTERS[operands.buffer[targets]],
        text.as_indices(operands.buffer[targets], operands.index[targets]),
        operands.chunks[sources],
        depid,
        deps,
        publishes.astype(np.int32),
        choices=batch.ops.code,
    )


def _ends(batch: Batch) -> tuple[Column, Column]:
    """The rows that each step names as source and target. One that has only one names it twice."""
    is_chunks = batch.operands.role <= Role.TARGET.value
    counts = np.bincount(batch.op_of_operand[is_chunks], minlength=len(batch.ops))
    is_sum = batch.ops.code == Opcode.RE.value
    if (counts > 2 + is_sum).any():
        raise ValueError("a step has one source, besides the target of a `re`")
    return batch.first_operand + is_sum, batch.first_operand + counts - 1


def _would_merge(batch: Batch, sources: Column, targets: Column, waits: Mask) -> Mask:
    """The `re` steps that the runtime would join to the next, if they did not have `hasdep`."""
    buffer, index = batch.operands.buffer, batch.operands.index
    is_sum = batch.ops.code == Opcode.RE.value
    differs = run_starts(
        batch.block_of_op, is_sum, buffer[sources], buffer[targets], index[targets]
    )
    joins: Mask = is_sum & ~differs & ~waits
    return np.roll(joins, -1)
