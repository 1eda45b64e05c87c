"""Builds small MSCCL XML files."""


def step(kind, source="i0", target="o0", cnt=1, after=(-1, -1), publish=False):
    return {
        "type": kind,
        "srcbuf": source[0],
        "srcoff": source[1:],
        "dstbuf": target[0],
        "dstoff": target[1:],
        "cnt": cnt,
        "depid": after[0],
        "deps": after[1],
        "hasdep": int(publish),
    }


def block(*steps, send=-1, recv=-1, chan=0):
    return {"send": send, "recv": recv, "chan": chan, "steps": list(steps)}


def algorithm(coll, blocks_by_rank, chunks=None, scratch=0, **header):
    """A header value of None leaves the attribute out."""
    gpus = len(blocks_by_rank)
    chunks = chunks or gpus
    inputs = {"allgather": chunks // gpus, "scatter": chunks * gpus}.get(coll, chunks)
    outputs = chunks // gpus if coll.endswith("scatter") and coll != "scatter" else chunks
    outputs *= gpus if coll == "gather" else 1
    defaults = {"name": "test", "proto": "Simple", "nchannels": 32, "nchunksperloop": chunks}
    defaults |= {"ngpus": gpus, "coll": coll, "inplace": 0, "outofplace": 1}
    lines = [f"<algo{_attributes(defaults | {'minBytes': 0, 'maxBytes': 1 << 30} | header)}>"]
    for rank, blocks in enumerate(blocks_by_rank):
        lengths = {"i_chunks": inputs, "o_chunks": outputs, "s_chunks": scratch}
        lines.append(f" <gpu{_attributes({'id': rank} | lengths)}>")
        for number, entry in enumerate(blocks):
            lines.append(f"  <tb{_attributes({'id': number} | entry | {'steps': None})}>")
            for position, attributes in enumerate(entry["steps"]):
                lines.append(f"   <step{_attributes({'s': position} | attributes)}/>")
            lines.append("  </tb>")
        lines.append(" </gpu>")
    return "\n".join([*lines, "</algo>", ""])


def _attributes(values):
    return "".join(f' {key}="{value}"' for key, value in values.items() if value is not None)


def swap_allgather(cnt=1, **header):
    """Two GPUs that each send before they receive."""
    blocks = [
        [
            block(
                step("s", "i0", cnt=cnt),
                step("r", target=f"o{(1 - rank) * cnt}", cnt=cnt),
                step("cpy", "i0", f"o{rank * cnt}", cnt=cnt),
                send=1 - rank,
                recv=1 - rank,
            )
        ]
        for rank in range(2)
    ]
    return algorithm("allgather", blocks, 2 * cnt, **header)


def fused_ring(gpus):
    """The blocks of an allreduce with every fused step."""

    def steps(rank):
        kinds = ["s", *["rrs"] * (gpus - 2), "rrcs", *["rcs"] * (gpus - 2), "r"]
        chunks = [(rank - hop) % gpus for hop in range(len(kinds))]
        return [step(kind, f"i{c}", f"o{c}") for kind, c in zip(kinds, chunks, strict=True)]

    return [
        [block(*steps(rank), send=(rank + 1) % gpus, recv=(rank - 1) % gpus)]
        for rank in range(gpus)
    ]


def split_ring(gpus, lanes=1, steps_per_block=64):
    """The blocks of an in-place allreduce whose sends and receives are in different blocks."""
    hops = range(2 * gpus - 2)
    parts = [hops[first : first + steps_per_block] for first in hops[::steps_per_block]]

    def blocks_of(rank):
        blocks = []
        for lane in range(lanes):
            for number, part in enumerate(parts):
                sends, receives = [], []
                for hop in part:
                    sent, received = (f"i{(rank - hop - n) % gpus * lanes + lane}" for n in (0, 1))
                    earlier, position = divmod(hop - 1, steps_per_block)
                    feeder = (2 * (lane * len(parts) + earlier) + 1, position) if hop else (-1, -1)
                    sends.append(step("s", sent, after=feeder))
                    kind = "rrc" if hop < gpus - 1 else "r"
                    receives.append(step(kind, received, received, publish=True))
                channel = lane * len(parts) + number
                blocks.append(block(*sends, send=(rank + 1) % gpus, chan=channel))
                blocks.append(block(*receives, recv=(rank - 1) % gpus, chan=channel))
        return blocks

    return [blocks_of(rank) for rank in range(gpus)]
