"""A pattern's steps as a Schedule: which chunks each pair moves. A chunk is an Nth of a buffer."""

from collections.abc import Iterator, Sequence

import numpy as np

from forestcoll_cli.ir.collectives import Flow
from forestcoll_cli.ir.forest.permutations import Indices
from forestcoll_cli.ir.schedule import Schedule, Transfers, medium_between
from forestcoll_cli.support.columns import sort_order
from forestcoll_cli.tools.photonic.patterns import Pattern, Senders

Moves = tuple[Indices, Indices, Indices]
"""Those of one step: chunks, hubs and spokes."""


def schedule_of(pattern: Pattern, boxes: Sequence[int]) -> Schedule:
    """`boxes` has the box of each rank."""
    moves = _exchange(pattern) if pattern.collective.exchanges else _passes(pattern)
    steps = []
    for turn, (step, (chunk, hub, spoke)) in enumerate(zip(pattern.steps, moves, strict=True)):
        medium = medium_between(np.array(boxes), hub, spoke)
        rows = Transfers.of(turn, step.flow is Flow.REDUCE, medium, chunk, hub, spoke)
        steps.append(rows[sort_order(chunk, hub, spoke)])
    return Schedule(pattern.collective, pattern.gpus, pattern.gpus, Transfers.concatenate(steps))


def _passes(pattern: Pattern) -> Iterator[Moves]:
    for flow in pattern.collective.flows:
        matchings = [pattern.matchings[s.matching] for s in pattern.steps if s.flow is flow]
        if flow is Flow.BROADCAST:
            yield from _allgather(matchings, pattern.definition.senders)
        else:
            # A reduce-scatter is an allgather in reverse: last step first, against the flow.
            inverses = [np.argsort(each).astype(np.int32) for each in reversed(matchings)]
            yield from reversed(list(_allgather(inverses, pattern.definition.senders)))


def _allgather(matchings: list[Indices], rule: Senders) -> Iterator[Moves]:
    chunks = senders = np.arange(len(matchings[0]), dtype=np.int32)
    for partner in matchings:
        receivers = partner[senders]
        yield chunks, senders, receivers
        if rule is Senders.ALL:
            chunks, senders = np.tile(chunks, 2), np.concatenate([senders, receivers])
        elif rule is Senders.NEWEST:
            senders = receivers


def _exchange(pattern: Pattern) -> Iterator[Moves]:
    """A block goes by each bit of its distance in turn (Bruck), or the whole way at once."""
    gpus = pattern.gpus
    holders, targets = np.divmod(np.arange(gpus * gpus, dtype=np.int32), gpus)
    distances = (targets - holders) % gpus
    for step in pattern.steps:
        partner = pattern.matchings[step.matching]
        by_bits = pattern.definition.senders is Senders.ALL
        blocks = np.flatnonzero(distances & partner[0] if by_bits else distances == partner[0])
        senders = holders[blocks]
        holders[blocks] = partner[senders]
        yield blocks.astype(np.int32), senders, partner[senders]
