"""Collectives on parallel rings. Every chunk goes round one ring, always the same way."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from forestcoll_cli.baselines.request import Job, Transfer, doublings
from forestcoll_cli.baselines.rings.search import find_rings
from forestcoll_cli.baselines.rings.tours import Ring, hops_of
from forestcoll_cli.ir.collectives import Collective, Flow
from forestcoll_cli.ir.schedule import Schedule
from forestcoll_cli.topology.traffic import Traffic

_EVEN_ENOUGH = 0.97
_MOST_PIECES = 256


def build(job: Job) -> Schedule:
    """The fewest chunks that give each ring a part of each shard, and the rings an even load."""
    rings, gpus = find_rings(job.topology).rings, job.topology.gpu_count
    if job.collective.has_root:
        # Enough pieces that filling the ring takes a small part of the time.
        wanted = min(job.most_chunks, _MOST_PIECES, 16 * len(rings) * (gpus - 1))
        return pipelined(job, rings, doublings(1, wanted)[-1])
    # Without shards, a power of two of chunks suits any number of GPUs.
    least = 1 if job.collective is Collective.ALLREDUCE else gpus
    job.require_chunks(least)
    counts = doublings(least, job.most_chunks)
    counts = [count for count in counts[:-1] if count >= gpus * len(rings)] + counts[-1:]
    rates = {count: _algbw(job, rings, count) for count in counts}
    near_best = _EVEN_ENOUGH * max(rates.values())
    return circulated(job, rings, next(count for count in counts if rates[count] >= near_best))


def circulated(job: Job, rings: Sequence[Ring], chunks: int) -> Schedule:
    """Allgather, reduce-scatter or allreduce, in which all chunks set out at once."""
    starts = enumerate(_deal(job, rings, chunks))
    walks = (_walk(job, rings[ring], owner, chunk, 0) for chunk, (ring, owner) in starts)
    return job.schedule(chunks, (transfer for walk in walks for transfer in walk))


def pipelined(job: Job, rings: Sequence[Ring], pieces: int) -> Schedule:
    """Broadcast or reduce, in which each ring's pieces follow each other a step apart."""
    walks = (
        _walk(job, rings[piece % len(rings)], job.root, piece, piece // len(rings))
        for piece in range(pieces)
    )
    return job.schedule(pieces, (transfer for walk in walks for transfer in walk))


def _deal(job: Job, rings: Sequence[Ring], chunks: int) -> list[tuple[int, int]]:
    """Each chunk's ring, and the GPU at which its reduction ends or its broadcast starts."""
    gpus = job.topology.gpu_count
    if job.collective is not Collective.ALLREDUCE:
        return [(chunk % len(rings), chunk * gpus // chunks) for chunk in range(chunks)]
    turns = -(-chunks // len(rings))
    places = [divmod(chunk, len(rings)) for chunk in range(chunks)]
    return [(ring, rings[ring][turn * gpus // turns]) for turn, ring in places]


def _walk(job: Job, ring: Ring, owner: int, chunk: int, step: int) -> Iterator[Transfer]:
    place = ring.index(owner)
    hops = hops_of(ring[place:] + ring[:place])
    for flow in job.collective.flows:
        for sender, receiver in hops[1:] if flow is Flow.REDUCE else hops[:-1]:
            yield job.send(step, flow, chunk, sender, receiver)
            step += 1


def _algbw(job: Job, rings: Sequence[Ring], chunks: int) -> float:
    """What the links allow `circulated`, without its millions of transfers."""
    dealt = _deal(job, rings, chunks)
    on_ring, owned = Counter(ring for ring, _ in dealt), Counter(dealt)
    traffic = Traffic(defaultdict(float))
    for number, ring in enumerate(rings):
        for sender, receiver in hops_of(ring):
            for flow in job.collective.flows:
                skipping = owned[number, sender if flow is Flow.REDUCE else receiver]
                traffic.pairs[sender, receiver] += (on_ring[number] - skipping) / chunks
    return job.routing.algbw(job.routing.loads(traffic))
