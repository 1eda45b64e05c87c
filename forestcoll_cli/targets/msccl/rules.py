"""The bounds and the pairing that every runtime demands of XML, checked on its Program."""

from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from forestcoll_cli.ir.program import Buffer, Program, Role
from forestcoll_cli.support.columns import (
    Column,
    Table,
    occurrences,
    offsets,
    packed,
    run_positions,
    run_starts,
    sort_order,
    spread,
)
from forestcoll_cli.targets.batches import Batch
from forestcoll_cli.targets.faults import Faults
from forestcoll_cli.targets.findings import MOST_OF_A_KIND, Findings, Kind
from forestcoll_cli.targets.runtimes import XmlRuntime


@dataclass(frozen=True, eq=False)
class Peers(Table):
    """A row for each block."""

    rank: Column
    number: Column
    send: Column
    receive: Column
    """These two are ranks, or -1."""
    channel: Column
    position: Column
    """In the file."""

    def place(self, block: int) -> str:
        return f"rank {self.rank[block]} block {self.number[block]}"


def check_algorithm(program: Program, peers: Peers, limits: XmlRuntime, findings: Findings) -> None:
    batch = Batch(program, 0, program.period)
    op = batch.op_of_operand
    rows = np.flatnonzero(program.operands.role <= Role.TARGET)
    faults = batch.faults(findings)
    own, op, shape = program.operands[rows], op[rows], program.shape
    most, message = limits.chunks_per_step, "cnt is {}, but must be from 1 to {}"
    faults.add((own.chunks < 1) | (own.chunks > most), Kind.LIMIT, message, own.chunks, most, of=op)
    scratch = program.gpus.scratch_chunks[batch.rank_of_op[op]]
    length = np.where(own.buffer == Buffer.INPUT, shape.input_chunks, shape.output_chunks)
    length = np.where(own.buffer >= Buffer.SCRATCH, scratch, length)
    end, message = own.index + own.chunks, "it uses chunks {} to {}, but {} has {}"
    values = (own.index, end - 1, lambda row: Buffer(int(own.buffer[row])).name.lower(), length)
    faults.add((own.index < 0) | (end > length), Kind.INVALID, message, *values, of=op)
    most = limits.largest_offset
    faults.add(own.index > most, Kind.LIMIT, "offset {} is above {}", own.index, most, of=op)
    _check_ends(peers, limits, findings)
    if not findings:  # Or steps may lack their operands, and the ends of a connection differ.
        _check_pairing(batch, peers, findings)


def _check_ends(peers: Peers, limits: XmlRuntime, findings: Findings) -> None:
    peers = peers[sort_order(peers.rank, peers.channel, peers.position)]
    faults, table = (
        Faults(findings, len(peers), peers.place),
        limits.peers_per_channel + 1,
    )
    first = np.arange(len(peers)) - run_positions(run_starts(peers.rank, peers.channel))
    for role, peer, way in (("sending", peers.send, "to"), ("receiving", peers.receive, "from")):
        before = offsets(np.minimum(peer + 1, 1))[:-1]
        message = "it comes after {} {} blocks on channel {}, and overruns their table"
        faults.add(before - before[first] >= table, Kind.LIMIT, message, table, role, peers.channel)
        wrong = (peer >= 0) & (occurrences(first, peer) > 0)
        message = "it and another block are both {} on channel {} {} rank {}"
        faults.add(wrong, Kind.PAIRING, message, role, peers.channel, way, peer)


def _check_pairing(batch: Batch, peers: Peers, findings: Findings) -> None:
    """Each connection has a block at both ends, with the same sequence of `cnt`."""
    program, blocks = batch.program, len(peers)
    # Each block has two ends. The sending ones come first.
    sender, receiver = np.append(peers.rank, peers.receive), np.append(peers.send, peers.rank)
    key = packed(sender, (receiver - sender) % program.shape.gpus, np.tile(peers.channel, 2))
    ends = np.flatnonzero(np.minimum(sender, receiver) >= 0)
    ends = ends[np.argsort(key[ends], kind="stable")]
    pairs = np.flatnonzero(np.diff(key[ends]) == 0)

    def connection(end: int) -> str:
        return (
            f"channel {peers.channel[end % blocks]} from rank {sender[end]} to rank {receiver[end]}"
        )

    for end in np.delete(ends, np.append(pairs, pairs + 1))[:MOST_OF_A_KIND]:
        verb = "receives" if end < blocks else "sends"
        message = f"{peers.place(end % blocks)}: no block {verb} on {connection(end)}"
        findings.add(Kind.PAIRING, message)

    op, block = batch.op_of_operand, batch.block_of_op[batch.op_of_operand]
    rows = [np.flatnonzero(program.operands.role == role) for role in (Role.SEND, Role.RECEIVE)]
    steps = op[np.concatenate(rows)]
    chunks = program.operands.chunks[program.first_operand[steps]]
    counts = np.bincount(np.append(block[rows[0]], blocks + block[rows[1]]), minlength=2 * blocks)
    first, near, far = np.cumsum(counts) - counts, ends[pairs], ends[pairs + 1]
    pair, position = spread(np.minimum(counts[near], counts[far]))
    wrong = counts[near] != counts[far]
    wrong[pair[chunks[first[near[pair]] + position] != chunks[first[far[pair]] + position]]] = True

    def transfer(end: int, row: int | None, verb: str) -> str:
        if row is None:
            return f"{peers.place(end % blocks)} {verb} nothing more"
        return f"{program.place(steps[row])} {verb} cnt {chunks[row]}"

    for one, other in zip(near[wrong][:MOST_OF_A_KIND], far[wrong], strict=False):
        both = zip_longest(*(range(first[end], first[end] + counts[end]) for end in (one, other)))
        send, receive = next((a, b) for a, b in both if None in (a, b) or chunks[a] != chunks[b])
        sent, received = transfer(one, send, "sends"), transfer(other, receive, "receives")
        findings.add(Kind.PAIRING, f"on {connection(one)}, {sent} but {received}")
