"""Where a job's shards and blocks lie in each rank's buffers, counted in elements."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from forestcoll_cli.ir.job import Amounts, Job


@dataclass(frozen=True)
class Layout:
    """Unequal parts keep their proportions, to the nearest element, at any `count`."""

    job: Job
    count: int
    """The elements of the full buffer."""

    @staticmethod
    def nearest(job: Job, size: int, itemsize: int) -> "Layout":
        """`size` bytes, rounded down to whole elements and equal shards, but not to nothing."""
        if not job.collective.moves_data:
            return Layout(job, 0)
        multiple = job.gpus if job.is_regular and not job.collective.has_like_buffers else 1
        return Layout(job, max(size // itemsize // multiple, 1) * multiple)

    @cached_property
    def shards(self) -> list[range]:
        weights = self.job.weights
        total = sum(weights)
        ends = (units * self.count // total for units in accumulate(weights, initial=0))
        return [range(start, stop) for start, stop in pairwise(ends)]

    @cached_property
    def blocks(self) -> Amounts:
        """In a personal collective, what each row's rank has for each column's, itself included."""
        job = self.job
        blocks = np.zeros((job.gpus, job.gpus), np.int64)
        lengths = list(map(len, self.shards)) if job.sends is None else []
        if job.sends is not None:
            senders, receivers, sizes = job.sends
            blocks[senders, receivers] = sizes.astype(object) * self.count // job.size
        elif job.collective.to_root:
            blocks[:, job.root] = lengths
        elif job.collective.from_root:
            blocks[job.root] = lengths
        else:
            blocks[:] = lengths
        return blocks

    def starts(self, sender: int, receiver: int) -> tuple[int, int]:
        """Of a block: in its sender's input, and in its receiver's output."""
        in_input, in_output = self._starts
        return int(in_input[sender, receiver]), int(in_output[sender, receiver])

    def lengths(self, rank: int) -> tuple[int, int]:
        """Of a rank's input, and of its output."""
        collective = self.job.collective
        if collective.is_personal:
            return int(self.blocks[rank].sum()), int(self.blocks[:, rank].sum())
        if collective.has_like_buffers:
            return self.count, self.count
        shard = len(self.shards[rank])
        return (shard, self.count) if collective.gathers else (self.count, shard)

    @cached_property
    def _starts(self) -> tuple[Amounts, Amounts]:
        return self.blocks.cumsum(1) - self.blocks, self.blocks.cumsum(0) - self.blocks
