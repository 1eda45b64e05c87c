"""Builds small MSCCL++ plans. An operand is text: `s3` is local, `1:s3` is on rank 1, `*:s3` is
on every rank through the switch, and `s3+2` spans two chunks."""

import re

MIB = 1 << 20
NOP = {"name": "nop"}

_OPERAND = re.compile(r"(?:(\d+|\*):)?([ios])(-?\d+)(?:\+(\d+))?")


def move(name, sources, targets, **extra):
    return {"name": name, "src_buff": sources.split(), "dst_buff": targets.split(), **extra}


def port(name, sources, targets, lane=0, **extra):
    owners = [target.split(":")[0] for target in targets.split()]
    peers = [owner if owner == "P" else int(owner) for owner in owners]
    return move(name, sources, targets, channel_type="port", peers=peers, lane=lane, **extra)


def on(name, *peers, kind="memory", lane=0, **extra):
    """A signal, wait or flush on the `lane`-th channel to each peer."""
    return {"name": name, "channel_type": kind, "peers": list(peers), "lane": lane, **extra}


def release(*ids):
    return {"name": "sem_release", "semaphore_ids": list(ids)}


def acquire(*ids):
    return {"name": "sem_acquire", "semaphore_ids": list(ids)}


def barrier(blocks, number=0):
    return {"name": "barrier", "barrier_id": number, "num_threadblocks": blocks}


def pipeline(*ops, unit=1024, chunks=1):
    context = {"unit_size": unit, "num_chunks": chunks}
    return {"name": "pipeline", "iter_context": context, "ops": list(ops)}


def meet(*peers, prefix="", **channel):
    """A handshake, with the nops that make it cover the whole block."""
    signal, wait = (on(prefix + name, *peers, **channel) for name in ("signal", "wait"))
    return [NOP, signal, wait, NOP]


def plan(collective, blocks_of, gpus=2, chunks=None, scratch=0, semaphores=(), **header):
    """`blocks_of(rank)` gives lists of operations; channels and buffers are wired to suit."""
    chunks = chunks or gpus
    inputs = chunks // gpus if collective in ("allgather", "gather") else chunks
    outputs = chunks // gpus if collective in ("reducescatter", "scatter") else chunks
    return {
        "name": "test",
        "collective": collective,
        "protocol": "Simple",
        "inplace": False,
        "max_message_size": 16 * MIB,
        **header,
        "gpus": [
            {
                "id": rank,
                "input_chunks": inputs,
                "output_chunks": outputs,
                "scratch_chunks": scratch,
                "semaphores": [{"init_value": value} for value in semaphores],
                **_Gpu(gpus).wire(blocks_of(rank)),
            }
            for rank in range(gpus)
        ],
    }


def _position(table, entry):
    if entry not in table:
        table.append(entry)
    return table.index(entry)


class _Gpu:
    def __init__(self, gpus):
        self.group = {"size": gpus, "ranks": list(range(gpus))}
        self.peers = {"memory": [], "port": []}
        self.switched = []
        self.remotes = []

    def wire(self, blocks):
        threadblocks = [self.block(number, ops) for number, ops in enumerate(blocks)]
        channels = [{"channel_type": k, "connected_to": v} for k, v in self.peers.items()]
        channels += [
            {"channel_type": "switch", "buffer_type": buffer, "rank_groups": [self.group]}
            for buffer in self.switched
        ]
        return {"channels": channels, "remote_buffers": self.remotes, "threadblocks": threadblocks}

    def block(self, number, ops):
        self.channel_ids = {"memory": [], "port": [], "switch": []}
        self.buffer_ids = {"memory": [], "port": []}
        return {
            "id": number,
            "ops": [self.op(op) for op in ops],
            "channels": [
                {"channel_type": kind, "channel_ids": ids}
                for kind, ids in self.channel_ids.items()
                if ids
            ],
            "remote_buffer_refs": [
                {"access_channel_type": kind, "remote_buffer_ids": ids}
                for kind, ids in self.buffer_ids.items()
                if ids
            ],
        }

    def op(self, op):
        op = dict(op)
        if "ops" in op:
            op["ops"] = [self.op(inner) for inner in op["ops"]]
        if "peers" in op:
            kind, lane = op["channel_type"], op.pop("lane")
            op["channel_ids"] = [self.channel(kind, peer, lane) for peer in op.pop("peers")]
        for key in ("src_buff", "dst_buff"):
            if key in op:
                op[key] = [self.operand(text, op) for text in op[key]]
        return op

    def channel(self, kind, peer, lane):
        listed = self.peers[kind]
        listed += [peer] * (lane + 1 - listed.count(peer))
        number = [n for n, other in enumerate(listed) if other == peer][lane]
        return _position(self.channel_ids[kind], number)

    def operand(self, text, op):
        owner, buffer, index, size = _OPERAND.fullmatch(text).groups()
        span = {"index": int(index), "size": int(size or 1)}
        if owner is None:
            return {"type": buffer, **span}
        if owner == "*":
            op["channel_type"] = "switch"
            number = _position(self.switched, buffer)
            return {"switch_channel_id": _position(self.channel_ids["switch"], number), **span}
        kind = op.setdefault("channel_type", "memory")
        remote = {"rank": int(owner), "type": buffer, "access_channel_types": [kind]}
        number = _position(self.remotes, remote)
        return {"buffer_id": _position(self.buffer_ids[kind], number), **span}


def exchange(*middle, collective="allgather", **options):
    """Two GPUs, a block each: a handshake, `middle` and a handshake. In operands, `R` is the rank
    and `P` its peer."""

    def blocks_of(rank):
        return [[*meet(1 - rank), *(for_rank(op, rank) for op in middle), *meet(1 - rank)]]

    return plan(collective, blocks_of, **options)


def pair(*blocks, collective="allgather", **options):
    """Two GPUs with the same blocks, written with `R` and `P`."""
    return plan(
        collective, lambda rank: [[for_rank(op, rank) for op in ops] for ops in blocks], **options
    )


def for_rank(value, rank):
    if isinstance(value, dict):
        return {key: for_rank(inner, rank) for key, inner in value.items()}
    if isinstance(value, list):
        return [for_rank(inner, rank) for inner in value]
    if value == "P":
        return 1 - rank
    if isinstance(value, str):
        return value.replace("R", str(rank)).replace("P", str(1 - rank))
    return value


def box_ring_allreduce(boxes, per_box, lanes=1, hops_per_block=8):
    """Pipelined and in place: sum within the box, around a ring of ports, and back again."""
    gpus = boxes * per_box

    def blocks_of(rank):
        box, seat = divmod(rank, per_box)
        mates = [box * per_box + other for other in range(per_box) if other != seat]
        after, before = (rank + per_box) % gpus, (rank - per_box) % gpus
        blocks = []

        def chunk(lane, hop):
            return (((box - hop) % boxes) * per_box + seat) * lanes + lane

        def add_block(body, opening=(), closing=()):
            blocks.append([*opening, pipeline(*body), *closing])

        parts = range(0, boxes, hops_per_block)
        for lane in range(lanes):
            for part, first in enumerate(parts):
                tag = lane * len(parts) + part
                box_sum, ring_sum, ring_copy, box_copy = [], [], [], []
                for hop in range(first, min(first + hops_per_block, boxes)):
                    c, late = chunk(lane, hop), chunk(lane, hop - 1)
                    summed, arrived = (2 * (lane * boxes + hop) + n for n in (0, 1))
                    addends = " ".join(f"{mate}:i{c}" for mate in mates)
                    box_sum += [move("rre", f"i{c} {addends}", f"i{c}"), NOP, release(summed)]
                    ring_sum.append(acquire(summed))
                    link = {"lane": 2 * (lane * boxes + hop)}
                    earlier = {"kind": "port", "lane": link["lane"] - 2}
                    if hop:
                        ring_sum += [on("wait", before, **earlier), NOP]
                        ring_sum += [move("re", f"i{c} s{c}", f"i{c}"), NOP]
                        ring_copy.append(on("wait", before, kind="port", lane=link["lane"] - 1))
                    else:
                        ring_copy.append(acquire(2 * lanes * boxes + lane))
                    if hop < boxes - 1:
                        ring_sum.append(port("pws", f"i{c}", f"{after}:s{c}", **link))
                        forward = f"i{late}", f"{after}:i{late}"
                        ring_copy.append(port("pws", *forward, lane=link["lane"] + 1))
                    else:
                        ring_sum.append(release(2 * lanes * boxes + lane))
                    ring_copy.append(release(arrived))
                    copies = f"i{late} " * len(mates), " ".join(f"{m}:i{late}" for m in mates)
                    box_copy += [acquire(arrived), NOP, move("put", *copies)]
                add_block(box_sum, opening=meet(*mates, lane=2 * tag))
                add_block(ring_sum)
                last = {"kind": "port", "lane": 2 * lanes * boxes + tag}
                receipt = [NOP, on("signal", before, **last), on("wait", after, **last)]
                add_block(ring_copy, closing=receipt)
                add_block(box_copy, closing=meet(*mates, lane=2 * tag + 1))
        return blocks

    chunks = gpus * lanes
    semaphores = [0] * (lanes * (2 * boxes + 1))
    return plan("allreduce", blocks_of, gpus, chunks, chunks, semaphores, inplace=True)
