"""Runs a plan of any collective from `forestcoll compile` once, and checks its output.

    forestcoll compile topologies/dgx-a100-2.yaml -c broadcast --root 3 -o plan.json
    mpirun -np 16 -x MSCCLPP_HCA_DEVICES python3 examples/try_plan.py plan.json 1073741824

The plan may also be a directory from `compile --ranks`, of which each rank loads its own file.
The size is in bytes of the full buffer. Read against MSCCL++ at 1f5f065d; not run on GPUs.
"""

import json
import sys
from pathlib import Path


def expected(plan, rank):
    """For each chunk of the rank's output: the ranks that are summed, and their input chunk."""
    name, root = plan["collective"].removesuffix("v"), plan.get("root")
    ranks, inputs = range(len(plan["gpus"])), plan["gpus"][rank]["input_chunks"]
    gathers = name in ("allgather", "gather")
    shards = plan.get("shards") or [inputs if gathers else inputs // len(ranks)] * len(ranks)
    if name == "barrier" or (name in ("reduce", "gather") and rank != root):
        return []
    if gathers:
        return [([sender], chunk) for sender in ranks for chunk in range(shards[sender])]
    if name == "alltoall":
        sends = plan.get("sends") or [(one, other, shards[0]) for one in ranks for other in ranks]
        sent, chunks = [0] * len(ranks), []
        for sender, receiver, count in sends:
            chunks += [([sender], sent[sender] + n) for n in range(count) if receiver == rank]
            sent[sender] += count
        return chunks
    own = range(sum(shards[:rank]), sum(shards[: rank + 1]))
    senders = [root] if name in ("broadcast", "scatter") else list(ranks)
    return [(senders, chunk) for chunk in (own if name.endswith("scatter") else range(inputs))]


def main(path, size):
    import cupy
    from mpi4py import MPI
    from mscclpp import CommGroup, DataType, ExecutionPlan, Executor, GpuBuffer

    group = CommGroup(MPI.COMM_WORLD)
    rank = group.my_rank
    path = path / f"rank{rank}.json" if path.is_dir() else path
    plan = json.loads(path.read_bytes())
    gpu = plan["gpus"][rank]
    cupy.cuda.Device(rank % group.nranks_per_node).use()
    inputs, outputs = gpu["input_chunks"], gpu["output_chunks"]
    length = size // 4 // (inputs if "sends" in plan else max(inputs, outputs))
    source, result = (GpuBuffer((count, length), dtype=cupy.int32) for count in (inputs, outputs))
    if plan["inplace"] and inputs <= outputs:
        source = result[rank * inputs % outputs :][:inputs]
    elif plan["inplace"]:
        result = source[rank * outputs :][:outputs]
    source[:] = cupy.arange(inputs)[:, None] + rank * inputs

    stream, executor = cupy.cuda.get_current_stream(), Executor(group.communicator)
    buffers = source.data.ptr, result.data.ptr, source.nbytes, result.nbytes
    executor.execute(rank, *buffers, DataType.int32, ExecutionPlan(str(path), rank), stream.ptr)
    stream.synchronize()

    sums = [sum(chunk + each * inputs for each in ranks) for ranks, chunk in expected(plan, rank)]
    right = all((row == total).all() for row, total in zip(result, sums, strict=False))
    print(f"rank {rank}:", "right" if right else "WRONG")
    group.barrier()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
