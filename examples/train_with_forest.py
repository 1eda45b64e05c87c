"""Data-parallel training whose gradients are summed along a forest.

forestcoll compile examples/miniature.yaml -c allreduce --target forest -o allreduce.json
torchrun --nproc-per-node 8 examples/train_with_forest.py allreduce.json
"""

import os
import sys

import torch
import torch.distributed as dist

from forestcoll_cli import Executor


def main(path: str) -> None:
    on_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
    if on_gpus:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    device = "cuda" if on_gpus else "cpu"
    dist.init_process_group("nccl" if on_gpus else "gloo")
    allreduce = Executor(path)

    torch.manual_seed(dist.get_rank())
    samples = torch.randn(256, 16, device=device)
    weights = torch.zeros(16, device=device, requires_grad=True)
    optimizer = torch.optim.SGD([weights], lr=0.2)
    for step in range(20):
        optimizer.zero_grad()
        loss = (samples @ weights - samples.sum(1)).square().mean()
        (loss / dist.get_world_size()).backward()
        allreduce(weights.grad)
        optimizer.step()
        if dist.get_rank() == 0 and step % 5 == 0:
            print(f"step {step}: loss {loss.item():.5f}")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1])
