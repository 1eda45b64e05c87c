"""What a Program sends between ranks, and through the switch."""

from collections.abc import Sequence

import numpy as np

from forestcoll_cli.ir.program import Buffer, Opcode, Program, Role, Via
from forestcoll_cli.support.columns import Column
from forestcoll_cli.targets.batches import Batch, batches
from forestcoll_cli.targets.runtimes import PAYLOAD
from forestcoll_cli.topology.traffic import Traffic


def traffic_of(program: Program) -> Traffic:
    gpus, header = program.shape.gpus, program.header
    keys, amounts = _totals(*zip(*(_transfers(batch) for batch in batches(program)), strict=True))
    shifts = np.arange(0, gpus, program.period)[:, None]
    ends = (np.where(end == gpus, gpus, (end + shifts) % gpus) for end in divmod(keys, gpus + 1))
    keys = next(ends) * (gpus + 1) + next(ends)
    keys, amounts = _totals(list(keys), [amounts] * len(shifts))
    # A plan's packets have been counted one by one.
    full = program.shape.chunks * (1 if header.protocol == "packets" else PAYLOAD[header.protocol])
    traffic = Traffic()
    for key, amount in zip(keys.tolist(), (amounts / full).tolist(), strict=True):
        sender, receiver = divmod(key, gpus + 1)
        if receiver == gpus:
            traffic.to_switch[sender] = amount
        elif sender == gpus:
            traffic.from_switch[receiver] = amount
        else:
            traffic.pairs[sender, receiver] = amount
    return traffic


def _transfers(batch: Batch) -> tuple[Column, np.ndarray]:
    """The chunks for each sender and receiver, of which the switch is the one after all ranks."""
    operands, switch = batch.operands, batch.program.shape.gpus
    weight = np.ones(len(batch.ops))
    weight[batch.op_of_operand[operands.buffer == Buffer.PACKETS.value]] = 2
    slices = operands.role == Role.SLICE.value
    weight[batch.op_of_operand[slices]] /= operands.chunks[slices]

    code, via, rank = (
        each[batch.op_of_operand] for each in (batch.ops.code, batch.ops.via, batch.rank_of_op)
    )
    is_source, is_target = (operands.role == role.value for role in (Role.SOURCE, Role.TARGET))
    is_send = operands.role == Role.SEND.value
    summed = code == Opcode.GLRES.value
    switched = (via == Via.SWITCH.value) & (
        summed | (code == Opcode.GSTORE.value) | (code == Opcode.GSTOREPKT.value)
    )
    remote, peer = operands.rank != rank, operands.rank.astype(np.int64)
    is_first = np.arange(len(operands)) == batch.first_operand[batch.op_of_operand]
    chunks = np.where(
        is_send, operands.chunks[batch.first_operand[batch.op_of_operand]], operands.chunks
    )
    amounts, keys = [], []
    for rows, sender, receiver in (
        (is_source & remote & ~switched, peer, rank),
        ((is_send | (is_target & remote)) & ~switched, rank, peer),
        (is_source & switched, peer, switch),
        (is_target & switched, switch, peer),
        # A sum comes to the GPU that asked for it, and is sent back to be stored.
        (is_first & summed, switch, rank),
        (is_first & summed, rank, switch),
    ):
        keys.append(np.add(sender * (switch + 1), receiver)[rows])
        amounts.append(chunks[rows] * weight[batch.op_of_operand[rows]])
    return _totals(keys, amounts)


def _totals(keys: Sequence[Column], amounts: Sequence[np.ndarray]) -> tuple[Column, np.ndarray]:
    distinct, groups = np.unique(np.concatenate(keys), return_inverse=True)
    return distinct, np.bincount(groups, np.concatenate(amounts))
