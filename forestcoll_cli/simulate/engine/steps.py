"""Records the steps of an XML file: FIFOs, dependencies, and a proxy for each network send."""

from functools import partial

import numpy as np

from forestcoll_cli.ir.program import Opcode, Program, Role
from forestcoll_cli.simulate.costs import Errand
from forestcoll_cli.simulate.engine.assembler import ABSENT, Recorder, instructions
from forestcoll_cli.simulate.engine.bytecode import Code
from forestcoll_cli.support.columns import Column, spread
from forestcoll_cli.targets.runtimes import PAYLOAD

_SLICES = {"Simple": 2, "LL": 1, "LL128": 1}
"""Simple hands a FIFO slot over in two halves."""
_NAMES = [code.name.lower().replace("copy", "cpy") for code in Opcode]


def record_steps(
    recorder: Recorder, program: Program, slot_bytes: int, slots: int, chunks_per_slot: int
) -> None:
    """Every block runs its whole list again for each slot's worth of a chunk."""
    protocol, operands, latency = program.header.protocol, program.operands, recorder.costs.latency
    slices, count = _SLICES[protocol], len(program.ops)
    ranks, ids = spread(program.gpus.blocks)
    blocks, op_of = spread(program.blocks.ops)[0], spread(program.ops.operands)[0]
    receives, sends, awaits = (
        np.flatnonzero(operands.role == role.value)
        for role in (Role.RECEIVE, Role.SEND, Role.AWAIT)
    )
    receivers, senders, rank = op_of[receives], op_of[sends], ranks[blocks]
    sources, sinks = operands.rank[receives], operands.rank[sends]
    boxes = np.array(recorder.costs.boxes)
    is_far = boxes[rank[senders]] != boxes[sinks]
    far = senders[is_far]
    own, proxies = recorder.open_strands(ranks, ids, blocks[far], sinks[is_far], 0 * far)

    strands, one = np.arange(len(own) + len(np.unique(proxies))), np.ones(1, np.int64)
    recorder.add(strands, -1, recorder.loops(one, one * slot_bytes))

    waiters, awaited_blocks = op_of[awaits], operands.index[awaits]
    awaited = program.first_op[program.first_block[rank[waiters]] + awaited_blocks]
    awaited += operands.chunks[awaits]
    finished = recorder.counters("block {}", awaited_blocks, awaits)
    recorder.add(own[blocks[waiters]], waiters, instructions(Code.TAKE, finished))

    ends = np.append(sources, rank[senders]), np.append(rank[receivers], sinks)
    connections = (*ends, operands.index[np.append(receives, sends)])
    data_in, data_out = np.split(recorder.counters("data", *connections), [len(receives)])
    room = recorder.counters("a free FIFO slot", *connections, initial=slots * slices)
    room_in, room_out = np.split(room, [len(receives)])
    bells = recorder.counters("something to send", data_out[is_far])
    freed = instructions(Code.POST, room_in, recorder.delays(latency, rank[receivers], sources))
    delays = recorder.delays(partial(latency, protocol=protocol), rank[senders], sinks)
    arrived = instructions(Code.POST, data_out, delays)
    handed_on = arrived.copy()
    handed_on[is_far] = instructions(Code.POST, bells)

    def by_op(ops: Column, values: Column) -> Column:
        column = np.full(count, ABSENT, np.int64)
        column[ops] = values
        return column

    def errand(code: int, rank: int, chunks: int, width: int, peer: int) -> Errand:
        scale, writes = chunks / slices / PAYLOAD[protocol], (peer,) * (peer != ABSENT)
        return Errand(_NAMES[code] if width else "network", rank, scale, width, writes=writes)

    # A step of several chunks takes a slot for as many as fit in one.
    lengths = operands.chunks[program.first_operand[:-1]]
    ops, slot = spread(-(-lengths // chunks_per_slot))
    chunks = np.minimum(lengths[ops] - slot * chunks_per_slot, chunks_per_slot)
    widths = np.maximum(
        *(
            np.bincount(op_of[np.isin(operands.role, roles)], minlength=count)
            for roles in ((Role.SOURCE, Role.RECEIVE), (Role.TARGET, Role.SEND))
        )
    )
    near = by_op(senders[~is_far], sinks[~is_far])[ops]
    words = [
        by_op(receivers, instructions(Code.TAKE, data_in))[ops],
        by_op(senders, instructions(Code.TAKE, room_out))[ops],
        recorder.work(errand, program.ops.code[ops], rank[ops], chunks, widths[ops], near),
        by_op(receivers, freed)[ops],
        by_op(senders, handed_on)[ops],
    ]
    recorder.add(own[blocks[ops]], ops, *words * slices)

    sent = by_op(far, np.arange(len(far)))[ops]
    ops, chunks, sent = (column[sent != ABSENT] for column in (ops, chunks, sent))
    work = recorder.work(errand, 0 * ops, rank[ops], chunks, 0 * ops, sinks[is_far][sent])
    words = [instructions(Code.TAKE, bells[sent]), work, arrived[is_far][sent]]
    recorder.add(proxies[sent], ops, *words * slices)

    published = instructions(Code.POST, finished, recorder.delay_of_operation)
    recorder.add(own[blocks[awaited]], awaited, published)
    recorder.add(strands, count, instructions(Code.REPEAT))
