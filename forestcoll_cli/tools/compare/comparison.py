"""Gathers the figures of our file, of stock NCCL and of each baseline that applies."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import get_args

from forestcoll_cli.baselines.catalogue import ALGORITHMS
from forestcoll_cli.compiler.backend import Backend
from forestcoll_cli.compiler.candidates import Candidate, Candidates
from forestcoll_cli.compiler.deployment import Deployment
from forestcoll_cli.compiler.options import Options
from forestcoll_cli.compiler.runtime_file import deployment_of
from forestcoll_cli.compiler.selection import default_build
from forestcoll_cli.compiler.tuning.trials import Trials
from forestcoll_cli.compiler.tuning.tuner import divisible_size, is_tunable
from forestcoll_cli.ir.job import make_job
from forestcoll_cli.simulate.costs import delivering
from forestcoll_cli.simulate.nccl.stock import STOCK_ALGORITHMS
from forestcoll_cli.solve.bound import Bound
from forestcoll_cli.solve.problem import Problem
from forestcoll_cli.solve.solvers import solver_for
from forestcoll_cli.support.errors import InfeasibleError
from forestcoll_cli.tools.compare.baselines import FEW_GPUS, plan_baselines
from forestcoll_cli.tools.compare.nccl import stock_results
from forestcoll_cli.tools.compare.results import OURS, AlgorithmResult, Kind, LinkUsage
from forestcoll_cli.tools.compare.runs import Run, TuningPlan, fastest, run_files
from forestcoll_cli.topology.model import Topology

_log = logging.getLogger(__name__)
_MOST_GPUS_SIMULATED = 256
_EFFORT = 0.3
"""The share of `compile`'s search that each of our files gets, if there are several."""


@dataclass(frozen=True)
class Comparison:
    problem: Problem
    options: Options
    delivered_bound: Bound
    """The bound at the simulator's link efficiencies."""
    sizes: tuple[int, ...] = ()
    """Those asked for, each rounded down until a file can cut it into chunks."""
    results: tuple[AlgorithmResult, ...] = ()
    left_out: Mapping[str, str] = field(default_factory=dict)
    """The algorithms that have no result, each with the reason."""
    candidate: Candidate | None = None
    """Our schedule for the largest size that we serve."""
    deployment: Deployment | None = None
    """Of that schedule's file. None if the cluster is too large to simulate."""
    is_rounded: bool = False

    @property
    def topology(self) -> Topology:
        return self.problem.topology

    @property
    def bound(self) -> Bound:
        return self.problem.bound

    @property
    def ours(self) -> AlgorithmResult | None:
        return next(iter(self.of_kind("ours")), None)

    def of_kind(self, kind: Kind) -> list[AlgorithmResult]:
        return [each for each in self.results if each.kind == kind]

    def including(self, *results: AlgorithmResult) -> "Comparison":
        """With these as well: ours first, then stock NCCL, then the baselines."""
        ordered = sorted([*self.results, *results], key=lambda r: get_args(Kind).index(r.kind))
        return replace(self, results=tuple(ordered))

    def leaving_out(self, reasons: Mapping[str, str]) -> "Comparison":
        return replace(self, left_out={**self.left_out, **reasons})


def compare(
    topology: Topology,
    collective: str,
    options: Options,
    sizes: Sequence[int],
    root: int | None = None,
) -> Comparison:
    """Whatever cannot be built or simulated is left out, with the reason, and is no error."""
    runtime = options.runtime
    assert runtime, "a forest cannot be simulated"
    problem = solver_for(topology, make_job(topology.gpu_count, collective, root=root), True)
    _log.info("finding the bound")
    comparison = Comparison(problem, options, solver_for(delivering(topology), problem.job).bound)
    if not problem.bound.algbw:
        return comparison
    comparison = replace(comparison, sizes=tuple(sizes))
    try:
        comparison = _with_files(comparison, Backend(problem, runtime, options))
    except InfeasibleError as error:
        comparison = comparison.leaving_out({OURS: str(error)})
    results, reasons = stock_results(problem, comparison.sizes)
    return comparison.including(*results).leaving_out(reasons)


def _can_simulate(backend: Backend) -> bool:
    return backend.topology.gpu_count <= _MOST_GPUS_SIMULATED and is_tunable(backend)


def _with_files(comparison: Comparison, backend: Backend) -> Comparison:
    """Adds ours, and the baselines that are written for the same runtime."""
    job = backend.whole.job
    reasons = {
        name: "too large to simulate"
        for name, algorithm in ALGORITHMS.items()
        if job.collective in algorithm.collectives and name not in STOCK_ALGORITHMS
    }
    runs = []
    if _can_simulate(backend):
        sizes = tuple(dict.fromkeys(divisible_size(job, size) for size in comparison.sizes))
        comparison = replace(comparison, sizes=sizes, is_rounded=sizes != comparison.sizes)
        files, effort = 6 if job.gpus <= FEW_GPUS else 4, _EFFORT if sizes[1:] else 1
        our_plan = TuningPlan(Trials(backend), sizes, files, effort)
        plans, closer_reasons = plan_baselines(backend, list(reasons), sizes)
        reasons |= closer_reasons
        runs = run_files([our_plan, *plans])

    def best(algorithm: str) -> dict[int, Run]:
        return fastest(run for run in runs if run.trials.backend.options.algorithm == algorithm)

    ours = best("forest")
    comparison = (
        _with_ours(comparison, backend, ours) if ours else _unsimulated(comparison, backend)
    )
    for name, reason in reasons.items():
        if found := best(name):
            comparison = comparison.including(_baseline(name, found))
        else:
            comparison = comparison.leaving_out({name: reason})
    return comparison


def _with_ours(comparison: Comparison, backend: Backend, runs: dict[int, Run]) -> Comparison:
    trials, file, _ = runs[max(runs)]
    build = backend.build(*trials.written(file.choice, file.size, file.unit))
    deployment = deployment_of(backend, build)
    points = {size: run.point for size, run in runs.items()}
    description = f"the fastest file found for {backend.runtime.name}"
    ours = AlgorithmResult(OURS, "ours", description, _usage(backend, build.candidate), points)
    return replace(comparison, candidate=build.candidate, deployment=deployment).including(ours)


def _unsimulated(comparison: Comparison, backend: Backend) -> Comparison:
    """One schedule, with no search and no file: at this size either would take minutes."""
    if _can_simulate(backend):
        # Raises the reason, if the trouble is that no file serves these sizes.
        sized = replace(backend.options, size=comparison.sizes[-1])
        default_build(Backend(backend.whole, backend.runtime, sized))
    candidate = next(Candidates(backend.problem, backend.options, backend.nominal).in_order())
    description = f"one likely schedule, not checked to fit {backend.runtime.name}"
    ours = AlgorithmResult(OURS, "ours", description, _usage(backend, candidate), {})
    return replace(comparison, candidate=candidate).including(ours)


def _baseline(name: str, runs: dict[int, Run]) -> AlgorithmResult:
    trials, file, _ = runs[max(runs)]
    candidate, _ = trials.written(file.choice, file.size, file.unit)
    description = ALGORITHMS[name].description
    if factors := trials.backend.options.factors:
        description += f", with --factors {'x'.join(map(str, factors))}"
    points = {size: run.point for size, run in runs.items()}
    return AlgorithmResult(name, "baseline", description, _usage(trials.backend, candidate), points)


def _usage(backend: Backend, candidate: Candidate) -> LinkUsage:
    return LinkUsage.of(candidate.schedule.traffic, backend.nominal, backend.delivered)
