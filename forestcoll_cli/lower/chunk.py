"""The chunk pass: cuts the buffer into chunks, and sends each along one tree or path.

Before: a Forest whose shares are multiples of 1 / (units x k).
After: a Schedule of single chunks that does the collective, and has the forest's symmetry as far
as that keeps every GPU's place in its box.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from math import gcd, lcm

import numpy as np

from forestcoll_cli.ir.collectives import Flow
from forestcoll_cli.ir.forest.model import Forest, hops_to_root
from forestcoll_cli.ir.job import Job
from forestcoll_cli.ir.schedule import Medium, Schedule, Transfers, medium_between
from forestcoll_cli.lower.buffers import parts_of
from forestcoll_cli.support.columns import Column, offsets, sort_order, spread
from forestcoll_cli.topology.model import Topology

_GOLDEN = 0.618
_NOTHING = Transfers.of(*np.empty((6, 0)))


def cut_into_chunks(
    forest: Forest, topology: Topology, trees_per_root: int, chunks: int
) -> Schedule:
    """If `chunks` is not a multiple of the number of trees, some carry one more than others.

    Only allreduce can do that, having no shards, and so it serves powers of two on any GPU count.
    """
    job, boxes = forest.job, np.array(topology.box_numbers)
    if not job.collective.moves_data:
        return Schedule(job.collective, job.gpus, 1, _signals(forest, boxes))
    blank = _blank(job, chunks)
    if job.collective.is_personal:
        return replace(blank, transfers=_along_paths(forest.expanded(), blank, boxes))
    trees = job.units * trees_per_root
    period = job.gpus if chunks % trees else _period(forest, boxes)
    transfers = Transfers.concatenate(
        [_NOTHING, *_along_trees(forest, trees, chunks, period, boxes)]
    )
    # A reduction takes in its own box first, which need not wait for the network.
    late = (transfers.medium == Medium.BOX) != transfers.reduces
    # Each hub starts with the GPU after it, so that hubs do not all turn to one GPU at once.
    turn = (transfers.spoke - transfers.hub) % job.gpus
    order = sort_order(transfers.step, late, transfers.chunk, transfers.hub, turn)
    return replace(blank, transfers=transfers[order], copies=job.gpus // period)


def subdivided(schedule: Schedule, lanes: int) -> Schedule:
    """The same schedule of single chunks, each cut into `lanes` that travel side by side."""
    if lanes == 1:
        return schedule
    row, lane = spread(np.full(len(schedule.transfers), lanes))
    finer = replace(schedule.transfers[row], chunk=schedule.transfers.chunk[row] * lanes + lane)
    return replace(
        schedule,
        chunks=schedule.chunks * lanes,
        transfers=finer[sort_order(schedule.transfers.star[row], lane)],
        shards=tuple(chunks * lanes for chunks in schedule.shards),
        sends=tuple((one, other, chunks * lanes) for one, other, chunks in schedule.sends),
    )


def _blank(job: Job, chunks: int) -> Schedule:
    """A schedule without transfers, whose parts are in the job's proportions."""
    size, sends = job.size or 1, () if job.sends is None else job.sends.T.tolist()
    return Schedule(
        job.collective,
        job.gpus,
        chunks,
        _NOTHING,
        root=job.root or 0,
        shards=tuple(shard * chunks // size for shard in job.shards),
        sends=tuple((one, other, amount * chunks // size) for one, other, amount in sends),
    )


def _period(forest: Forest, boxes: Column) -> int:
    """The least shift of all ranks that takes trees to trees, and boxes to boxes."""
    gpus = forest.gpu_count
    ranks, box = np.arange(gpus), gpus // len(np.unique(boxes))
    period = box if (boxes == boxes[ranks - ranks % box]).all() and not gpus % box else gpus
    for phase in forest.phases:
        shifts = (int(s[0]) for s in phase.symmetries if (s == (ranks + s[0]) % gpus).all())
        period = lcm(period, next(shifts, gpus))
    return period


def _along_trees(
    forest: Forest, trees: int, chunks: int, period: int, boxes: Column
) -> Iterator[Transfers]:
    """Those of each tree whose root is among the first `period` ranks."""
    dealt, depth = _deal(chunks, trees), forest.depth
    for number, phase in enumerate(forest.expanded().phases):
        position, reduces = 0, phase.flow is Flow.REDUCE
        for tree in (tree for tree in phase.trees if tree.root < period):
            start, position = position, position + int(tree.share * trees)
            hub, spoke = edges = forest.edges(phase.flow, tree)
            hops = hops_to_root(edges, tree.root)[hub]
            # A reduction is a broadcast played backwards, so its deepest stars come first.
            step = number * depth + (depth - 1 - hops if reduces else hops)
            edge, lane = spread(np.full(len(hub), dealt[position] - dealt[start]))
            medium = medium_between(boxes, hub, spoke)
            chunk = dealt[start] + lane
            yield Transfers.of(step[edge], reduces, medium[edge], chunk, hub[edge], spoke[edge])


def _deal(chunks: int, trees: int) -> Column:
    """Where each tree's run of chunks starts. Odd ones are scattered over rails and boxes."""
    each, odd = divmod(chunks, trees)
    stride = round(trees * _GOLDEN)
    while gcd(stride, trees) != 1:
        stride += 1
    return offsets(each + np.bincount(np.arange(odd) * stride % trees, minlength=trees))


def _along_paths(forest: Forest, blank: Schedule, boxes: Column) -> Transfers:
    """Step j is the j-th hop of every path."""
    parts, gpus = parts_of(blank), blank.gpu_count
    collective, root = blank.collective, np.full(len(parts), blank.root)
    sender = parts.owner if collective.to_root else root + parts.first // blank.chunks
    receiver = root if collective.to_root else parts.owner
    firsts = dict(zip((sender * gpus + receiver).tolist(), parts.first.tolist(), strict=True))
    dealt, hops = Counter[int](), []
    for source, target, share, ranks in forest.pieces():
        pair, count = source * gpus + target, int(share * blank.chunks)
        # Each sender starts with the GPU after it, so that they do not all turn to one at once.
        key = count, (target - source) % gpus, firsts[pair] + dealt[pair]
        hops += [(step, *key, *ends) for step, ends in enumerate(pairwise(ranks))]
        dealt[pair] += count
    table = np.array(hops, int).reshape(-1, 6)
    hop, place = spread(table[:, 1])
    step, _, turn, first, hub, spoke = table[hop].T
    medium = medium_between(boxes, hub, spoke)
    transfers = Transfers.of(step, False, medium, first + place, hub, spoke)
    return transfers[sort_order(step, place, turn, medium, transfers.chunk)]


def _signals(forest: Forest, boxes: Column) -> Transfers:
    signals = [
        (step, *forest.edges(phase.flow, tree)[:, 0])
        for step, phase in enumerate(forest.phases)
        for tree in phase.trees
    ]
    step, sender, receiver = np.array(signals, int).reshape(-1, 3).T
    return Transfers.of(step, False, medium_between(boxes, sender, receiver), 0, sender, receiver)
