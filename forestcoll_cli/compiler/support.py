"""Refuses a job that its runtime cannot run, or would run wrongly."""

from math import isqrt

from forestcoll_cli.collectives import Collective
from forestcoll_cli.compiler.options import Options
from forestcoll_cli.errors import InfeasibleError
from forestcoll_cli.forest.job import Job
from forestcoll_cli.targets.runtimes import PlanRuntime, Runtime, XmlRuntime
from forestcoll_cli.targets.shapes import PER_SHARD
from forestcoll_cli.topology.model import Topology

_MOST_PAIRS = 1 << 18


def require_support(job: Job, topology: Topology, runtime: Runtime, options: Options) -> None:
    obstacle = _obstacle(job, options)
    if isinstance(runtime, XmlRuntime):
        obstacle = _xml_obstacle(job, topology, runtime, options) or obstacle
    if obstacle:
        raise InfeasibleError(obstacle)


def trips_the_proxy(collective: Collective, topology: Topology) -> bool:
    """Whether an XML runtime's network proxy would miscount the FIFO steps of Simple."""
    return collective in (Collective.BROADCAST, Collective.REDUCE) and len(topology.boxes) > 1


def allows_packets(job: Job) -> bool:
    """Packets have no handshake, so only hearing from all keeps a rank from running far ahead."""
    return (
        job.is_regular and not job.collective.has_root and job.collective is not Collective.BARRIER
    )


def _obstacle(job: Job, options: Options) -> str | None:
    collective = job.collective
    pairs = job.gpus**2 if job.sends is None else job.sends.shape[1]
    if collective is Collective.ALLTOALL and pairs > _MOST_PAIRS:
        return (
            f"an all-to-all is written for a runtime with up to {_MOST_PAIRS:,} pairs of ranks "
            f"({isqrt(_MOST_PAIRS)} GPUs), and this has {pairs:,}; use --target forest"
        )
    if options.in_place and collective is Collective.ALLTOALL:
        return (
            "in place, an all-to-all would overwrite blocks that it has yet to send; "
            "use --out-of-place"
        )
    pieces = options.trees if isinstance(options.trees, int) else 1
    if job.size and job.size // job.units % (grain := pieces * PlanRuntime.alignment):
        cut = f", and --trees cuts each unit into {pieces}" * (pieces > 1)
        return (
            f"MSCCL++ moves only multiples of {PlanRuntime.alignment} bytes{cut}; pad each size to "
            f"a multiple of {grain}, or use --target forest"
        )
    if options.in_place and not job.is_regular:
        return "unequal shards are padded to the longest, so cannot be in place; use --out-of-place"
    if options.in_place and options.zero_copy and collective.is_personal:
        return (
            f"in place, the root of a {collective} has one tensor inside the other, and with "
            "--zero-copy each must start its allocation; leave out one of the two"
        )
    if collective is Collective.BARRIER:
        for_data = {
            "--protocol packets": options.protocol == "packets",
            "--pipeline-unit": options.pipeline_unit,
            "--zero-copy": options.zero_copy,
            "--size": options.size,
        }
        if flag := next((flag for flag, given in for_data.items() if given), None):
            return f"a barrier moves no data; leave out {flag}"
    if options.protocol == "packets" and not allows_packets(job):
        return (
            f"in this {collective} a rank need not hear from all the others, so its next launches "
            "could overwrite packets that are still unread; use --protocol Simple"
        )
    return None


def _xml_obstacle(
    job: Job, topology: Topology, runtime: XmlRuntime, options: Options
) -> str | None:
    collective, name = job.collective, runtime.name
    if collective is Collective.BARRIER:
        return f"{name} has no barrier call to run a file for; choose --target mscclpp or forest"
    if not job.is_regular:
        return (
            f"{name} gives every rank an equal part of a file's buffer, and these sizes are given "
            "one by one; choose --target mscclpp or forest"
        )
    if collective in PER_SHARD and collective not in runtime.more_collectives:
        return f"{name} loads no {collective} file; choose --target rccl, mscclpp or forest"
    if options.protocol == "Simple" and trips_the_proxy(collective, topology):
        return (
            f"between boxes, {name}'s network proxy miscounts the steps of a {collective} with "
            "Simple; choose --protocol LL128 or LL, or --target mscclpp"
        )
    return None
