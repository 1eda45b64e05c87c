"""Compiles a collective for a topology, and writes the result once it is verified."""

import logging
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from forestcoll_cli.collectives import Collective
from forestcoll_cli.collector import collector_paused
from forestcoll_cli.compiler.forest_target import PlannedForest, plan_forest
from forestcoll_cli.compiler.options import Options
from forestcoll_cli.errors import ForestCollError, InfeasibleError, InputError
from forestcoll_cli.forest.job import JobFlags, make_job
from forestcoll_cli.output import write_atomically
from forestcoll_cli.solve.bound import Bound
from forestcoll_cli.solve.problem import Problem, pose
from forestcoll_cli.targets.bounds import CHUNKS_EXECUTED
from forestcoll_cli.topology.model import Topology
from forestcoll_cli.verify.stamp import Stamp, stamped

if TYPE_CHECKING:
    from forestcoll_cli.compiler.deployment import Deployment
    from forestcoll_cli.compiler.emitting import Emitter, Fit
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
    _content: Callable[[], Iterable[bytes]] = field(repr=False, compare=False)
    _check: Callable[[Path], tuple[list[str], bool]] = field(repr=False, compare=False)
    stamp: Stamp
    prediction: "Prediction | None" = None
    """What the simulator says of the size that the file was tuned for."""

    @property
    def busbw(self) -> float | None:
        return self.algbw and self.algbw * float(self.bound.bus_factor)

    def content(self) -> Iterable[bytes]:
        """The file's bytes, not yet verified."""
        return stamped(self._content(), self.stamp)

    def write(self, path: str | os.PathLike[str]) -> bool:
        """Write the file, read it back and verify it, and only then put it in place.

        Returns whether it was proved in full; a very large file gets only the static checks.
        """

        def approve(draft: Path) -> bool:
            _log.info("verifying the file")
            faults, in_full = self._check(draft)
            if faults:
                raise ForestCollError(
                    f"internal error: the file failed verification and was not written; please "
                    f"report this with your topology and command. {faults[0]}"
                )
            return in_full

        _log.info("writing the file")
        return write_atomically(path, self.content(), approve)


@collector_paused()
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
    from forestcoll_cli.compiler.emitting import Emitter

    emitter = Emitter(problem, options.runtime, options)
    return as_runtime_file(emitter, best_fit(emitter))


@collector_paused()
def compile_bands(
    topology: Topology,
    collective: str,
    options: Options,
    sizes: Sequence[int],
    **job: Unpack[JobFlags],
) -> list[Compilation]:
    """A file for each band of sizes, tuned at `sizes`, which rise from the least to the most."""
    from forestcoll_cli.compiler.emitting import Emitter
    from forestcoll_cli.compiler.tuning.tuner import tune_bands

    if not options.runtime:
        raise InputError(
            "a forest is the same for all sizes; leave out --size, or choose a runtime"
        )
    problem = _posed(topology, collective, options, job)
    emitter = Emitter(problem, options.runtime, replace(options, size=None))
    return [as_runtime_file(emitter, fit) for fit in tune_bands(emitter, sizes)]


def require_compilable(topology: Topology) -> None:
    if topology.gpu_count > MOST_GPUS:
        raise InfeasibleError(
            f"{topology.gpu_count} GPUs are more than the {MOST_GPUS} that can be compiled; "
            "`forestcoll bound` still works"
        )


def best_fit(emitter: "Emitter") -> "Fit":
    from forestcoll_cli.compiler.fitting import Fitter
    from forestcoll_cli.compiler.tuning.tuner import tune

    if emitter.whole.job.collective is Collective.BARRIER:
        return emitter.timed(Fitter(emitter).fit())
    size = emitter.options.size
    return tune(emitter, size) if size else Fitter(emitter).fit()


def as_forest(problem: Problem, planned: PlannedForest) -> Compilation:
    _, algbw, trees, depth, notes, content, check = planned
    figures = problem.bound, algbw, trees, depth, notes
    return Compilation("forest", *figures, None, content, check, Stamp.of(problem.topology))


def as_runtime_file(emitter: "Emitter", fit: "Fit") -> Compilation:
    from forestcoll_cli.compiler.conditions import cautions
    from forestcoll_cli.compiler.deployment import describe_deployment

    topology, solved = emitter.whole.topology, fit.candidate.solved
    schedule = fit.candidate.schedule
    trees = solved.trees_per_root if solved else 0
    return Compilation(
        emitter.runtime.name,
        emitter.whole.bound,
        fit.algbw,
        schedule.chunks // schedule.gpu_count if schedule.timed else trees,
        solved.forest.depth if solved and not schedule.timed else schedule.depth,
        (*fit.notes, *cautions(fit, topology, emitter.runtime)),
        describe_deployment(fit, emitter.topology, emitter.runtime),
        fit.emission.content,
        partial(_check_runtime_file, emitter, fit),
        Stamp.of(topology),
        fit.prediction,
    )


def _posed(topology: Topology, collective: str, options: Options, flags: JobFlags) -> Problem:
    require_compilable(topology)
    job = make_job(topology.gpu_count, collective, **flags)
    return pose(topology, job, runtime_routes=options.runtime is not None)


def _check_runtime_file(emitter: "Emitter", fit: "Fit", draft: Path) -> tuple[list[str], bool]:
    from forestcoll_cli.verify.runtime_file import verify_runtime_file

    topology = emitter.whole.topology
    verdict = verify_runtime_file(
        draft,
        emitter.runtime,
        box_of=topology.box_numbers,
        max_blocks=fit.settings.max_blocks,
        root=fit.candidate.schedule.root,
        execute=topology.gpu_count * fit.emission.chunks <= CHUNKS_EXECUTED,
    )
    return list(map(str, verdict.findings)), verdict.executed
