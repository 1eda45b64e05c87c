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
    gpus = len(rings[0])
    blocks: list[list[Block]] = [[] for _ in range(gpus)]
    for channel, ring in enumerate(rings):
        start = ring.index(root) + (collective is Collective.REDUCE)
        for place, rank in enumerate(ring):
            source = Connection(ring[place - 1], rank, channel)
            sink = Connection(rank, ring[(place + 1) % gpus], channel)
            block: Block = ()
            for name, count in _ring_steps(collective, hops, (place - start) % gpus):
                receive = source if name.startswith("r") else None
                block += (_step(rank, name, receive, sink if name.endswith("s") else None),) * count
            blocks[rank].append(block)
    return _program(
        collective, blocks, len(rings) * (1 if collective.has_root else gpus), fifo_slots
    )


def _ring_steps(collective: Collective, hops: int, place: int) -> list[tuple[str, int]]:
    if collective is Collective.ALLREDUCE:
        return [("s", 1), ("rrs", hops - 1), ("rrcs", 1), ("rcs", hops - 1), ("r", 1)]
    first, middle, last = _RING_STEPS[collective]
    if collective.has_root:
        return [(first if place == 0 else last if place == hops else middle, 1)]
    return [(first, 1), (middle, hops - 1), (last, 1)]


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
