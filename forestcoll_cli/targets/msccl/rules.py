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
from forestcoll_cli.targets.findings import MOST_OF_A_KIND, Faults, Findings, Kind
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


def check_unwritten(program: Program, limits: XmlRuntime, findings: Findings) -> None:
    """Checks a Program that was not read, whose blocks have the peers that their steps name."""
    operands, blocks = program.operands, len(program.blocks)
    op, block = _owners(program)
    send, receive, channel = np.full(blocks, -1), np.full(blocks, -1), np.zeros(blocks, np.int64)
    sides = [(np.flatnonzero(operands.role == Role.SEND), send)]
    sides.append((np.flatnonzero(operands.role == Role.RECEIVE), receive))
    for rows, peer in sides:
        peer[block[rows]], channel[block[rows]] = operands.rank[rows], operands.index[rows]
    peers = Peers(*spread(program.gpus.blocks), send, receive, channel, np.arange(blocks))
    faults = Faults(findings, np.zeros(len(program.ops), bool), program.place)
    for rows, peer in sides:
        named, own = operands[rows], block[rows]
        wrong = (named.rank != peer[own]) | (named.index != channel[own])
        message = "a block has one channel, and one peer in each direction"
        faults.add(wrong, Kind.INVALID, message, of=op[rows])
        wrong = (named.rank == peers.rank[own]) | (named.rank >= program.shape.gpus)
        message = "peer {} is not another rank"
        faults.add(wrong | (named.rank < 0), Kind.INVALID, message, named.rank, of=op[rows])
    check_algorithm(program, peers, limits, findings)


def check_algorithm(program: Program, peers: Peers, limits: XmlRuntime, findings: Findings) -> None:
    op, block = _owners(program)
    rows = np.flatnonzero(program.operands.role <= Role.TARGET)
    faults = Faults(findings, np.zeros(len(program.ops), bool), program.place)
    own, op, shape = program.operands[rows], op[rows], program.shape
    most, message = limits.chunks_per_step, "cnt is {}, but must be from 1 to {}"
    faults.add((own.chunks < 1) | (own.chunks > most), Kind.LIMIT, message, own.chunks, most, of=op)
    scratch = program.gpus.scratch_chunks[peers.rank[block[rows]]]
    length = np.where(own.buffer == Buffer.INPUT, shape.input_chunks, shape.output_chunks)
    length = np.where(own.buffer >= Buffer.SCRATCH, scratch, length)
    end, message = own.index + own.chunks, "it uses chunks {} to {}, but {} has {}"
    values = (own.index, end - 1, lambda row: Buffer(int(own.buffer[row])).name.lower(), length)
    faults.add((own.index < 0) | (end > length), Kind.INVALID, message, *values, of=op)
    # In a symmetric Program, some rank has each offset moved to the last period.
    moved = (own.buffer < Buffer.SCRATCH) & (length == shape.chunks)
    shift = program.chunk_shift
    index = np.where(moved, shape.chunks - shift + own.index % shift, own.index)
    most = limits.largest_offset
    faults.add(index > most, Kind.LIMIT, "offset {} is above {}", index, most, of=op)
    _check_ends(peers, limits, findings)
    if not findings:  # Or steps may lack their operands, and the ends of a connection differ.
        _check_pairing(program, peers, findings)


def _owners(program: Program) -> tuple[Column, Column]:
    """Each operand's operation and block."""
    op = np.repeat(np.arange(len(program.ops)), program.ops.operands)
    return op, np.repeat(np.arange(len(program.blocks)), program.blocks.ops)[op]


def _check_ends(peers: Peers, limits: XmlRuntime, findings: Findings) -> None:
    peers = peers[sort_order(peers.rank, peers.channel, peers.position)]
    faults, table = (
        Faults(findings, np.zeros(len(peers), bool), peers.place),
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


def _check_pairing(program: Program, peers: Peers, findings: Findings) -> None:
    """Each connection has a block at both ends, with the same sequence of `cnt`."""
    gpus, period, blocks = program.shape.gpus, program.period, len(peers)
    # Connections that are a period apart have one key. The senders' come first.
    sender, receiver = np.append(peers.rank, peers.receive), np.append(peers.send, peers.rank)
    key = packed(sender % period, (receiver - sender) % gpus, np.tile(peers.channel, 2))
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

    op, block = _owners(program)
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
