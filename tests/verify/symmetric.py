"""Small plans whose boxes are all alike, and mutations that keep them so."""

import copy
import json
import random
import re
from dataclasses import replace

from verify.plans import NOP, acquire, meet, move, on, pipeline, plan, port, release
from verify.programs import parse

from forestcoll_cli.targets.runtimes import RUNTIMES

SLOT = 64
SLOTS = 16
RUNTIME = replace(RUNTIMES["mscclpp"], shared_scratch_bytes=SLOT * SLOTS)
"""With slots this small, every size up to several passes can be executed."""


def two_stage_allgather(boxes, run, spacing=None):
    """Each box gathers its chunks one by one. Then they go round a ring in runs, and come home."""
    gpus = boxes * run

    def blocks_of(rank):
        box, seat = divmod(rank, run)
        right, left = (box * run + (seat + n) % run for n in (1, -1))
        after, before = (rank + run) % gpus, (rank - run) % gpus
        first = [move("copy", "i0", f"o{rank}")]
        for hop in range(run - 1):
            sent, got = (box * run + (seat - hop - n) % run for n in (0, 1))
            first += [on("rlxwait", right, lane=1), NOP, move("put", f"o{sent}", f"{right}:s0")]
            first += [NOP, on("signal", right), on("wait", left), NOP]
            first += [move("copy", "s0", f"o{got}"), NOP, on("rlxsignal", left, lane=1)]
        sending, receiving = [], []
        outbox, inbox = (f"s{1 + n * (spacing or run)}+{run}" for n in (0, 1))
        credit = {"kind": "port", "lane": 1}
        for hop in range(boxes):
            sent, got = (f"o{(box - hop - n) % boxes * run}+{run}" for n in (0, 1))
            sending += [acquire(2)] * (hop > 0) + [on("wait", after, **credit), NOP]
            sending += [move("copy", sent, outbox), NOP, port("pws", outbox, f"{after}:{inbox}")]
            receiving += [on("wait", before, kind="port"), NOP, move("copy", inbox, got), NOP]
            receiving += [on("signal", before, **credit)] + [release(2)] * (hop < boxes - 1)
        ending = on("rlxwait", right, lane=1), release(0)
        return [
            [on("rlxsignal", left, lane=1), pipeline(*first, unit=SLOT), *ending],
            [acquire(0), pipeline(*sending, unit=SLOT, chunks=run), on("wait", after, **credit)],
            [on("signal", before, **credit), pipeline(*receiving, unit=SLOT, chunks=run)],
        ]

    options = {"scratch": SLOTS, "semaphores": [0] * 3, "reuse_resources": True}
    return "allgather", blocks_of, gpus, run, options


def ring_allreduce(gpus):
    """In place, so that totals from across the ring overwrite the addends."""

    def blocks_of(rank):
        after, before, body = (rank + 1) % gpus, (rank - 1) % gpus, []
        for hop in range(2 * gpus - 2):
            sent, got = (f"i{(rank - hop - n) % gpus}" for n in (0, 1))
            if hop < gpus - 1:
                body += [port("pws", sent, f"{after}:s{hop}"), on("wait", before, kind="port")]
                body += [NOP, move("re", f"s{hop} {got}", got), NOP]
            else:
                body += [port("pws", sent, f"{after}:{sent}"), on("wait", before, kind="port")]
        greeting = meet(after, before, kind="port", lane=1)
        return [[*greeting, pipeline(*body, unit=SLOT), *greeting]]

    return "allreduce", blocks_of, gpus, 1, {"scratch": gpus, "inplace": True}


def packet_reducescatter(gpus):
    def blocks_of(rank):
        peers = {n: (rank + n + 1) % gpus for n in range(gpus - 1)}
        sends = [move("ppkt", f"i{peer}", f"{peer}:s{n}") for n, peer in peers.items()]
        addends = " ".join(f"s{n}" for n in peers)
        return [sends, [move("repkt", f"i{rank} {addends}", "o0")]]

    options = {"scratch": 8, "protocol": "LL", "use_double_scratch_buffer": True}
    return "reducescatter", blocks_of, gpus, 1, options


def build(family, seed=None):
    """The whole Program, and its first period. With a seed, one seat of each box is mutated."""
    collective, blocks_of, gpus, period, options = family

    def mutated(rank):
        blocks = json.loads(json.dumps(blocks_of(rank)))
        if seed is not None and rank % period == seed % period:
            _mutate(blocks, random.Random(seed), gpus, period)
        return blocks

    whole = parse(json.dumps(plan(collective, mutated, gpus, **options)).encode(), "plan", RUNTIME)
    listed = whole.first_ranks(period)
    assert listed.expanded() == whole
    return whole, listed


def _mutate(blocks, chance, gpus, period):
    lists = blocks + [op["ops"] for block in blocks for op in block if "ops" in op]
    places = [(ops, n) for ops in lists for n, op in enumerate(ops) if "ops" not in op]
    ops, n = chance.choice(places)
    op = ops[n]
    if chance.random() < 0.5:
        home = ops if "src_buff" in op or chance.random() < 0.5 else chance.choice(lists)
        home.insert(max(0, n + chance.choice((-3, -2, -1, 1, 2))), ops.pop(n))
    elif op == NOP:
        del ops[n]
    elif op["name"] in ("signal", "wait"):
        op["name"] = "rlx" + op["name"]
    elif "src_buff" in op and chance.random() < 0.7:
        operands = op[chance.choice(("src_buff", "dst_buff"))]
        step = {"s": 1, "i": period, "o": period}
        operands[0] = re.sub(
            r"([ios])(\d+)", lambda m: f"{m[1]}{(int(m[2]) + step[m[1]]) % gpus}", operands[0]
        )
    else:
        ops.insert(chance.randrange(len(ops)), copy.deepcopy(op))
