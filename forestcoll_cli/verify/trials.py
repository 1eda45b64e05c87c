"""Chooses the few sizes at which a plan is executed."""

from collections.abc import Iterator
from math import lcm

from forestcoll_cli.targets.program import (
    Block,
    Counter,
    Flush,
    Gpu,
    Move,
    Pipeline,
    Post,
    Sync,
    Take,
)
from forestcoll_cli.verify.census import Census, Phase

SAMPLED = (
    "How this plan runs depends on the size, so it was executed at a sample of sizes; "
    "name a size to have exactly that one executed."
)

_MOST_LEAD = 64


def trial_chunk_sizes(
    census: Census,
    touching: bool,
    alignment: int,
    wrapping_slot: int | None,
    least: int,
    most: int,
) -> tuple[list[int], bool]:
    """Chunk sizes from `least` to `most`, and whether they stand for all of those.

    `touching` is whether `passes_touch` holds for any GPU.
    """
    slices = lcm(*census.slicings)
    unit = max((unit for unit, _ in census.pipelines), default=0)
    if slices == 1 and not unit:
        return [least], True
    lead = _lead(census)
    if (
        slices == 1
        and wrapping_slot in (None, unit)
        and _passes_are_alike(census)
        and (not lead or (_is_primed(census) and not touching))
    ):
        # Where each pass reuses the scratch of the one before, two passes show all that can clash.
        counts = (2,) if wrapping_slot else (1, 2) if touching else (1,)
        return sorted({_round_up(min(n * unit, most), alignment) for n in counts}), True
    # Slices are cut in other places when they do not divide an operand evenly.
    wanted = {alignment * (slices + extra) for extra in (0, min(1, slices - 1), slices // 2)}
    if unit:
        enough = (3 + min(lead, _MOST_LEAD)) * unit
        wanted |= {enough, enough + unit // 2}
        if wrapping_slot:
            wanted.add(wrapping_slot + enough)
    chunks = {min(max(_round_up(chunk, alignment), least), most) for chunk in wanted}
    if wrapping_slot and slices == 1 and census.pipelines == {(unit, 1)}:
        # A full last pass covers a short one, which would cut every slot into slivers.
        chunks = {_round_up(chunk, unit) if chunk > wrapping_slot else chunk for chunk in chunks}
    return sorted(chunks), least == most


def _passes_are_alike(census: Census) -> bool:
    """Given that no block leads, pass n of a pipeline then meets only pass n of the others, on
    bytes that no other pass touches. More passes only add order, so one stands for all."""
    return len(census.pipelines) == 1 and census.longest_pipeline == 1 and census.counters_only


def _is_primed(census: Census) -> bool:
    """Whether blocks lead only by credits that are posted before the pipeline and taken after it.

    A take then meets a post of its own pass or an earlier one, alike in every pass. No order runs
    backwards, so that between two passes does not depend on any other.
    """
    signs = {Phase(0): 1, Phase(1): -1}
    return not census.credits and all(
        gap * signs.get(phase, 0) > 0
        for phase, counters in census.surplus.items()
        for gap, _ in counters.values()
    )


def passes_touch(gpu: Gpu) -> bool:
    """Whether a second pass could show more: an operation outside the pipelines whose elements
    then fall to other threads, or a counter that changes hands between passes."""
    users: dict[tuple[Counter, bool], int] = {}
    for number, block in enumerate(gpu.blocks):
        for op in block:
            if type(op) is Move:
                return True
            if type(op) is not Pipeline:
                continue
            if any(users.setdefault(use, number) != number for use, _ in _uses(op.body)):
                return True
            syncs = [position for position, inner in enumerate(op.body) if type(inner) is Sync]
            seam = set(_uses(op.body[syncs[-1] :] + op.body[: syncs[0]] if syncs else op.body))
            if len(seam) > len({use for use, _ in seam}):
                return True
    return False


def _uses(ops: Block) -> Iterator[tuple[tuple[Counter, bool], int]]:
    """Each counter or port with whether it is taken from, and the thread that uses it."""
    for op in ops:
        if type(op) is Move and op.port:
            yield (op.port, False), op.thread
        elif type(op) is Flush:
            yield from (((port, False), thread) for thread, port in enumerate(op.ports))
        elif type(op) is Post or type(op) is Take:
            for thread, counter in enumerate(op.counters):
                yield (counter, type(op) is Take), thread


def _lead(census: Census) -> int:
    """By how many passes credits, or posts made in another phase, let a block run ahead."""
    gaps = (abs(gap) for counters in census.surplus.values() for gap, _ in counters.values())
    return max((census.credits, *gaps))


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
