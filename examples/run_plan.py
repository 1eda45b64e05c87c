"""Runs an allreduce plan through MSCCL++'s Python API, and checks the sum.

    forestcoll compile topologies/dgx-h100-1.yaml -c allreduce -o allreduce.json
    mpirun -np 8 python3 examples/run_plan.py allreduce.json

Read against MSCCL++ at 1f5f065d; not run on GPUs.
"""

import sys

import cupy
from mpi4py import MPI
from mscclpp import CommGroup, DataType, ExecutionPlan, Executor

group = CommGroup(MPI.COMM_WORLD)
rank = group.my_rank
cupy.cuda.Device(rank % group.nranks_per_node).use()
executor = Executor(group.communicator)
plan = ExecutionPlan(sys.argv[1], rank)

# The size must be one that `forestcoll compile` said the plan serves.
tensor = cupy.full(64 << 20, rank, dtype=cupy.float32)
pointer, stream = tensor.data.ptr, cupy.cuda.get_current_stream()
executor.execute(
    rank, pointer, pointer, tensor.nbytes, tensor.nbytes, DataType.float32, plan, stream.ptr
)
stream.synchronize()

print(f"rank {rank}:", "right" if (tensor == sum(range(group.nranks))).all() else "WRONG")
group.barrier()
