"""What each rank does for `forestcoll run`: time a forest beside torch, and check its result."""

import logging
import time
from collections.abc import Sequence
from functools import partial

import torch

from forestcoll_cli.support.units import format_size
from forestcoll_cli.tools.execute.buffers import Layout
from forestcoll_cli.tools.execute.executor import Executor
from forestcoll_cli.tools.execute.ranks.world import World
from forestcoll_cli.tools.execute.reference import torch_collective
from forestcoll_cli.tools.execute.results import Trial

_LOGGER = logging.getLogger(__name__)
_LEAST_DELAY = 0.1
_UNWRITTEN = 255
"""What an output holds before a run; no input does."""


def run_trials(path: str, layouts: Sequence[Layout], dtype: str, world: World) -> list[Trial]:
    executor = Executor(path, pipeline_unit=world.settings.pipeline_unit)
    return [_trial(executor, layout, getattr(torch, dtype), world) for layout in layouts]


def _trial(executor: Executor, layout: Layout, dtype: torch.dtype, world: World) -> Trial:
    job, size = layout.job, layout.count * dtype.itemsize
    _LOGGER.info("running %s", format_size(size))
    inputs, outputs = layout.lengths(world.rank)
    input = _sample(inputs, dtype, job.collective.reduces, world)
    ours, theirs = (input.new_zeros(outputs) for _ in range(2))
    in_place = job.collective.has_like_buffers
    forest = partial(executor, ours, None if in_place else input, size=size)
    reference = torch_collective(layout, theirs, input)
    times = world.time(forest), world.time(reference)
    # Checking last also catches a message that the timed rounds left behind.
    for output, call in ((ours, forest), (theirs, reference)):
        output.copy_(input) if in_place else output.fill_(_UNWRITTEN)
        call()
    has_result = not job.collective.to_root or world.rank == job.root
    wrong = int((ours != theirs).count_nonzero()) if has_result else 0
    if not job.collective.moves_data:
        wrong = _left_early(executor, times[0].max, world)
    return Trial(layout, *times, world.total(wrong))


def _sample(length: int, dtype: torch.dtype, summed: bool, world: World) -> torch.Tensor:
    """Whole numbers so small that their sums are exact in any order."""
    exact = round(2 / torch.finfo(dtype).eps) if dtype.is_floating_point else 1 << 32
    most = min(exact // world.size if summed else exact, _UNWRITTEN - 1)
    generator = torch.Generator().manual_seed(world.rank)
    values = torch.randint(max(most, 1) + 1, (length,), generator=generator, dtype=torch.uint8)
    if not most:
        # There are more ranks than the type can count, so they take turns to contribute.
        values *= (torch.arange(length) + world.rank) % world.size < exact
    return values.to(world.device, dtype)


def _left_early(barrier: Executor, usual: float, world: World) -> int:
    """A barrier has no data to compare. Instead the last rank comes late, and all must wait."""
    delay = min(max(_LEAST_DELAY, 4 * usual), world.settings.timeout / 2)
    start = time.perf_counter()
    # The late rank cannot pass this before every clock has started.
    world.maximum([0])
    if world.rank == world.size - 1:
        time.sleep(delay)
    barrier()
    return time.perf_counter() - start < delay
