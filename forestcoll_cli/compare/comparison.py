"""Gathers the figures of our file, of stock NCCL and of each baseline that applies."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import get_args

from forestcoll_cli.baselines.catalogue import ALGORITHMS
from forestcoll_cli.collector import collector_paused
from forestcoll_cli.compare.contenders import OURS, Absentee, Contender, Footprint, Kind
from forestcoll_cli.compare.entrants import entrants
from forestcoll_cli.compare.nccl import stock_contenders
from forestcoll_cli.compare.tuning import Run, fastest, run_files
from forestcoll_cli.compiler.candidate import NEAR_ENOUGH, Candidate, Candidates
from forestcoll_cli.compiler.deployment import Deployment, describe_deployment
from forestcoll_cli.compiler.emitting import Emitter
from forestcoll_cli.compiler.fitting import Fitter
from forestcoll_cli.compiler.options import Options
from forestcoll_cli.compiler.tuning.trials import Trials
from forestcoll_cli.compiler.tuning.tuner import divisible_size, is_tunable
from forestcoll_cli.errors import InfeasibleError, InputError
from forestcoll_cli.forest.job import make_job
from forestcoll_cli.lower.schedule import traffic_of
from forestcoll_cli.simulate.costs import delivering
from forestcoll_cli.simulate.stock import STOCK_ALGORITHMS
from forestcoll_cli.solve.bound import Bound
from forestcoll_cli.solve.problem import Problem, pose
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


@collector_paused()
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
    problem = pose(topology, make_job(topology.gpu_count, collective, root=root), True)
    _log.info("finding the bound")
    comparison = Comparison(problem, options, pose(delivering(topology), problem.job).bound)
    if not problem.bound.algbw:
        return comparison
    comparison = replace(comparison, sizes=tuple(sizes))
    try:
        comparison = _with_files(comparison, Emitter(problem, runtime, options))
    except InfeasibleError as error:
        comparison = comparison.joined(Absentee(OURS, str(error)))
    return comparison.joined(*stock_contenders(problem, comparison.sizes))


def can_simulate(emitter: Emitter) -> bool:
    return emitter.topology.gpu_count <= _MOST_GPUS_SIMULATED and is_tunable(emitter)


def _with_files(comparison: Comparison, emitter: Emitter) -> Comparison:
    """Adds ours, and the baselines that are written for the same runtime."""
    absent = {
        name: "too large to simulate"
        for name, algorithm in ALGORITHMS.items()
        if emitter.whole.job.collective in algorithm.collectives and name not in STOCK_ALGORITHMS
    }
    runs = []
    if can_simulate(emitter):
        trials = Trials(emitter)
        sizes = tuple(
            dict.fromkeys(divisible_size(emitter.whole.job, size) for size in comparison.sizes)
        )
        comparison = replace(comparison, sizes=sizes, is_rounded=sizes != comparison.sizes)
        runs = run_files(list(entrants(trials, sizes, absent)))

    def best(algorithm: str) -> dict[int, Run]:
        return fastest(run for run in runs if run.trials.emitter.options.algorithm == algorithm)

    ours = best("forest")
    comparison = (
        _with_ours(comparison, emitter, ours) if ours else _unsimulated(comparison, emitter)
    )
    return comparison.joined(
        *(_baseline(n, found) if (found := best(n)) else Absentee(n, absent[n]) for n in absent)
    )


def _with_ours(comparison: Comparison, emitter: Emitter, runs: dict[int, Run]) -> Comparison:
    trials, file, _ = runs[max(runs)]
    fit = emitter.fit(*trials.written(file.choice, file.size, file.unit), [])
    deployment = describe_deployment(fit, emitter.topology, emitter.runtime)
    points = {size: run.point for size, run in runs.items()}
    description = f"the fastest file found for {emitter.runtime.name}"
    ours = Contender(OURS, "ours", description, _footprint(emitter, fit.candidate), points)
    return replace(comparison, candidate=fit.candidate, deployment=deployment).joined(ours)


def _unsimulated(comparison: Comparison, emitter: Emitter) -> Comparison:
    """One schedule, with no search and no file: at this size either would take minutes."""
    if can_simulate(emitter):
        # Raises the reason, if the trouble is that no file serves these sizes.
        sized = replace(emitter.options, size=comparison.sizes[-1])
        Fitter(Emitter(emitter.whole, emitter.runtime, sized)).fit()
    problem, candidates = emitter.problem, Candidates(emitter.problem, emitter.options)
    counts, goal = candidates.tree_counts(), NEAR_ENOUGH * (problem.bound.reachable or 0)
    trees = next((n for n in counts if (problem.algbw_with(n) or 0) >= goal), counts[-1])
    *_, finest = candidates.cuttings(candidates.shapes()[0], trees)
    candidate = candidates.with_nvls(finest)
    description = f"one likely schedule, not checked to fit {emitter.runtime.name}"
    ours = Contender(OURS, "ours", description, _footprint(emitter, candidate), {})
    return replace(comparison, candidate=candidate).joined(ours)


def _baseline(name: str, runs: dict[int, Run]) -> Contender:
    trials, file, _ = runs[max(runs)]
    candidate, _ = trials.written(file.choice, file.size, file.unit)
    description = ALGORITHMS[name].description
    if factors := trials.emitter.options.factors:
        description += f", with --factors {'x'.join(map(str, factors))}"
    points = {size: run.point for size, run in runs.items()}
    return Contender(name, "baseline", description, _footprint(trials.emitter, candidate), points)


def _footprint(emitter: Emitter, candidate: Candidate) -> Footprint:
    traffic = traffic_of(candidate.schedule.kinds, candidate.schedule.chunks)
    return Footprint.of(traffic, emitter.nominal, emitter.delivered)
