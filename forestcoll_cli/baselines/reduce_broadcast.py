"""Allreduce as an optimal reduce to one GPU, and an optimal broadcast from it."""

from forestcoll_cli.baselines.job import Job, doublings
from forestcoll_cli.collectives import Collective
from forestcoll_cli.forest.job import make_job
from forestcoll_cli.lower.chunking import lower
from forestcoll_cli.lower.schedule import Schedule, Transfer
from forestcoll_cli.solve.problem import pose
from forestcoll_cli.solve.shapes import Pattern, Shape

_NEAR_ENOUGH = 0.97
_MOST_TREES = 64
_PIECES = 128


def build(job: Job) -> Schedule:
    """Each tree's pieces go a step apart, and one is broadcast as soon as it has been summed."""
    halves = [_optimal(job, each) for each in (Collective.REDUCE, Collective.BROADCAST)]
    chunks = max(*(half.chunks for half in halves), doublings(1, min(_PIECES, job.most_chunks))[-1])
    transfers: list[Transfer] = []
    for half in halves:
        pieces, start = chunks // half.chunks, max((t.step + 1 for t in transfers[-1:]), default=0)
        transfers += (
            each._replace(step=start + each.step) for each in half.subdivided(pieces).transfers
        )
    run = chunks // max(half.chunks for half in halves)
    return job.schedule(chunks, (t._replace(step=t.step + t.chunk % run) for t in transfers))


def _optimal(job: Job, collective: Collective) -> Schedule:
    """With the fewest trees that come near the bound, or else the best that there is room for."""
    topology = job.topology
    problem = pose(
        topology, make_job(topology.gpu_count, collective, job.root), runtime_routes=True
    )
    counts = doublings(1, min(_MOST_TREES, job.most_chunks))
    goal = _NEAR_ENOUGH * (problem.bound.reachable or 0)
    enough = (count for count in counts if (problem.algbw_with(count) or 0) >= goal)
    forest, trees = problem.solve(next(enough, counts[-1]), [Shape(Pattern.DOUBLING)])
    return lower(forest.expanded(), topology, trees, trees)
