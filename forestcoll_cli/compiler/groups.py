"""Compiles process groups that run at once: a file for each, on its slice of the links."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import NamedTuple, Unpack

from forestcoll_cli.collector import collector_paused
from forestcoll_cli.compiler.compilation import (
    Compilation,
    as_forest,
    as_runtime_file,
    best_fit,
    require_compilable,
)
from forestcoll_cli.compiler.emitting import Emitter
from forestcoll_cli.compiler.forest_target import plan_forest
from forestcoll_cli.compiler.options import Options
from forestcoll_cli.errors import InfeasibleError
from forestcoll_cli.forest.job import JobFlags
from forestcoll_cli.forest.process_groups import parse_groups
from forestcoll_cli.lower.schedule import traffic_of
from forestcoll_cli.solve.bound import Bound
from forestcoll_cli.solve.concurrent import Loads, Part, share_links
from forestcoll_cli.solve.problem import pose
from forestcoll_cli.targets.hardware import resident_blocks, usable_by
from forestcoll_cli.targets.runtimes import PAYLOAD, PlanRuntime, Runtime
from forestcoll_cli.topology.model import Topology
from forestcoll_cli.topology.routing import Routing
from forestcoll_cli.topology.surgery import job_of
from forestcoll_cli.verify.forest import verify_forest_file

_log = logging.getLogger(__name__)


class Group(NamedTuple):
    name: str
    ranks: tuple[int, ...]
    """Of the cluster, in the group's own order."""
    compilation: Compilation
    """Its figures are for the group's slice of the links."""


class Groups(NamedTuple):
    bound: Bound
    algbw: float
    """The GB/s that the links allow every group's file, with all running at once."""
    notes: tuple[str, ...]
    groups: tuple[Group, ...]


@collector_paused()
def compile_groups(
    topology: Topology,
    collective: str,
    specs: Sequence[str],
    options: Options,
    **job: Unpack[JobFlags],
) -> Groups:
    """`specs` are the values of --groups. Raises InfeasibleError if any one group cannot be met."""
    require_compilable(topology)
    runtime = options.runtime
    sharing = share_links(topology, parse_groups(topology, collective, specs, **job), bool(runtime))
    memberships = Counter(rank for part in sharing.parts for rank in part.ranks)
    groups, loads = [], []
    for part in sharing.parts:
        _log.info("compiling group %s", part.name)
        try:
            if runtime:
                rivals = max(memberships[rank] for rank in part.ranks)
                compilation, own = _for_runtime(topology, part, runtime, options, rivals)
            else:
                problem = pose(part.topology, part.job)
                planned = plan_forest(problem, options, of_group=True)
                planned = planned._replace(check=partial(_check_in_cluster, topology))
                compilation, own = as_forest(problem, planned), planned.forest.link_loads()
        except InfeasibleError as error:
            raise InfeasibleError(f"in group {part.name}: {error}") from None
        groups.append(Group(part.name, part.ranks, compilation))
        loads.append(own)
    notes = tuple(_cautions(sharing.parts, runtime)) if runtime else ()
    return Groups(sharing.bound, float(sharing.algbw(loads)), notes, tuple(groups))


def _check_in_cluster(topology: Topology, draft: Path) -> tuple[list[str], bool]:
    return list(map(str, verify_forest_file(draft, topology).findings)), True


def _for_runtime(
    topology: Topology, part: Part, runtime: Runtime, options: Options, rivals: int
) -> tuple[Compilation, Loads]:
    """The blocks of all `rivals`, the groups that share a GPU, must be resident together."""
    blocks = max((options.max_blocks or resident_blocks(topology)) // rivals, 1)
    problem = pose(part.topology, part.job, runtime_routes=True)
    emitter = Emitter(problem, runtime, replace(options, max_blocks=blocks))
    fit = best_fit(emitter)
    # The fabric spreads traffic by its links' real speeds, and knows nothing of slices.
    routing = Routing(usable_by(runtime, job_of(topology, part.ranks, ())))
    schedule, payload = fit.candidate.schedule, PAYLOAD[fit.settings.protocol]
    loads = routing.loads(traffic_of(schedule.kinds, schedule.chunks))
    return as_runtime_file(emitter, fit), {link: load / payload for link, load in loads.items()}


def _cautions(parts: Sequence[Part], runtime: Runtime) -> Iterator[str]:
    by_rank: dict[int, list[Part]] = {}
    for part in parts:
        for rank in part.ranks:
            by_rank.setdefault(rank, []).append(part)
    overlaps = [(rank, *two) for rank, own in by_rank.items() for two in combinations(own, 2)]
    if isinstance(runtime, PlanRuntime):
        for rank, one, other in overlaps[:1]:
            yield (
                f"MSCCL++ runs one plan at a time in a process, and rank {rank} is in both "
                f"{one.name} and {other.name}: launch such plans in turn, never at once. The "
                "common rate is then out of reach; an XML target can run them together."
            )
        return
    yield (
        f"{runtime.name} selects a file by collective and number of GPUs, not by group: "
        "let each process load only the files of its own groups."
    )
    for rank, one, other in overlaps:
        if (one.job.collective, one.job.gpus) == (other.job.collective, other.job.gpus):
            yield (
                f"Rank {rank} is in both {one.name} and {other.name}, whose files {runtime.name} "
                "cannot tell apart: it would run one file for both. Load only a file that suits "
                "both groups, or choose --target mscclpp."
            )
            return
