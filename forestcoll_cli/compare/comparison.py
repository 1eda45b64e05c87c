"""Gathers the figures of our file, of stock NCCL and of each baseline that applies."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from forestcoll_cli.baselines.catalogue import ALGORITHMS
from forestcoll_cli.collector import collector_paused
from forestcoll_cli.compare.contenders import OURS, Absentee, Contender, Footprint
from forestcoll_cli.compare.nccl import stock_contenders
from forestcoll_cli.compare.tuning import Effort, Run, fastest, run_files
from forestcoll_cli.compiler.emitting import Emitter, Fit
from forestcoll_cli.compiler.fitting import Fitter
from forestcoll_cli.compiler.options import Options
from forestcoll_cli.compiler.tuning.trials import Trials
from forestcoll_cli.compiler.tuning.tuner import _divisible, is_tunable
from forestcoll_cli.errors import InfeasibleError, InputError
from forestcoll_cli.forest.job import make_job
from forestcoll_cli.lower.schedule import Schedule, traffic_of
from forestcoll_cli.simulate.costs import delivering
from forestcoll_cli.simulate.stock import STOCK_ALGORITHMS
from forestcoll_cli.solve.bound import Bound
from forestcoll_cli.solve.problem import Problem, pose
from forestcoll_cli.topology.model import Topology

_log = logging.getLogger(__name__)
_FEW_GPUS = 32
_FULL_EFFORT = Effort(1, 1)
_BASELINE_EFFORT = Effort(3, 0.1)
TOO_LARGE = "too large to simulate"


@dataclass(frozen=True)
class Comparison:
    problem: Problem
    options: Options
    sizes: tuple[int, ...] = ()
    """Those asked for, each rounded down until a file can cut it into chunks."""
    contenders: tuple[Contender, ...] = ()
    absentees: tuple[Absentee, ...] = ()
    fit: Fit | None = None
    """Our file for the largest size that it serves."""
    emitter: Emitter | None = None

    @property
    def topology(self) -> Topology:
        return self.problem.topology

    @property
    def bound(self) -> Bound:
        return self.problem.bound

    @cached_property
    def delivered_bound(self) -> Bound:
        """The bound at the simulator's link efficiencies."""
        return pose(delivering(self.topology), self.problem.job).bound

    @property
    def ours(self) -> Contender | None:
        return next(iter(self.of_kind("ours")), None)

    def of_kind(self, kind: str) -> list[Contender]:
        return [each for each in self.contenders if each.kind == kind]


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
    if not problem.bound.algbw:
        return Comparison(problem, options)
    emitter, fit = None, None
    entries: list[Contender | Absentee]
    try:
        emitter = Emitter(problem, runtime, options)
        trials = Trials(emitter) if is_tunable(emitter) else None
        if trials:
            sizes = list(dict.fromkeys(_divisible(trials, size) for size in sizes))
        fit, entries = _files(emitter, trials, sizes)
    except InfeasibleError as error:
        entries = [Absentee(OURS, str(error))]
    entries[1:1] = stock_contenders(problem, sizes)
    contenders = tuple(each for each in entries if isinstance(each, Contender))
    absentees = tuple(each for each in entries if isinstance(each, Absentee))
    comparison = Comparison(problem, options, tuple(sizes), contenders, absentees, fit, emitter)
    comparison.delivered_bound  # noqa: B018 - found now, while progress is shown.
    return comparison


def _files(
    emitter: Emitter, trials: Trials | None, sizes: Sequence[int]
) -> tuple[Fit, list[Contender | Absentee]]:
    """Ours first, and then the baselines that are written for the same runtime."""
    names = [
        name
        for name, algorithm in ALGORITHMS.items()
        if emitter.whole.job.collective in algorithm.collectives and name not in STOCK_ALGORITHMS
    ]
    absent = dict.fromkeys(names, TOO_LARGE)
    runs = run_files(_entrants(trials, sizes, absent), sizes) if trials else []

    def best(algorithm: str) -> dict[int, Run]:
        return fastest(run for run in runs if run.trials.emitter.options.algorithm == algorithm)

    if ours := best("forest"):
        _, file, prediction = largest = ours[max(ours)]
        written = largest.trials.written(file.choice, file.size, file.unit)
        fit = replace(emitter.fit(*written, []), prediction=prediction)
    else:
        options = replace(emitter.options, size=sizes[-1] if trials else None)
        fit = Fitter(Emitter(emitter.whole, emitter.runtime, options)).fit()
    points = {size: run.point for size, run in ours.items()}
    footprint = _footprint(emitter, fit.candidate.schedule)
    description = f"the fastest file found for {emitter.runtime.name}"
    entries: list[Contender | Absentee] = [Contender(OURS, "ours", description, footprint, points)]
    for name in names:
        found = best(name)
        entries.append(_baseline(name, found) if found else Absentee(name, absent[name]))
    return fit, entries


def _entrants(ours: Trials, sizes: Sequence[int], absent: dict[str, str]) -> dict[Trials, Effort]:
    """Notes in `absent` why each of its baselines might have no figures."""
    emitter = ours.emitter
    effort = Effort(6, 0.3) if emitter.topology.gpu_count <= _FEW_GPUS else Effort(4, 0.3)
    entrants = {ours: effort if len(sizes) > 1 else _FULL_EFFORT}
    for name in absent:
        for factors in _factorings(name, emitter.topology):
            _log.info("building the %s baseline", name)
            options = replace(emitter.options, algorithm=name, factors=factors)
            trials = Trials(Emitter(emitter.whole, emitter.runtime, options))
            try:
                next(trials.candidates.baselines(name))
            except InfeasibleError as error:
                absent[name] = str(error)
            else:
                absent[name] = f"its files are {TOO_LARGE}, or do not fit {emitter.runtime.name}"
                entrants[trials] = _BASELINE_EFFORT
    return entrants


def _factorings(name: str, topology: Topology) -> Iterator[tuple[int, ...] | None]:
    """By default HiCCL's root feeds every box itself, so the deepest tree is tried as well."""
    yield None
    boxes, gpus = len(topology.boxes), topology.gpu_count
    if name == "hiccl" and len(set(map(len, topology.boxes.values()))) == 1:
        primes = _prime_factors(boxes if boxes > 1 else gpus)
        if len(primes) > 1:
            yield (*primes, gpus // boxes) if boxes > 1 else tuple(primes)


def _prime_factors(number: int) -> list[int]:
    least = next((factor for factor in range(2, number + 1) if not number % factor), None)
    return [least, *_prime_factors(number // least)] if least else []


def _baseline(name: str, runs: dict[int, Run]) -> Contender:
    trials, file, _ = runs[max(runs)]
    schedule = trials.written(file.choice, file.size, file.unit)[0].schedule
    description = ALGORITHMS[name].description
    if factors := trials.emitter.options.factors:
        description += f", with --factors {'x'.join(map(str, factors))}"
    points = {size: run.point for size, run in runs.items()}
    return Contender(name, "baseline", description, _footprint(trials.emitter, schedule), points)


def _footprint(emitter: Emitter, schedule: Schedule) -> Footprint:
    traffic = traffic_of(schedule.kinds, schedule.chunks)
    return Footprint.of(traffic, emitter.nominal, emitter.delivered)
