"""Collectives on parallel rings. Every chunk goes round one ring, always the same way."""

from collections import Counter
from collections.abc import Iterator, Sequence

from forestcoll_cli.baselines.request import Request, Transfer, doublings
from forestcoll_cli.baselines.rings.hops import algbw_of_hops
from forestcoll_cli.baselines.rings.search import find_rings
from forestcoll_cli.baselines.rings.tours import Ring, hops_of, hops_of_pass
from forestcoll_cli.ir.collectives import Flow
from forestcoll_cli.ir.schedule import Schedule

_EVEN_ENOUGH = 0.97
_MOST_PIECES = 256


def build(request: Request) -> Schedule:
    """The fewest chunks that give each ring a part of each shard, and the rings an even load."""
    rings, gpus = find_rings(request.topology).rings, request.topology.gpu_count
    if request.collective.has_root:
        # Enough pieces that filling the ring takes a small part of the time.
        wanted = min(request.most_chunks, _MOST_PIECES, 16 * len(rings) * (gpus - 1))
        return pipelined(request, rings, doublings(1, wanted)[-1])
    # Without shards, a power of two of chunks suits any number of GPUs.
    least = gpus if request.collective.has_shards else 1
    request.require_chunks(least)
    counts = doublings(least, request.most_chunks)
    counts = [count for count in counts[:-1] if count >= gpus * len(rings)] + counts[-1:]
    rates = {count: _algbw(request, rings, count) for count in counts}
    near_best = _EVEN_ENOUGH * max(rates.values())
    return circulated(request, rings, next(count for count in counts if rates[count] >= near_best))


def circulated(request: Request, rings: Sequence[Ring], chunks: int) -> Schedule:
    """Allgather, reduce-scatter or allreduce, in which all chunks set out at once."""
    starts = enumerate(_chunk_starts(request, rings, chunks))
    walks = (_walk(request, rings[ring], owner, chunk, 0) for chunk, (ring, owner) in starts)
    return request.schedule(chunks, (transfer for walk in walks for transfer in walk))


def pipelined(request: Request, rings: Sequence[Ring], pieces: int) -> Schedule:
    """Broadcast or reduce, in which each ring's pieces follow each other a step apart."""
    walks = (
        _walk(request, rings[piece % len(rings)], request.root, piece, piece // len(rings))
        for piece in range(pieces)
    )
    return request.schedule(pieces, (transfer for walk in walks for transfer in walk))


def _chunk_starts(request: Request, rings: Sequence[Ring], chunks: int) -> list[tuple[int, int]]:
    """Each chunk's ring, and the GPU at which its reduction ends or its broadcast starts."""
    gpus = request.topology.gpu_count
    if request.collective.has_shards:
        return [(chunk % len(rings), chunk * gpus // chunks) for chunk in range(chunks)]
    turns = -(-chunks // len(rings))
    places = [divmod(chunk, len(rings)) for chunk in range(chunks)]
    return [(ring, rings[ring][turn * gpus // turns]) for turn, ring in places]


def _walk(request: Request, ring: Ring, owner: int, chunk: int, step: int) -> Iterator[Transfer]:
    for flow in request.collective.flows:
        for sender, receiver in hops_of_pass(ring, owner, flow):
            yield request.send(step, flow, chunk, sender, receiver)
            step += 1


def _algbw(request: Request, rings: Sequence[Ring], chunks: int) -> float:
    """What the links allow `circulated`, without its millions of transfers."""
    starts = _chunk_starts(request, rings, chunks)
    on_ring, owned = Counter(ring for ring, _ in starts), Counter(starts)
    # A chunk skips the hop out of its owner in a reduction, and the hop into it in a broadcast.
    hops = (
        (hop, (on_ring[number] - owned[number, hop[flow is Flow.BROADCAST]]) / chunks)
        for number, ring in enumerate(rings)
        for hop in hops_of(ring)
        for flow in request.collective.flows
    )
    return algbw_of_hops(request.routing, hops)
