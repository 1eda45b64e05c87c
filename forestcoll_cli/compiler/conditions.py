"""What a caller must see to, since the file cannot. docs/runtimes.md gives the sources."""

from collections.abc import Iterator

from forestcoll_cli.collectives import Collective, Flow
from forestcoll_cli.compiler.emitting import Fit
from forestcoll_cli.compiler.support import trips_the_proxy
from forestcoll_cli.lower.schedule import Medium, Schedule
from forestcoll_cli.targets.buffers import shape_for
from forestcoll_cli.targets.runtimes import PlanRuntime, Runtime, XmlRuntime
from forestcoll_cli.targets.shapes import PER_SHARD
from forestcoll_cli.topology.model import Topology
from forestcoll_cli.units import format_size

_LARGEST_KNOWN_BOX = 72
_DISPATCHED = ("allgather", "reducescatter", "allreduce", "broadcast")
"""What MSCCL++'s replacement for NCCL hands to a plan."""


def cautions(fit: Fit, topology: Topology, runtime: Runtime) -> Iterator[str]:
    """What the compiler had to assume, or was told to."""
    schedule = fit.candidate.schedule
    if len(topology.boxes) == 1 and topology.gpu_count > _LARGEST_KNOWN_BOX:
        yield (
            f"All {topology.gpu_count} GPUs are in one box, so the file assumes that linked GPUs "
            "can address each other's memory. If they cannot, give each node its 'box'."
        )
    if isinstance(runtime, XmlRuntime) and trips_the_proxy(schedule.collective, topology):
        yield f"Simple is ruled out between boxes, where {runtime.name} miscounts its FIFO steps."
    if fit.settings.protocol == "LL128":
        yield "LL128 is safe only where NCCL enables it itself; elsewhere give --protocol."
    if any(
        transfer.medium is Medium.SWITCH
        and 2 in (1 + len(transfer.spokes), len(transfer.delivers_to))
        for transfer in schedule.kinds
    ):
        yield "Unconfirmed on hardware: this plan uses multicast groups of 2 GPUs."
    if schedule.collective.has_root and schedule.gpu_count > 1:
        yield (
            f"{runtime.name} ignores the root when it selects a file: a {schedule.collective} "
            f"with any root but {schedule.root} would run this one too, and give wrong data."
        )


def conditions(fit: Fit, runtime: Runtime) -> Iterator[str]:
    if isinstance(runtime, XmlRuntime):
        yield from _xml_conditions(fit, runtime)
        return
    yield from _call_conditions(fit.candidate.schedule, fit.emission.chunks)
    if fit.candidate.schedule.collective is not Collective.BARRIER:
        yield from _plan_conditions(fit, runtime)


def _call_conditions(schedule: Schedule, chunks: int) -> Iterator[str]:
    """How a plan is called, where that is not as for NCCL's three main collectives."""
    collective, shape = schedule.collective, shape_for(schedule)
    if shape.name not in _DISPATCHED:
        yield f"MSCCL++'s replacement for NCCL runs no {shape.name} plan; call Executor.execute"
    elif collective.has_root:
        yield f"in the replacement for NCCL, select it only if hints['root'] is [{schedule.root}]"
    if collective is Collective.BARRIER:
        yield "pass the same 16 bytes of GPU memory as input and output each time; they stay intact"
    elif not schedule.is_regular:
        lanes = chunks // schedule.chunks
        yield (
            f"every rank passes an input of {shape.input_chunks * lanes:,} chunks and an output of "
            f"{shape.output_chunks * lanes:,}, with its own parts at the start of each in order of "
            "rank; the rest is padding, and stays intact"
        )
    elif collective.has_root:
        yield "every rank passes both buffers at full length, even one that only the root uses"


def _plan_conditions(fit: Fit, runtime: PlanRuntime) -> Iterator[str]:
    emission = fit.emission
    yield "other sizes raise an error; each tensor must end in the first 4 GiB of its allocation"
    if Flow.REDUCE in fit.candidate.schedule.collective.flows:
        yield "it always sums, whatever operator the caller names"
    if fit.settings.zero_copy:
        yield "zero-copy: on every rank, each tensor must start at the start of its allocation"
    if fit.candidate.nvls_flows:
        buffers = " and tensors from GpuBuffer" * fit.settings.zero_copy
        yield f"NVLS needs an sm_90 build (older ones skip it silently), CUDA 12.3{buffers}"
    if not emission.fixed_scratch:
        most = emission.port_channels and runtime.port_channels // emission.port_channels
        limit = f", and an executor has port channels for {most}" if most else ""
        yield (
            "each new pair of input and output allocations makes a context on all ranks at once, "
            f"with scratch sized by the allocation{limit}; so allocate the same sizes, and reuse "
            "them alike, on all ranks"
        )
    else:
        yield (
            "it uses the executor's shared scratch: do not follow it at once with a plan or "
            "built-in algorithm of packets that uses that too, as those write without a handshake"
        )


def _xml_conditions(fit: Fit, runtime: XmlRuntime) -> Iterator[str]:
    schedule = fit.candidate.schedule
    if schedule.collective in PER_SHARD:
        yield "any other size silently runs the stock algorithm; the file counts sizes by the shard"
    else:
        placement = "an out-of-place" if fit.settings.in_place else "an in-place"
        yield f"any other size, or {placement} call, silently runs the stock algorithm"
    if schedule.collective.has_root:
        yield f"load it only in a job whose every {schedule.collective} has root {schedule.root}"
    if schedule.collective is Collective.ALLTOALL:
        yield (
            "only a call of ncclAllToAll runs it; a group of sends and receives, as in NVIDIA's "
            "own alltoall_perf, does not"
        )
    if schedule.collective in (Collective.BROADCAST, Collective.REDUCE):
        yield "each rank judges its own placement, so all must call alike, or the job hangs"
    if not runtime.original:
        yield "every file in MSCCL_ALGO_DIR is parsed, so keep only algorithms there"
    elif fit.emission.scratch:
        scratch = round(fit.emission.scratch * fit.emission.sizes.largest)
        yield f"msccl allocates scratch for the largest size at start-up: {format_size(scratch)}"
