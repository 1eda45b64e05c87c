"""How to put a file on its runtime. docs/runtimes.md gives the sources."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from forestcoll_cli.collectives import Collective, Flow
from forestcoll_cli.compiler.emitting import Fit
from forestcoll_cli.lower.schedule import Medium
from forestcoll_cli.targets.hardware import describe_nic_lists
from forestcoll_cli.targets.runtimes import GIB, PlanRuntime, Runtime, XmlRuntime
from forestcoll_cli.topology.model import Topology
from forestcoll_cli.units import format_size

_LARGEST_KNOWN_BOX = 72
_VERSIONS = {
    "mscclpp": "MSCCL++ from its main branch (read at 1f5f065d); use --target mscclpp-0.9 for 0.9",
    "mscclpp-0.9": "MSCCL++ 0.9.0",
    "msccl": "microsoft/msccl (NCCL 2.12; read at b23e9cd)",
    "msccl-azure": "Azure/msccl-executor-nccl (NCCL 2.23; read at c6f6b36)",
    "rccl": "RCCL from ROCm 6.1 on, built with MSCCL. Current RCCL (ROCm 7.13) has dropped MSCCL",
}
_TESTS = {
    Collective.ALLGATHER: "all_gather_perf",
    Collective.REDUCESCATTER: "reduce_scatter_perf",
    Collective.ALLREDUCE: "all_reduce_perf",
}
_RCCL_FUNCTIONS = {
    Collective.ALLGATHER: "mscclFuncAllGather",
    Collective.REDUCESCATTER: "mscclFuncReduceScatter",
    Collective.ALLREDUCE: "mscclFuncAllReduce",
}


@dataclass(frozen=True)
class Deployment:
    """What a runtime file needs and serves. Sizes are bytes of the full buffer."""

    target: str
    collective: Collective
    gpus: int
    name: str
    in_place: bool
    protocol: str
    cross_box: str | None
    nvls: tuple[str, ...]
    """The NVLS operations used."""
    chunks: int
    blocks: int
    size_multiple: int
    max_size: int
    test_size: int
    scratch: str
    rank_order: str
    conditions: tuple[str, ...]
    algorithm: str = "forest"
    min_size: int = 0
    pipeline_unit: int | None = None

    def instructions(self, path: str, *others: str) -> dict[str, str]:
        """What the runtime needs, a command that tests the file, and the sign that it was used.

        `others` are the files for the other bands of sizes.
        """
        environment, test, evidence = (
            self._for_plan(path)
            if self.target.startswith("mscclpp")
            else self._for_xml(path, others)
        )
        exported = " ".join(f"-x {name}" for name in environment)
        return {
            "runtime": _VERSIONS[self.target],
            "ranks": self.rank_order,
            "environment": " ".join(f"{k}={shlex.quote(v)}" for k, v in environment.items()),
            "test": f"mpirun -np {self.gpus} {exported} {test}",
            "evidence": evidence,
        }

    def _for_plan(self, path: str) -> tuple[dict[str, str], str, str]:
        test = f"python3 python/test/executor_test.py -path {shlex.quote(path)}"
        test += f" --size {self.test_size}" + " --in_place" * self.in_place
        evidence = f'the log says "Starting execution with plan: {self.name}"'
        if self.target == "mscclpp-0.9":
            return {"MSCCLPP_DEBUG": "INFO", "MSCCLPP_DEBUG_SUBSYS": "EXECUTOR"}, test, evidence
        return {"MSCCLPP_LOG_LEVEL": "INFO"}, test, evidence

    def _for_xml(self, path: str, others: Sequence[str]) -> tuple[dict[str, str], str, str]:
        environment = {"MSCCL_ALGO_DIR": str(Path(path).parent)}
        if self.target == "msccl":
            environment = {
                "MSCCL_XML_FILES": ":".join(files := (path, *others)),
                "NCCL_ALGO": "MSCCL,RING,TREE",
            }
            evidence = (
                f'the log says "Connected {len(files)} MSCCL algorithms", which proves only '
                "loading; a profiler shows _MSCCL_ in the kernel's name"
            )
        elif self.target == "rccl":
            environment["RCCL_MSCCL_FORCE_ENABLE"] = "1"
            evidence = f'each use logs "{_RCCL_FUNCTIONS[self.collective]}: opCount"'
        else:
            evidence = 'each use logs "MSCCL: Setup Kernel finished"'
        environment |= {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT,COLL"}
        test = f"{_TESTS[self.collective]} -b {self.test_size} -e {self.test_size} -g 1"
        return environment, test, evidence


def describe_deployment(fit: Fit, topology: Topology, runtime: Runtime) -> Deployment:
    emission, settings, candidate = fit.emission, fit.settings, fit.candidate
    (multiple, largest, least), solved = emission.sizes, candidate.solved
    scratch = f"{emission.scratch:.2g} x the message" if emission.scratch else "none"
    operations = {Flow.BROADCAST: "gstore", Flow.REDUCE: "glres"}
    if isinstance(runtime, PlanRuntime):
        conditions = _plan_conditions(fit, runtime)
    else:
        conditions = _xml_conditions(fit, runtime)
    return Deployment(
        runtime.name,
        candidate.schedule.collective,
        topology.gpu_count,
        emission.name,
        settings.in_place,
        settings.protocol,
        solved.shape.cross_box.value if solved and len(topology.boxes) > 1 else None,
        tuple(name for flow, name in operations.items() if flow in candidate.nvls_flows),
        emission.chunks,
        emission.blocks,
        multiple,
        largest,
        min(max(settings.size or GIB, least + multiple - 1), largest) // multiple * multiple,
        f"{format_size(emission.fixed_scratch)}, shared" if emission.fixed_scratch else scratch,
        _rank_order(topology, runtime),
        tuple(conditions),
        candidate.algorithm,
        least,
        emission.unit,
    )


def cautions(fit: Fit, topology: Topology) -> Iterator[str]:
    """What the compiler had to assume, or was told to."""
    if len(topology.boxes) == 1 and topology.gpu_count > _LARGEST_KNOWN_BOX:
        yield (
            f"All {topology.gpu_count} GPUs are in one box, so the file assumes that linked GPUs "
            "can address each other's memory. If they cannot, give each node its 'box'."
        )
    if fit.settings.protocol == "LL128":
        yield "LL128 is safe only where NCCL enables it itself; elsewhere give --protocol."
    if any(
        transfer.medium is Medium.SWITCH
        and 2 in (1 + len(transfer.spokes), len(transfer.delivers_to))
        for transfer in fit.candidate.schedule.kinds
    ):
        yield "Unconfirmed on hardware: this plan uses multicast groups of 2 GPUs."


def _rank_order(topology: Topology, runtime: Runtime) -> str:
    gpus = topology.gpus
    order = (
        f"a process for each GPU, from rank 0 on {gpus[0].id} to {len(gpus) - 1} on {gpus[-1].id}"
    )
    if len(topology.boxes) == 1:
        return order
    if isinstance(runtime, XmlRuntime):
        return f"{order}; each GPU uses its nearest NIC"
    return f"{order}; {describe_nic_lists(topology)}"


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
    placement = "an out-of-place" if fit.settings.in_place else "an in-place"
    yield f"any other size, or {placement} call, silently runs the stock algorithm"
    if not runtime.original:
        yield "every file in MSCCL_ALGO_DIR is parsed, so keep only algorithms there"
    elif fit.emission.scratch:
        scratch = round(fit.emission.scratch * fit.emission.sizes.largest)
        yield f"msccl allocates scratch for the largest size at start-up: {format_size(scratch)}"
