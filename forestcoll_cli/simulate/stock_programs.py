"""NCCL's ring and tree kernels as Programs. They are for timing: operands name no real places."""

from collections import defaultdict
from collections.abc import Sequence

from forestcoll_cli.baselines.job import Edge
from forestcoll_cli.baselines.tours import Ring
from forestcoll_cli.collectives import Collective
from forestcoll_cli.targets.program import Block, Buffer, Connection, Gpu, Program, Shape, Step

_RING_STEPS = {
    Collective.ALLGATHER: ("cs", "rcs", "r"),
    Collective.REDUCESCATTER: ("s", "rrs", "rrc"),
    Collective.ALLREDUCE: ("s", "rrs", "r"),
    Collective.BROADCAST: ("cs", "rcs", "r"),
    Collective.REDUCE: ("s", "rrs", "rrc"),
}
"""What a chunk meets at its first GPU, on its way, and at its last."""
_READS_INPUT = ("s", "cs", "rrs", "rrc", "rrcs")
_WRITES_OUTPUT = ("cs", "r", "rcs", "rrc", "rrcs")


def ring_program(
    collective: Collective, rings: Sequence[Ring], root: int, fifo_slots: int, hops: int
) -> Program:
    """A block on each GPU for each of `rings`, which receives, sums and sends in one step.

    A chunk makes `hops` hops in each pass, which is one fewer than the GPUs in a whole collective.
    """
    gpus, (first, middle, last) = len(rings[0]), _RING_STEPS[collective]
    blocks: list[list[Block]] = [[] for _ in range(gpus)]
    for channel, ring in enumerate(rings):
        start = ring.index(root) + (collective is Collective.REDUCE)
        for place, rank in enumerate(ring):
            source = Connection(ring[place - 1], rank, channel)
            sink = Connection(rank, ring[(place + 1) % gpus], channel)
            if collective.has_root:
                name = {0: first, hops: last}.get((place - start) % gpus, middle)
                blocks[rank].append((_ring_step(name, source, sink),))
            else:
                blocks[rank] += _circulating_blocks(collective, source, sink, hops)
    chunks = len(rings) * (1 if collective.has_root else gpus)
    return _program(collective, blocks, chunks, fifo_slots)


def _circulating_blocks(
    collective: Collective, source: Connection, sink: Connection, hops: int
) -> list[Block]:
    """The last step, which sends nothing, runs beside the others.

    Real channels drift apart, so that some send while others take that step. Simulated ones would
    take it all at once and idle the links, a loss that a link's efficiency already includes.
    """
    first, middle, last = _RING_STEPS[collective]
    names = [first, *[middle] * (hops - 1)]
    if collective is Collective.ALLREDUCE:
        names += ["rrcs", *["rcs"] * (hops - 1)]
    steps = {name: _ring_step(name, source, sink) for name in set(names)}
    last_source, last_sink = (each._replace(channel=~each.channel) for each in (source, sink))
    sending = (*map(steps.__getitem__, names[:-1]), _ring_step(names[-1], source, last_sink))
    return [sending, (_ring_step(last, last_source, sink),)]


def _ring_step(name: str, source: Connection, sink: Connection) -> Step:
    receive, send = source if name.startswith("r") else None, sink if name.endswith("s") else None
    return _step(sink.sender, name, receive, send)


def tree_program(trees: Sequence[Sequence[Edge]], fifo_slots: int) -> Program:
    """Each channel sums upwards in one block and copies downwards in another.

    A Step has one peer on each side, so every child but one gets two more blocks.
    """
    gpus = len(trees[0]) + 1
    blocks: list[list[Block]] = [[] for _ in range(gpus)]
    for channel, edges in enumerate(trees):
        parents, children = {child: parent for _, parent, child in edges}, defaultdict(list)
        for _, parent, child in edges:
            children[parent].append(child)
        for rank, own in enumerate(blocks):
            steps = _tree_steps(rank, parents.get(rank), children[rank], channel, len(own))
            own += [(step,) for step in steps]
    return _program(Collective.ALLREDUCE, blocks, len(trees), fifo_slots)


def _tree_steps(
    rank: int, parent: int | None, children: list[int], channel: int, first_block: int
) -> list[Step]:
    def hears(peer: int | None) -> Connection | None:
        return None if peer is None else Connection(peer, rank, channel)

    def tells(peer: int | None) -> Connection | None:
        return None if peer is None else Connection(rank, peer, channel)

    # The chain's next GPU is the last child.
    child, others = children[-1] if children else None, children[:-1]
    steps = [_step(rank, "r", hears(other), None) for other in others]
    summed = [first_block + number for number in range(len(others))]
    if parent is None:
        steps.append(_step(rank, "rrcs", hears(child), tells(child), summed))
    else:
        steps.append(_step(rank, "rrs" if children else "s", hears(child), tells(parent), summed))
        steps.append(_step(rank, "rcs" if children else "r", hears(parent), tells(child)))
    holder = first_block + len(steps) - 1
    return steps + [_step(rank, "s", None, tells(other), [holder]) for other in others]


def _step(
    rank: int,
    name: str,
    receive: Connection | None,
    send: Connection | None,
    after: Sequence[int] = (),
) -> Step:
    sources = ((rank, Buffer.INPUT, 0),) if name in _READS_INPUT else ()
    target = (rank, Buffer.OUTPUT, 0) if name in _WRITES_OUTPUT else None
    return Step("", name, sources, target, 1, receive, send, tuple((block, 0) for block in after))


def _program(
    collective: Collective, blocks: list[list[Block]], chunks: int, fifo_slots: int
) -> Program:
    gpus = tuple(Gpu(rank, 0, tuple(own)) for rank, own in enumerate(blocks))
    return Program(Shape(collective.value, len(gpus), chunks, chunks), gpus, fifo_slots)
