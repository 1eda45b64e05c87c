"""torch's own collectives, the reference for a forest's result and for its time."""

from collections.abc import Callable

import torch
import torch.distributed as dist

from forestcoll_cli.ir.collectives import Collective
from forestcoll_cli.tools.execute.buffers import Layout

# PyTorch 2.13 has new names for these, and warns of the old.
_all_gather = getattr(dist, "all_gather_single", dist.all_gather_into_tensor)
_reduce_scatter = getattr(dist, "reduce_scatter_single", dist.reduce_scatter_tensor)


def torch_collective(
    layout: Layout, output: torch.Tensor, input: torch.Tensor
) -> Callable[[], object]:
    """The call to time. Allreduce, broadcast and reduce work in `output`, and ignore `input`."""
    job, rank = layout.job, dist.get_rank()
    root, is_root = job.root or 0, rank == job.root
    if not job.is_regular:
        return _irregular(layout, output, input, rank)
    calls: dict[Collective, Callable[[], object]] = {
        Collective.ALLGATHER: lambda: _all_gather(output, input),
        Collective.REDUCESCATTER: lambda: _reduce_scatter(output, input),
        Collective.ALLREDUCE: lambda: dist.all_reduce(output),
        Collective.BROADCAST: lambda: dist.broadcast(output, root),
        Collective.REDUCE: lambda: dist.reduce(output, root),
        Collective.GATHER: lambda: dist.gather(
            input, _shards(layout, output) if is_root else None, root
        ),
        Collective.SCATTER: lambda: dist.scatter(
            output, _shards(layout, input) if is_root else None, root
        ),
        Collective.ALLTOALL: lambda: dist.all_to_all_single(output, input),
        Collective.BARRIER: dist.barrier,
    }
    return calls[job.collective]


def _irregular(
    layout: Layout, output: torch.Tensor, input: torch.Tensor, rank: int
) -> Callable[[], object]:
    """Only the all-to-all takes unequal parts on every backend; the others go shard by shard."""
    if layout.job.collective.is_personal:
        sent, received = layout.blocks[rank].tolist(), layout.blocks[:, rank].tolist()
        return lambda: dist.all_to_all_single(output, input, received, sent)
    gathers = layout.job.collective.gathers

    def shard_by_shard() -> None:
        shards = _shards(layout, output if gathers else input.clone())
        if gathers:
            shards[rank].copy_(input)
        call = dist.broadcast if gathers else dist.reduce
        works = [call(each, root, async_op=True) for root, each in enumerate(shards) if len(each)]
        for work in works:
            work.wait()
        if not gathers:
            output.copy_(shards[rank])

    return shard_by_shard


def _shards(layout: Layout, buffer: torch.Tensor) -> list[torch.Tensor]:
    return [buffer[shard.start : shard.stop] for shard in layout.shards]
