"""Writes logs in the layout of nccl-tests."""

from forestcoll_cli.ir.collectives import Collective

PROGRAMS = {"allreduce": "all_reduce", "allgather": "all_gather", "reducescatter": "reduce_scatter"}


def log_of(seconds, collective="allreduce", gpus=4, *, old=False, named=True, in_place=None):
    """`seconds` and `in_place` are by size. Old logs have only the columns that apply."""
    kind = Collective(collective)
    sums = "reduce" in collective
    sharded = collective not in ("allreduce", "broadcast", "reduce")
    lines = [f"# Collective test starting: {PROGRAMS.get(collective, collective)}_perf"] * named
    lines += ["# nThread 1 nGpus 1 minBytes 8 maxBytes 1024 step: 2(factor)", "# Using devices"]
    group = "" if old else "Group  0 "
    lines += [
        f"#  Rank {r:2} {group}Pid  {70 + r} on n{r // 2} device  0 [0x07] X" for r in range(gpus)
    ]
    lines += ["#      out-of-place        in-place", "#  size  count  type  time  algbw  busbw"]
    for size, time in seconds.items():
        cells = [size, size // 4 // (gpus if sharded else 1), "float"]
        cells += ["sum" if sums else "none"] * (sums or not old)
        cells += [1 if kind.has_root else -1] * (kind.has_root or not old)
        for each in (time, (in_place or seconds)[size]):
            algbw = size / each / 1e9
            shown = f"{each * 1e6:.0f}" if each >= 0.01 else f"{each * 1e6:.2f}"
            cells += [shown, f"{algbw:.2f}", f"{algbw * kind.bus_factor(gpus):.2f}"]
            cells.append("2e-07" if old else 0)
        lines.append("".join(f"{cell:>12}" for cell in cells))
    return "\n".join([*lines, "# Out of bounds values : 0 OK", "# Avg bus bandwidth : 9.5", ""])
