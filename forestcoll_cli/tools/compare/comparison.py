"""Gathers the figures of our file, of stock NCCL and of each baseline that applies."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import get_args

from forestcoll_cli.baselines.catalogue import ALGORITHMS
from forestcoll_cli.compiler.backend import Backend
from forestcoll_cli.compiler.candidates import Candidate, Candidates
from forestcoll_cli.compiler.compilation import deployment_of
from forestcoll_cli.compiler.deployment import Deployment
from forestcoll_cli.compiler.options import Options
from forestcoll_cli.compiler.selection import default_build
from forestcoll_cli.compiler.tuning.trials import Trials
from forestcoll_cli.compiler.tuning.tuner import divisible_size, is_tunable
from forestcoll_cli.ir.job import make_job
from forestcoll_cli.simulate.costs import delivering
from forestcoll_cli.simulate.nccl.stock import STOCK_ALGORITHMS
from forestcoll_cli.solve.bound import Bound
from forestcoll_cli.solve.problem import Problem
from forestcoll_cli.solve.solvers import solver_for
from forestcoll_cli.support.errors import InfeasibleError, InputError
from forestcoll_cli.tools.compare.algorithms import entrants
from forestcoll_cli.tools.compare.nccl import stock_contenders
from forestcoll_cli.tools.compare.results import OURS, Absentee, Contender, Footprint, Kind
from forestcoll_cli.tools.compare.runs import Run, fastest, run_files
from forestcoll_cli.topology.model import Topology

_log = logging.getLogger(__name__)
_MOST_GPUS_SIMULATED = 256


@dataclass(frozen=True)
class Comparison:
    problem: Problem
    options: Options
    delivered_bound: Bound
    """The bound at the simulator's link efficiencies."""
    sizes: tuple[int, ...] = ()
    """Those asked for, each rounded down until a file can cut it into chunks."""
    contenders: tuple[Contender, ...] = ()
    absentees: tuple[Absentee, ...] = ()
    candidate: Candidate | None = None
    """Our schedule for the largest size that we serve."""
    deployment: Deployment | None = None
    """Its file's; None past what can be simulated, where no file is laid out."""
    is_rounded: bool = False

    @property
    def topology(self) -> Topology:
        return self.problem.topology

    @property
    def bound(self) -> Bound:
        return self.problem.bound

    @property
    def ours(self) -> Contender | None:
        return next(iter(self.of_kind("ours")), None)

    def of_kind(self, kind: Kind) -> list[Contender]:
        return [each for each in self.contenders if each.kind == kind]

    def joined(self, *entries: Contender | Absentee) -> "Comparison":
        """With these as well: ours first, then stock NCCL, then the baselines."""
        contenders = [*self.contenders, *(e for e in entries if isinstance(e, Contender))]
        contenders.sort(key=lambda each: get_args(Kind).index(each.kind))
        absentees = *self.absentees, *(e for e in entries if isinstance(e, Absentee))
        return replace(self, contenders=tuple(contenders), absentees=absentees)


def compare(
    topology: Topology,
    collective: str,
    options: Options,
    sizes: Sequence[int],
    root: int | None = None,
) -> Comparison:
    """Whatever cannot be built or simulated is an absentee, with the reason, and not an error."""
    if not (runtime := options.runtime):
        raise InputError("a forest cannot be simulated; choose a runtime as --target")
    problem = solver_for(topology, make_job(topology.gpu_count, collective, root=root), True)
    _log.info("finding the bound")
    comparison = Comparison(problem, options, solver_for(delivering(topology), problem.job).bound)
    if not problem.bound.algbw:
        return comparison
    comparison = replace(comparison, sizes=tuple(sizes))
    try:
        comparison = _with_files(comparison, Backend(problem, runtime, options))
    except InfeasibleError as error:
        comparison = comparison.joined(Absentee(OURS, str(error)))
    return comparison.joined(*stock_contenders(problem, comparison.sizes))


def can_simulate(backend: Backend) -> bool:
    return backend.topology.gpu_count <= _MOST_GPUS_SIMULATED and is_tunable(backend)


def _with_files(comparison: Comparison, backend: Backend) -> Comparison:
    """Adds ours, and the baselines that are written for the same runtime."""
    absent = {
        name: "too large to simulate"
        for name, algorithm in ALGORITHMS.items()
        if backend.whole.job.collective in algorithm.collectives and name not in STOCK_ALGORITHMS
    }
    runs = []
    if can_simulate(backend):
        trials = Trials(backend)
        sizes = tuple(
            dict.fromkeys(divisible_size(backend.whole.job, size) for size in comparison.sizes)
        )
        comparison = replace(comparison, sizes=sizes, is_rounded=sizes != comparison.sizes)
        runs = run_files(list(entrants(trials, sizes, absent)))

    def best(algorithm: str) -> dict[int, Run]:
        return fastest(run for run in runs if run.trials.backend.options.algorithm == algorithm)

    ours = best("forest")
    comparison = (
        _with_ours(comparison, backend, ours) if ours else _unsimulated(comparison, backend)
    )
    return comparison.joined(
        *(_baseline(n, found) if (found := best(n)) else Absentee(n, absent[n]) for n in absent)
    )


def _with_ours(comparison: Comparison, backend: Backend, runs: dict[int, Run]) -> Comparison:
    trials, file, _ = runs[max(runs)]
    build = backend.build(*trials.written(file.choice, file.size, file.unit))
    deployment = deployment_of(backend, build)
    points = {size: run.point for size, run in runs.items()}
    description = f"the fastest file found for {backend.runtime.name}"
    ours = Contender(OURS, "ours", description, _footprint(backend, build.candidate), points)
    return replace(comparison, candidate=build.candidate, deployment=deployment).joined(ours)


def _unsimulated(comparison: Comparison, backend: Backend) -> Comparison:
    """One schedule, with no search and no file: at this size either would take minutes."""
    if can_simulate(backend):
        # Raises the reason, if the trouble is that no file serves these sizes.
        sized = replace(backend.options, size=comparison.sizes[-1])
        default_build(Backend(backend.whole, backend.runtime, sized))
    candidate = next(Candidates(backend.problem, backend.options, backend.nominal).in_order())
    description = f"one likely schedule, not checked to fit {backend.runtime.name}"
    ours = Contender(OURS, "ours", description, _footprint(backend, candidate), {})
    return replace(comparison, candidate=candidate).joined(ours)


def _baseline(name: str, runs: dict[int, Run]) -> Contender:
    trials, file, _ = runs[max(runs)]
    candidate, _ = trials.written(file.choice, file.size, file.unit)
    description = ALGORITHMS[name].description
    if factors := trials.backend.options.factors:
        description += f", with --factors {'x'.join(map(str, factors))}"
    points = {size: run.point for size, run in runs.items()}
    return Contender(name, "baseline", description, _footprint(trials.backend, candidate), points)


def _footprint(backend: Backend, candidate: Candidate) -> Footprint:
    return Footprint.of(candidate.schedule.traffic, backend.nominal, backend.delivered)
