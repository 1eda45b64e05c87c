"""Compiles a collective for a topology, and writes the result once it is verified."""

import logging
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Unpack

from forestcoll_cli.compiler.artifact import RANK_FILES, Artifact, rank_file
from forestcoll_cli.compiler.forest_target import PlannedForest, plan_forest
from forestcoll_cli.compiler.options import Options
from forestcoll_cli.ir.collectives import Collective
from forestcoll_cli.ir.job import JobFlags, make_job
from forestcoll_cli.solve.bound import Bound
from forestcoll_cli.solve.problem import Problem
from forestcoll_cli.solve.solvers import solver_for
from forestcoll_cli.support.errors import InfeasibleError, InputError
from forestcoll_cli.support.files import drafting, write_atomically, write_durably
from forestcoll_cli.topology.model import Topology
from forestcoll_cli.verify.stamp import Stamp, stamped

if TYPE_CHECKING:
    from forestcoll_cli.compiler.backend import Backend, Build
    from forestcoll_cli.compiler.deployment import Deployment
    from forestcoll_cli.simulate.prediction import Prediction

_log = logging.getLogger(__name__)
MOST_GPUS = 8192


@dataclass(frozen=True)
class Compilation:
    """A schedule that is ready to be written."""

    target: str
    bound: Bound
    algbw: float | None
    """The GB/s that the links allow this file: a limit, not a measurement. None for one GPU."""
    trees_per_root: int
    """Zero for a baseline."""
    depth: int
    """The most GPU hops that any data takes in one phase."""
    notes: tuple[str, ...]
    """Why `algbw` differs from the bound, and anything else that a user should know."""
    deployment: "Deployment | None"
    """How to run the file; None for a forest."""
    _artifact: Artifact = field(repr=False, compare=False)
    stamp: Stamp
    prediction: "Prediction | None" = None
    """What the simulator says of the size that the file was tuned for."""
    roots: int | None = None
    """How many GPUs have trees, on a cluster so large that only some do."""

    @property
    def busbw(self) -> float | None:
        return self.algbw and self.algbw * float(self.bound.bus_factor)

    def content(self, rank: int | None = None) -> Iterable[bytes]:
        """The bytes of the file, or of the one that `rank` loads alone, not yet verified."""
        return stamped(self._artifact.content(rank), self.stamp)

    def write(self, path: str | os.PathLike[str]) -> bool:
        """Write the file, read it back and prove it, and only then put it in place.

        Returns whether the proof was whole, as it is for all but a forest of millions of edges.
        """
        _log.info("writing the file")
        return write_atomically(path, self.content(), self._artifact.approve)

    def write_ranks(self, path: str | os.PathLike[str], ranks: Iterable[int] | None = None) -> bool:
        """Write `rank<R>.json` into a directory for these ranks, or for all. MSCCL++ only.

        With all, the files are read back and proved together. With some, the program is proved in
        memory, and each file is read back and compared with it. Returns as `write` does.
        """
        everyone = range(self.bound.gpus)
        names = {rank: rank_file(rank) for rank in (everyone if ranks is None else ranks)}
        if strays := [rank for rank in names if rank not in everyone]:
            raise InputError(f"there is no rank {strays[0]!r}; the ranks are 0 to {everyone[-1]}")
        is_whole = len(names) == len(everyone)
        # Other hosts may be writing their ranks into the same directory.
        with drafting(path, replaces=RANK_FILES if is_whole else None) as drafts:
            for rank, name in names.items():
                _log.info("writing %s", name)
                write_durably(drafts / name, self.content(rank))
            if is_whole:
                return self._artifact.approve(drafts)
            return self._artifact.approve_ranks({rank: drafts / names[rank] for rank in names})


def compile_collective(
    topology: Topology,
    collective: str = "allgather",
    options: Options | None = None,
    **job: Unpack[JobFlags],
) -> Compilation:
    """Raises InputError for a wrong argument, and InfeasibleError if the request cannot be met."""
    options = options or Options()
    problem = _posed(topology, collective, options, job)
    if not options.runtime:
        return as_forest(problem, plan_forest(problem, options))
    # Imported here, since a forest for a small cluster takes less time than these imports.
    from forestcoll_cli.compiler.backend import Backend

    backend = Backend(problem, options.runtime, options)
    return as_runtime_file(backend, best_build(backend))


def compile_bands(
    topology: Topology,
    collective: str,
    options: Options,
    sizes: Sequence[int],
    **job: Unpack[JobFlags],
) -> list[Compilation]:
    """A file for each band of sizes, tuned at `sizes`, which rise from the least to the most."""
    from forestcoll_cli.compiler.backend import Backend
    from forestcoll_cli.compiler.tuning.tuner import tune_bands

    if not options.runtime:
        raise InputError(
            "a forest is the same for all sizes; leave out --size, or choose a runtime"
        )
    problem = _posed(topology, collective, options, job)
    backend = Backend(problem, options.runtime, replace(options, size=None))
    return [as_runtime_file(backend, build) for build in tune_bands(backend, sizes)]


def require_compilable(topology: Topology) -> None:
    if topology.gpu_count > MOST_GPUS:
        raise InfeasibleError(
            f"{topology.gpu_count} GPUs are more than the {MOST_GPUS} that can be compiled; "
            "`forestcoll bound` still works"
        )


def best_build(backend: "Backend") -> "Build":
    from forestcoll_cli.compiler.selection import default_build

    if backend.whole.job.collective is Collective.BARRIER:
        # Its predicted time is the only figure that a barrier has.
        build = default_build(backend)
        prediction = backend.simulator(build.lowered).run(build.lowered.sizes.multiple)
        return replace(build, prediction=replace(prediction, size=0))
    if not (size := backend.options.size):
        return default_build(backend)
    from forestcoll_cli.compiler.tuning.tuner import tune

    return tune(backend, size)


def as_forest(problem: Problem, planned: PlannedForest) -> Compilation:
    _, algbw, trees, depth, notes, artifact = planned
    figures = problem.bound, algbw, trees, depth, notes
    return Compilation("forest", *figures, None, artifact, Stamp.of(problem.topology))


def as_runtime_file(backend: "Backend", build: "Build") -> Compilation:
    from forestcoll_cli.compiler.conditions import cautions
    from forestcoll_cli.compiler.runtime_file import RuntimeFile

    topology, program = backend.whole.topology, build.lowered.program
    solved, schedule = build.candidate.solved, build.candidate.schedule
    trees = solved.trees_per_root if solved else int(build.candidate.is_coarse)
    is_as_solved = not (schedule.timed or build.candidate.is_coarse)
    return Compilation(
        backend.runtime.name,
        backend.whole.bound,
        build.algbw,
        schedule.chunks // schedule.gpu_count if schedule.timed else trees,
        solved.forest.depth if solved and is_as_solved else schedule.depth,
        (*build.notes, *cautions(program, topology, backend.runtime)),
        deployment_of(backend, build),
        RuntimeFile(program, backend.target, topology.box_numbers, build.settings.max_blocks),
        Stamp.of(topology),
        build.prediction,
        schedule.chunks // schedule.longest_run if solved and build.candidate.is_coarse else None,
    )


def deployment_of(backend: "Backend", build: "Build") -> "Deployment":
    from forestcoll_cli.compiler.deployment import describe_deployment

    solved, collective = build.candidate.solved, backend.whole.job.collective
    # Paths and signals follow no pattern across boxes.
    has_trees = not (collective.is_personal or collective is Collective.BARRIER)
    crosses = has_trees and len(backend.topology.boxes) > 1
    return describe_deployment(
        build.lowered.program,
        backend.topology,
        backend.runtime,
        algorithm=build.candidate.algorithm,
        cross_box=solved.shape.cross_box.value if solved and crosses else None,
        size=build.settings.size,
    )


def _posed(topology: Topology, collective: str, options: Options, flags: JobFlags) -> Problem:
    require_compilable(topology)
    job = make_job(topology.gpu_count, collective, **flags)
    return solver_for(topology, job, runtime_routes=options.runtime is not None)
