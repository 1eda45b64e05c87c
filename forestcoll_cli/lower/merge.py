"""The merge pass: neighbouring shards travel as one operand, so operations stay few at any scale.

A GPU spends operations on every tree, so a large cluster gets fewer trees than it has GPUs, and
each carries the shards of m neighbouring ranks. In an allgather those shards first climb the tree
to its root. In a reduce-scatter their sums descend from it at the end. An allreduce has no shards,
and needs neither.

Before: a Schedule with one chunk and one tree for each run of m ranks, in order.
After: a regular Schedule with one chunk for each rank, or for an allreduce each tree.
"""

from dataclasses import replace

import numpy as np

from forestcoll_cli.ir.schedule import Medium, Schedule, Transfers
from forestcoll_cli.support.columns import Column


def merge(schedule: Schedule) -> Schedule:
    if not schedule.collective.has_shards:
        return replace(schedule, shards=())
    run, trees = schedule.gpu_count // schedule.chunks, schedule.transfers
    runs = replace(trees, chunk=trees.chunk * run, count=trees.count * run)
    climb = _climb(trees, schedule.period, run, schedule.gpu_count)
    if schedule.collective.gathers:
        stages = [climb, runs]
    else:
        stages = [runs, replace(climb, hub=climb.spoke, spoke=climb.hub).backwards()]
    return replace(
        schedule, chunks=schedule.gpu_count, transfers=Transfers.in_turn(stages), shards=()
    )


def _climb(trees: Transfers, shards: int, run: int, gpus: int) -> Transfers:
    """The first so many shards' hops to their roots. A root's own only moves within its GPU."""
    edge_into = np.full((shards // run, gpus), -1)
    edge_into[trees.chunk, trees.spoke] = np.arange(len(trees))
    shard: Column = np.arange(shards)
    holder = shard
    roots = shard[edge_into[shard // run, holder] < 0]
    hops = [Transfers.of(0, False, Medium.LOCAL, roots, roots, roots)]
    while (on_the_way := (edge := edge_into[shard // run, holder]) >= 0).any():
        shard, edges = shard[on_the_way], trees[edge[on_the_way]]
        holder = edges.hub
        hops.append(Transfers.of(0, False, edges.medium, shard, edges.spoke, holder))
    return Transfers.in_turn(hops)
