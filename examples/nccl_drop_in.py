"""Makes torch.distributed use an allreduce plan, through MSCCL++'s replacement for NCCL.

    forestcoll compile topologies/dgx-h100-1.yaml -c allreduce -o allreduce.json
    LD_PRELOAD=$MSCCLPP/build/lib/libmscclpp_nccl.so \
        torchrun --nproc-per-node 8 examples/nccl_drop_in.py allreduce.json

Across boxes, also point MSCCLPP_NCCL_LIB_PATH at the real NCCL, which takes all other calls.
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

path = sys.argv[1]
plan = json.loads(Path(path).read_text())
multiple = plan["gpus"][0]["input_chunks"] * plan["buffer_alignment"]


def select(algorithms, request):
    """MSCCL++'s own selector would also pick the plan for sizes that it cannot divide."""
    suits = (
        request.collective == "allreduce"
        and request.world_size == len(plan["gpus"])
        and (request.input_buffer == request.output_buffer) == plan["inplace"]
        and request.message_size % multiple == 0
        and 0 < request.message_size <= plan["max_message_size"]
    )
    return algorithms["allreduce"][plan["name"]] if suits else None


# Both must be registered before the communicator exists.
rank, device = int(os.environ["RANK"]), torch.device("cuda", int(os.environ["LOCAL_RANK"]))
builder = mscclpp.ext.AlgorithmCollectionBuilder()
builder.add_algorithm_builder(mscclpp.Algorithm(plan["name"], mscclpp.ExecutionPlan(path, rank)))
builder.set_algorithm_selector(select)

torch.cuda.set_device(device)
dist.init_process_group("nccl", device_id=device)
tensor = torch.full((64 << 20,), float(rank), device=device)
dist.all_reduce(tensor)
print(f"rank {rank}:", "right" if (tensor == sum(range(len(plan["gpus"])))).all() else "WRONG")
dist.destroy_process_group()
