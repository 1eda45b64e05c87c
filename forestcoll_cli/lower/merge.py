"""The merge pass: neighbouring shards travel as one operand, so operations stay few at any scale.

A GPU spends operations on every tree, so on a large cluster only every m-th GPU is a root, and
its trees carry the shards of m ranks. In an allgather those shards first climb the tree to its
root. In a reduce-scatter their sums descend from it at the end. An allreduce has no shards, and
needs neither.

Before: a Schedule for `merged_job`, with one chunk for each root.
After: a regular Schedule with one chunk for each rank, or for an allreduce each root.
"""

from dataclasses import replace

import numpy as np

from forestcoll_cli.collectives import Collective
from forestcoll_cli.forest.job import Job
from forestcoll_cli.lower.schedule import Medium, Schedule, Transfers


def merged_job(job: Job, roots: int) -> Job:
    """The job in which so many evenly spaced ranks have all the data."""
    weights = np.bincount(np.arange(roots) * job.gpus // roots, minlength=job.gpus)
    return replace(job, shards=tuple(weights.tolist()))


def merge(schedule: Schedule) -> Schedule:
    if schedule.collective is Collective.ALLREDUCE:
        return replace(schedule, shards=())
    run, trees = schedule.gpu_count // schedule.chunks, schedule.transfers
    runs = replace(trees, chunk=trees.chunk * run, count=trees.count * run)
    climb = _climb(trees, schedule.period, run, schedule.gpu_count)
    if schedule.collective is Collective.ALLGATHER:
        stages = [climb, replace(runs, step=runs.step + climb.step[-1] + 1)]
    else:
        step = runs.step[-1] + 1 + climb.step[-1] - climb.step
        stages = [runs, replace(climb, step=step, hub=climb.spoke, spoke=climb.hub)[::-1]]
    transfers = Transfers.concatenate(stages)
    return replace(schedule, chunks=schedule.gpu_count, transfers=transfers, shards=())


def _climb(trees: Transfers, shards: int, run: int, gpus: int) -> Transfers:
    """The first so many shards' hops to their roots. A root's own only moves within its GPU."""
    edge_into = np.full((shards // run, gpus), -1)
    edge_into[trees.chunk, trees.spoke] = np.arange(len(trees))
    roots = np.arange(0, shards, run)
    hops = [Transfers.of(0, False, Medium.LOCAL, roots, roots, roots)]
    shard = holder = np.arange(shards)
    while (on_the_way := (edge := edge_into[shard // run, holder]) >= 0).any():
        shard, edges = shard[on_the_way], trees[edge[on_the_way]]
        holder = edges.hub
        hops.append(Transfers.of(len(hops), False, edges.medium, shard, edges.spoke, holder))
    return Transfers.concatenate(hops)
