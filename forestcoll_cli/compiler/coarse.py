"""Schedules for clusters so large that a GPU has no room for a tree of every other.

Their operands are runs of neighbouring chunks. Like any candidate, each is judged by the loads that
it puts on the real links.
"""

from dataclasses import replace
from math import log

import numpy as np

from forestcoll_cli.baselines.rings.hops import has_route
from forestcoll_cli.compiler.forests import Solved, solve
from forestcoll_cli.compiler.options import Options
from forestcoll_cli.ir.collectives import Collective, Flow
from forestcoll_cli.ir.job import Job
from forestcoll_cli.ir.schedule import Medium, Schedule, Transfers
from forestcoll_cli.lower.chunk import cut_into_chunks
from forestcoll_cli.lower.merge import merge
from forestcoll_cli.solve.optimality.search import has_two_way_links
from forestcoll_cli.solve.shapes import TreeShape
from forestcoll_cli.solve.solvers import tree_solver
from forestcoll_cli.support.columns import Column, sort_order, spread
from forestcoll_cli.targets.hardware import first_misplaced_rank
from forestcoll_cli.topology.edit import subtopology
from forestcoll_cli.topology.model import Topology
from forestcoll_cli.topology.routing import Routing

FEWEST_GPUS = 257
_TREES = (256, 128)
"""A NIC carries whole trees, so with fewer its share is too uneven."""
_LONGEST_RUN = 64
_LONGEST_CHAIN = 4


def tree_counts(job: Job, topology: Topology, options: Options) -> list[int]:
    """Those of the coarse forests that a job can have, the most first."""
    suits = job.collective.has_a_tree_for_each_rank and job.is_regular and job.gpus >= FEWEST_GPUS
    if not (suits and _is_free(options)):
        return []
    if not job.collective.has_shards:
        return list(_TREES)
    runs = range(2, _LONGEST_RUN + 1) if has_two_way_links(topology) else ()
    counts = [job.gpus // run for run in runs if not job.gpus % run]
    nearest = (min(counts, key=lambda n: abs(log(n / trees))) for trees in _TREES if counts)
    return list(dict.fromkeys(nearest))


def by_planes(
    job: Job, topology: Topology, trees: int, shape: TreeShape, options: Options
) -> tuple[Solved, Schedule] | None:
    """Solves for every m-th box, and takes the others to be alike. None unless boxes divide so."""
    box, planes = _box_size(topology), job.gpus // trees
    if not box or trees <= box or trees % box or job.gpus % trees:
        return None
    ranks = np.arange(job.gpus).reshape(-1, planes, box)[:, 0].ravel().tolist()
    solved, plane = _solved(
        replace(job, gpus=trees), subtopology(topology, ranks, ()), shape, options
    )
    return solved, merge(_in_every_plane(plane, planes, box))


def with_few_roots(
    job: Job, topology: Topology, trees: int, shape: TreeShape, options: Options
) -> tuple[Solved, Schedule]:
    """Solves for the whole cluster, whatever it is like, with evenly spaced GPUs as the roots."""
    roots = np.bincount(np.arange(trees) * job.gpus // trees, minlength=job.gpus)
    solved, sparse = _solved(replace(job, shards=tuple(roots.tolist())), topology, shape, options)
    return solved, merge(sparse)


def box_for_exchange(job: Job, topology: Topology, options: Options) -> int | None:
    """The size of a box, if the job can be `exchange_by_rails`."""
    suits = job.collective.exchanges and job.is_regular and job.gpus >= FEWEST_GPUS
    if not (suits and _is_free(options) and (box := _box_size(topology))):
        return None
    routing, ranks = Routing(topology), range(job.gpus)
    pairs = ((rank, (rank + stride) % job.gpus) for stride in (box, -box) for rank in ranks)
    return box if all(has_route(routing, *pair) for pair in pairs) else None


def _is_free(options: Options) -> bool:
    return not (options.trees or options.max_depth or options.protocol == "packets")


def _solved(
    job: Job, topology: Topology, shape: TreeShape, options: Options
) -> tuple[Solved, Schedule]:
    solved = solve(tree_solver(topology, job, runtime_routes=True), 1, [shape], options)
    return solved, cut_into_chunks(solved.forest, topology, 1, job.units)


def _box_size(topology: Topology) -> int | None:
    """None unless there are several boxes, and they are equal runs of ranks."""
    is_even = len(topology.boxes) > 1 and first_misplaced_rank(topology.box_numbers) is None
    return topology.gpu_count // len(topology.boxes) if is_even else None


def _in_every_plane(plane: Schedule, planes: int, box: int) -> Schedule:
    """Box b is in plane b mod `planes`. All planes run one schedule at once, so that every round
    stays as even as it was. A chunk first passes from plane to plane along its root's rail."""

    def rank_of(member: Column, number: Column) -> Column:
        return (member // box * planes + number % planes) * box + member % box

    row, number = spread(np.full(len(plane.transfers), planes))
    rows = plane.transfers[row]
    rows = replace(rows, hub=rank_of(rows.hub, number), spoke=rank_of(rows.spoke, number))
    rows = rows[sort_order(plane.transfers.star[row], number)]

    # A chain costs no bandwidth. A binary tree is shorter, and has some GPUs send one chunk more.
    fan = 1 if planes <= _LONGEST_CHAIN else 2
    child, root = np.divmod(np.arange(plane.period, planes * plane.period), plane.period)
    level = child - 1 if fan == 1 else np.log2(child + 1).astype(int) - 1
    first = root % box * planes // box
    ends = rank_of(root, first + (child - 1) // fan), rank_of(root, first + child)
    across = Transfers.of(level, False, Medium.NETWORK, root, *ends)
    stages = []
    for flow in plane.collective.flows:
        own = rows[rows.reduces == (flow is Flow.REDUCE)]
        own = replace(own, step=own.step - own.step.min())
        inward = replace(across, reduces=1 + across.reduces).backwards()
        stages += [own, inward] if flow is Flow.REDUCE else [across, own]
    return replace(plane, gpu_count=planes * plane.gpu_count, transfers=Transfers.in_turn(stages))


def exchange_by_rails(gpus: int, box: int) -> Schedule:
    """An all-to-all in which a GPU sends all that it has for a box to its own rail's GPU there."""
    ranks = np.arange(gpus)
    turn, sender = (each.ravel() for each in np.meshgrid(ranks[::box], ranks, indexing="ij"))
    relay = (sender + turn) % gpus
    first = sender * gpus + relay - relay % box
    runs = Transfers.of(0, False, Medium.NETWORK, first, sender, relay, count=box)[turn > 0]
    row, offset = spread(np.full(len(relay), box))
    place = (relay[row] + offset) % box
    receiver = relay[row] - relay[row] % box + place
    medium = np.where(offset, Medium.BOX, Medium.LOCAL)
    singles = Transfers.of(0, False, medium, first[row] + place, relay[row], receiver)
    stages = [runs, singles[(turn[row] > 0) | (offset > 0)]]
    return Schedule(Collective.ALLTOALL, gpus, gpus, Transfers.in_turn(stages))
