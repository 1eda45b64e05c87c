"""Writes a Schedule as MSCCL XML.

The runtime pipelines only by running every block again for each FIFO slot's worth of a chunk, so
a schedule overlaps its own stages by having many chunks.
"""

from functools import partial

from forestcoll_cli.lower.schedule import Schedule
from forestcoll_cli.targets.bounds import CHUNKS_EXECUTED
from forestcoll_cli.targets.emission import (
    DoesNotFitError,
    Emission,
    Settings,
    SizeRange,
    lane_counts,
    power_of_two_below,
    require_within,
)
from forestcoll_cli.targets.msccl.blocks import SMALLER, Blocks
from forestcoll_cli.targets.msccl.text import xml_text
from forestcoll_cli.targets.msccl.timetable import Hop
from forestcoll_cli.targets.runtimes import GIB, XmlRuntime
from forestcoll_cli.targets.shapes import PER_SHARD

ELEMENT_BYTES = 4
_LARGEST_MESSAGE = 64 * GIB
_MOST_STARTUP_SCRATCH = 2 * GIB
_WANTED_HOPS = 512
"""For each GPU. With fewer, the first and last hops leave the links idle for long."""
_EFFORTS = (1.3, 1.15, 1, 0.85, 0.7, 0.5, 0.25, 0)
"""With none, each pair of GPUs has as few connections as its steps allow."""


def emit_xml(schedule: Schedule, runtime: XmlRuntime, settings: Settings) -> Emission:
    """The file with the most parallel blocks that fits. Raises DoesNotFitError if none does."""
    require_within(schedule.gpu_count, runtime.gpus, "GPUs", "use --target mscclpp")
    chunks = min(_WANTED_HOPS, CHUNKS_EXECUTED / schedule.gpu_count) if schedule.transfers else 0
    wanted = power_of_two_below(max(chunks / schedule.chunks, 1))
    for lanes in lane_counts(wanted, schedule.chunks, settings):
        finer = schedule.subdivided(lanes)
        hops = [Hop(pair, t.flow, t.chunk) for t in finer.transfers for pair in t.pairs()]
        keeping_up = settings.effort * settings.algbw / finer.chunks / settings.timing.block_rate
        for effort in _EFFORTS:
            try:
                blocks = Blocks(finer, hops, runtime, settings, effort * keeping_up)
                return _emit(finer, blocks, runtime, settings)
            except DoesNotFitError as error:
                failure = error
    raise failure


def _emit(schedule: Schedule, blocks: Blocks, runtime: XmlRuntime, settings: Settings) -> Emission:
    SizeRange(schedule.chunks * ELEMENT_BYTES, settings.size or 0).require(settings.size)
    blocks.fill()
    _check_limits(schedule, blocks, runtime)
    scratch = max(blocks.buffers.scratch_chunks) / schedule.chunks
    largest = _LARGEST_MESSAGE
    if runtime.original and scratch:
        largest = min(largest, power_of_two_below(_MOST_STARTUP_SCRATCH / scratch))
    sizes = SizeRange(schedule.chunks * ELEMENT_BYTES, max(largest, settings.size or 0))
    sizes = sizes.narrowed(settings.band)
    name = f"forestcoll-{schedule.collective}-{schedule.gpu_count}"
    collective = schedule.collective
    scale = schedule.gpu_count if collective in PER_SHARD else 1
    header = {
        "name": name,
        "proto": settings.protocol,
        "nchannels": 1 + max(block.channel for own in blocks.by_rank for block in own),
        "nchunksperloop": schedule.chunks // scale,
        "ngpus": schedule.gpu_count,
        "coll": collective.replace("reducescatter", runtime.reduce_scatter_spelling),
        # Each rank judges its own placement, and here only the root has one to speak of.
        "inplace": int(settings.in_place or collective in PER_SHARD),
        "outofplace": int(not settings.in_place),
        "minBytes": -(-sizes.least // scale),
        "maxBytes": sizes.largest // scale + runtime.original,
    }
    if collective.has_root:
        header |= {"name": (name := f"{name}-root-{schedule.root}"), "root": schedule.root}
    most_blocks = max(map(len, blocks.by_rank))
    text = partial(xml_text, header, blocks)
    return Emission(name, text, schedule.chunks, sizes, most_blocks, scratch)


def _check_limits(schedule: Schedule, blocks: Blocks, runtime: XmlRuntime) -> None:
    offsets = max(schedule.chunks, *blocks.buffers.scratch_chunks)
    require_within(offsets, runtime.largest_offset + 1, "chunks", SMALLER)
    for own in blocks.by_rank:
        steps = [len(block.steps) for block in own]
        require_within(max(steps), runtime.steps_per_block, "steps in a block", SMALLER)
        elements = 1 + schedule.gpu_count + len(own) + sum(steps)
        require_within(elements, runtime.elements_per_rank, "XML elements on a rank", SMALLER)
        awaited = sum(bool(block.awaited) for block in own)
        require_within(awaited, runtime.awaitable_blocks, "blocks that others wait for", SMALLER)
