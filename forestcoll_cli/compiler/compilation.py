"""Compiles a collective for a topology, and writes the result once it is verified."""

import logging
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from forestcoll_cli.collectives import Collective
from forestcoll_cli.collector import collector_paused
from forestcoll_cli.compiler.forests import forest_shapes, solve
from forestcoll_cli.compiler.notes import explain_forest
from forestcoll_cli.compiler.options import Options
from forestcoll_cli.errors import ForestCollError, InfeasibleError
from forestcoll_cli.forest.model import Forest
from forestcoll_cli.forest.write import forest_text
from forestcoll_cli.output import write_atomically
from forestcoll_cli.solve.bound import Bound, Passes
from forestcoll_cli.solve.solver import Solver
from forestcoll_cli.targets.runtimes import Runtime
from forestcoll_cli.topology.model import Topology
from forestcoll_cli.verify.forest import check_forest, verify_forest_file

if TYPE_CHECKING:
    from forestcoll_cli.compiler.deployment import Deployment
    from forestcoll_cli.compiler.fitting import Fit

_log = logging.getLogger(__name__)
MOST_GPUS = 8192
_MOST_GPUS_SPELLED_OUT = 2048
_MOST_EDGES_READ_BACK = 1 << 23
_MOST_CHUNKS_EXECUTED = 1 << 16
"""Summed over the GPUs: 128 GPUs with 512 chunks, or 256 with 256."""


@dataclass(frozen=True)
class Compilation:
    """A schedule that is ready to be written."""

    target: str
    bound: Bound
    algbw: float | None
    """The GB/s that the links allow this file: a limit, not a measurement. None for one GPU."""
    trees_per_root: int
    depth: int
    """The most GPU hops that any data takes in one phase."""
    notes: tuple[str, ...]
    """Why `algbw` differs from the bound, and anything else that a user should know."""
    deployment: "Deployment | None"
    """How to run the file; None for a forest."""
    _content: Callable[[], Iterable[bytes]] = field(repr=False, compare=False)
    _check: Callable[[Path], tuple[list[str], bool]] = field(repr=False, compare=False)

    @property
    def busbw(self) -> float | None:
        return self.algbw and self.algbw * float(self.bound.collective.bus_factor(self.bound.gpus))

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
        return write_atomically(path, self._content(), approve)


@collector_paused()
def compile_collective(
    topology: Topology, collective: str = "allgather", options: Options | None = None
) -> Compilation:
    """Raises InputError for a wrong argument, and InfeasibleError if the request cannot be met."""
    options = options or Options()
    if topology.gpu_count > MOST_GPUS:
        raise InfeasibleError(
            f"{topology.gpu_count} GPUs are more than the {MOST_GPUS} that can be compiled; "
            "`forestcoll bound` still works"
        )
    passes = Passes(topology, Collective.parse(collective))
    if options.runtime:
        return _for_runtime(passes, options.runtime, options)
    return _as_forest(passes, options)


def _as_forest(passes: Passes, options: Options) -> Compilation:
    if options.nvls == "on":
        raise InfeasibleError("--nvls on cannot be met: a forest has no NVLS; use --target mscclpp")
    topology = passes.topology
    trees = None if options.trees == "exact" else options.trees
    shapes = forest_shapes(options, topology.gpu_count)
    solved = solve(Solver(passes), trees, shapes, options)
    forest = solved.forest
    algbw = forest.algbw(topology)
    written = forest.expanded() if topology.gpu_count <= _MOST_GPUS_SPELLED_OUT else forest
    return Compilation(
        options.target,
        passes.bound,
        None if algbw is None else float(algbw),
        solved.trees_per_root,
        forest.depth,
        tuple(explain_forest(passes, solved, algbw, options)),
        None,
        partial(forest_text, written, topology),
        partial(_check_forest, written, topology),
    )


def _check_forest(forest: Forest, topology: Topology, draft: Path) -> tuple[list[str], bool]:
    edges = sum(len(phase.trees) for phase in forest.phases) * forest.gpu_count
    if edges > _MOST_EDGES_READ_BACK:
        return list(map(str, check_forest(forest, [node.id for node in topology.nodes]))), False
    return list(map(str, verify_forest_file(draft, topology).findings)), True


def _for_runtime(passes: Passes, runtime: Runtime, options: Options) -> Compilation:
    # Imported here, since a forest for a small cluster takes less time than these imports.
    from forestcoll_cli.compiler.deployment import cautions, describe_deployment
    from forestcoll_cli.compiler.fitting import Fitter

    topology = passes.topology
    fit = Fitter(passes, runtime, options).fit()
    solved = fit.candidate.solved
    return Compilation(
        options.target,
        passes.bound,
        fit.settings.algbw or None,
        solved.trees_per_root,
        solved.forest.depth,
        (*fit.notes, *cautions(fit, topology)),
        describe_deployment(fit, topology, runtime),
        fit.emission.content,
        partial(_check_runtime_file, fit, topology, runtime),
    )


def _check_runtime_file(
    fit: "Fit", topology: Topology, runtime: Runtime, draft: Path
) -> tuple[list[str], bool]:
    from forestcoll_cli.verify.runtime_file import verify_runtime_file

    verdict = verify_runtime_file(
        draft,
        runtime,
        box_of=topology.box_numbers,
        max_blocks=fit.settings.max_blocks,
        execute=topology.gpu_count * fit.emission.chunks <= _MOST_CHUNKS_EXECUTED,
    )
    return list(map(str, verdict.findings)), verdict.executed
