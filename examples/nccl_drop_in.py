"""Makes torch.distributed use an allreduce plan, through MSCCL++'s replacement for NCCL.

    forestcoll compile topologies/dgx-h100-1.yaml -c allreduce -o allreduce.json
    LD_PRELOAD=$MSCCLPP/build/lib/libmscclpp_nccl.so MSCCLPP_NCCL_LIB_PATH=$NCCL/libnccl.so.2 \
        torchrun --nproc-per-node 8 examples/nccl_drop_in.py allreduce.json

The real NCCL takes the calls that MSCCL++ has nothing for, which even one box has: broadcast and
reduce-scatter. Tensors of int8, int64 and float64 fail before any selector is asked, unless their
whole collective is named in MSCCLPP_FORCE_NCCL_FALLBACK_OPERATION.
The selector is not told the operator and a plan always sums: do not use this with MAX or AVG.

Read against MSCCL++ at 1f5f065d; not run on GPUs.
"""

import json
import os
import sys
from pathlib import Path

import mscclpp.ext
import torch
import torch.distributed as dist

rank, device = int(os.environ["RANK"]), torch.device("cuda", int(os.environ["LOCAL_RANK"]))
path = Path(sys.argv[1])
path = path / f"rank{rank}.json" if path.is_dir() else path
plan = json.loads(path.read_bytes())
multiple = plan["gpus"][rank]["input_chunks"] * plan["buffer_alignment"]
types = [getattr(mscclpp.DataType, name) for name in ("float16", "bfloat16", "float32", "int32")]


def select(algorithms, request):
    """Nothing falls back from a plan that is selected, so it must be able to run the call."""
    suits = (
        request.collective == "allreduce"
        and request.world_size == len(plan["gpus"])
        and (request.input_buffer == request.output_buffer) == plan["inplace"]
        and request.dtype in types
        and request.message_size % multiple == 0
        and max(plan["min_message_size"], 1) <= request.message_size <= plan["max_message_size"]
    )
    return algorithms["allreduce"][plan["name"]] if suits else None


# Both must be registered before the communicator exists.
builder = mscclpp.ext.AlgorithmCollectionBuilder()
loaded = mscclpp.ExecutionPlan(str(path), rank)
builder.add_algorithm_builder(mscclpp.Algorithm(plan["name"], loaded))
builder.set_algorithm_selector(select)

torch.cuda.set_device(device)
dist.init_process_group("nccl", device_id=device)
tensor = torch.full((64 << 20,), float(rank), device=device)
dist.all_reduce(tensor)
print(f"rank {rank}:", "right" if (tensor == sum(range(len(plan["gpus"])))).all() else "WRONG")
dist.destroy_process_group()
