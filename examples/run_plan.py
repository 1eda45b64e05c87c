"""Runs an allreduce plan through MSCCL++'s Python API, and checks the sum.

    forestcoll compile topologies/dgx-h100-1.yaml -c allreduce -o allreduce.json
    mpirun -np 8 python3 examples/run_plan.py allreduce.json

The plan may also be a directory from `compile --ranks`, of which each rank loads its own file.

Read against MSCCL++ at 1f5f065d; not run on GPUs.
"""

import sys
from pathlib import Path

import cupy
from mpi4py import MPI
from mscclpp import CommGroup, DataType, ExecutionPlan, Executor

group = CommGroup(MPI.COMM_WORLD)
rank = group.my_rank
cupy.cuda.Device(rank % group.nranks_per_node).use()
executor = Executor(group.communicator)
path = Path(sys.argv[1])
plan = ExecutionPlan(str(path / f"rank{rank}.json" if path.is_dir() else path), rank)

# The size must be one that `forestcoll compile` said the plan serves.
tensor = cupy.full(64 << 20, rank, dtype=cupy.float32)
pointer, stream = tensor.data.ptr, cupy.cuda.get_current_stream()
executor.execute(
    rank, pointer, pointer, tensor.nbytes, tensor.nbytes, DataType.float32, plan, stream.ptr
)
stream.synchronize()

print(f"rank {rank}:", "right" if (tensor == sum(range(group.nranks))).all() else "WRONG")
group.barrier()
