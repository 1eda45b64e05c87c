"""Cutting the buffer into chunks, and sending each along one tree."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from math import gcd

from forestcoll_cli.collectives import Collective, Flow
from forestcoll_cli.forest.job import Job
from forestcoll_cli.forest.model import Forest, Tree, hops_to_root
from forestcoll_cli.lower.paths import Boxes, along_paths, signals
from forestcoll_cli.lower.schedule import Medium, Schedule, Transfer
from forestcoll_cli.topology.model import Topology

_GOLDEN = 0.618


def lower(forest: Forest, topology: Topology, trees_per_root: int, chunks: int) -> Schedule:
    """The schedule of a spelled-out forest whose shares are multiples of 1 / (units x k).

    If `chunks` is not a multiple of that many trees, some carry one more than others. Only
    allreduce can do that, having no shards, and so it can serve powers of two on any GPU count.
    """
    job, boxes = forest.job, [gpu.box for gpu in topology.gpus]
    if job.collective is Collective.BARRIER:
        return Schedule(job.collective, job.gpus, 1, tuple(signals(forest, boxes)))
    blank = _blank(job, chunks)
    if job.collective.is_personal:
        return replace(blank, transfers=tuple(along_paths(forest, blank, boxes)))
    return replace(blank, transfers=_along_trees(forest, job.units * trees_per_root, chunks, boxes))


def _blank(job: Job, chunks: int) -> Schedule:
    """A schedule without transfers, whose parts are in the job's proportions."""
    size, sends = job.size or 1, () if job.sends is None else job.sends.T.tolist()
    return Schedule(
        job.collective,
        job.gpus,
        chunks,
        transfers=(),
        root=job.root or 0,
        shards=tuple(shard * chunks // size for shard in job.shards),
        sends=tuple((one, other, amount * chunks // size) for one, other, amount in sends),
    )


def _along_trees(forest: Forest, count: int, chunks: int, boxes: Boxes) -> tuple[Transfer, ...]:
    dealt = _deal(chunks, count)
    by_step: dict[tuple[int, bool], list[Transfer]] = defaultdict(list)
    for number, phase in enumerate(forest.phases):
        position = 0
        for tree in phase.trees:
            start, position = position, position + int(tree.share * count)
            for hops, medium, hub, spokes in _stars(forest, phase.flow, tree, boxes):
                # A reduction is a broadcast played backwards, so its deepest stars come first.
                in_phase = hops if phase.flow is Flow.BROADCAST else forest.depth - 1 - hops
                step = number * forest.depth + in_phase
                # A reduction takes in its own box first, which need not wait for the network.
                by_step[step, (medium is Medium.BOX) == (phase.flow is Flow.BROADCAST)] += [
                    Transfer(step, phase.flow, medium, chunk, hub, spokes)
                    for chunk in range(dealt[start], dealt[position])
                ]
    return tuple(transfer for key in sorted(by_step) for transfer in by_step[key])


def _deal(chunks: int, trees: int) -> list[int]:
    """Where each tree's run of chunks starts. Odd ones are scattered over rails and boxes."""
    each, odd = divmod(chunks, trees)
    stride = round(trees * _GOLDEN)
    while gcd(stride, trees) != 1:
        stride += 1
    favoured = {turn * stride % trees for turn in range(odd)}
    starts = [0]
    for tree in range(trees):
        starts.append(starts[-1] + each + (tree in favoured))
    return starts


def _stars(
    forest: Forest, flow: Flow, tree: Tree, boxes: Boxes
) -> Iterator[tuple[int, Medium, int, tuple[int, ...]]]:
    """Each inner GPU's depth and children, those in its box apart from those outside."""
    edges = forest.edges(flow, tree)
    hops = hops_to_root(edges, tree.root).tolist()
    children: dict[tuple[int, bool], list[int]] = defaultdict(list)
    for parent, child in zip(*edges.tolist(), strict=True):
        children[parent, boxes[parent] == boxes[child]].append(child)
    for (hub, in_box), spokes in children.items():
        # Each hub starts with the GPU after it, so that hubs do not all turn to one GPU at once.
        spokes.sort(key=lambda spoke: (spoke - hub) % len(boxes))
        yield hops[hub], Medium.BOX if in_box else Medium.NETWORK, hub, tuple(spokes)
