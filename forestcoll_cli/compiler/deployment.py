"""How to put a file on its runtime. docs/runtimes.md gives the sources."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from forestcoll_cli.collectives import Collective, Flow
from forestcoll_cli.compiler.conditions import conditions
from forestcoll_cli.compiler.emitting import Fit
from forestcoll_cli.targets.hardware import describe_nic_lists
from forestcoll_cli.targets.runtimes import GIB, Runtime, XmlRuntime
from forestcoll_cli.targets.shapes import PER_SHARD
from forestcoll_cli.topology.model import Topology
from forestcoll_cli.units import format_size

_VERSIONS = {
    "mscclpp": "MSCCL++ from its main branch (read at 1f5f065d); use --target mscclpp-0.9 for 0.9",
    "mscclpp-0.9": "MSCCL++ 0.9.0",
    "msccl": "microsoft/msccl (NCCL 2.12; read at b23e9cd)",
    "msccl-azure": "Azure/msccl-executor-nccl (NCCL 2.23; read at c6f6b36)",
    "rccl": "RCCL from ROCm 6.1 on, built with MSCCL. Current RCCL (ROCm 7.13) has dropped MSCCL",
}
_CALLS = {
    Collective.ALLGATHER: ("all_gather_perf", "mscclFuncAllGather"),
    Collective.REDUCESCATTER: ("reduce_scatter_perf", "mscclFuncReduceScatter"),
    Collective.ALLREDUCE: ("all_reduce_perf", "mscclFuncAllReduce"),
    Collective.BROADCAST: ("broadcast_perf", "mscclFuncBroadcast"),
    Collective.REDUCE: ("reduce_perf", "mscclFuncReduce"),
    Collective.GATHER: ("gather_perf", "mscclFuncGather"),
    Collective.SCATTER: ("scatter_perf", "mscclFuncScatter"),
    Collective.ALLTOALL: ("alltoall_perf", "mscclFuncAllToAll"),
}
"""The program of nccl-tests, and the name in RCCL's log."""
_KNOWN_TO_EXECUTOR_TEST = {
    "mscclpp": ("allgather", "reducescatter", "allreduce", "alltoall"),
    "mscclpp-0.9": ("allgather", "reducescatter", "allreduce"),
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
    root: int | None = None
    is_regular: bool = True

    @property
    def is_plan(self) -> bool:
        return self.target.startswith("mscclpp")

    @property
    def placement(self) -> str:
        if self.collective in PER_SHARD and not self.is_plan:
            return "in place or out of place"
        return "in place" if self.in_place else "out of place"

    def instructions(self, path: str, *others: str) -> dict[str, str]:
        """What the runtime needs, a command that tests the file, and the sign that it was used.

        `others` are the files for the other bands of sizes.
        """
        environment, test, evidence = (
            self._for_plan(path) if self.is_plan else self._for_xml(path, others)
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
        if not (self.is_regular and self.collective in _KNOWN_TO_EXECUTOR_TEST[self.target]):
            test = f"python3 examples/try_plan.py {shlex.quote(path)} {self.test_size}"
        evidence = f'the log says "Starting execution with plan: {self.name}"'
        if self.target == "mscclpp-0.9":
            return {"MSCCLPP_DEBUG": "INFO", "MSCCLPP_DEBUG_SUBSYS": "EXECUTOR"}, test, evidence
        return {"MSCCLPP_LOG_LEVEL": "INFO"}, test, evidence

    def _for_xml(self, path: str, others: Sequence[str]) -> tuple[dict[str, str], str, str]:
        program, function = _CALLS[self.collective]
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
            evidence = f'each use logs "{function}: opCount"'
        else:
            evidence = 'each use logs "MSCCL: Setup Kernel finished"'
        environment |= {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT,COLL"}
        test = f"{program} -b {self.test_size} -e {self.test_size} -g 1"
        test += "" if self.root is None else f" -r {self.root}"
        return environment, test, evidence


def describe_deployment(fit: Fit, topology: Topology, runtime: Runtime) -> Deployment:
    emission, settings, candidate = fit.emission, fit.settings, fit.candidate
    (multiple, largest, least), solved = emission.sizes, candidate.solved
    schedule = candidate.schedule
    # Paths and signals follow no pattern across boxes.
    has_pattern = not schedule.collective.is_personal and schedule.kinds and len(topology.boxes) > 1
    scratch = f"{emission.scratch:.2g} x the message" if emission.scratch else "none"
    operations = {Flow.BROADCAST: "gstore", Flow.REDUCE: "glres"}
    return Deployment(
        runtime.name,
        schedule.collective,
        topology.gpu_count,
        emission.name,
        settings.in_place,
        settings.protocol,
        solved.shape.cross_box.value if solved and has_pattern else None,
        tuple(name for flow, name in operations.items() if flow in candidate.nvls_flows),
        emission.chunks,
        emission.blocks,
        multiple,
        largest,
        min(max(settings.size or GIB, least + multiple - 1), largest) // multiple * multiple,
        f"{format_size(emission.fixed_scratch)}, shared" if emission.fixed_scratch else scratch,
        _rank_order(topology, runtime),
        tuple(conditions(fit, runtime)),
        candidate.algorithm,
        least,
        emission.unit,
        schedule.root if schedule.collective.has_root else None,
        schedule.is_regular,
    )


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
