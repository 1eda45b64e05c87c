"""The schedules that could be written for a runtime, simplest first."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from math import inf

from forestcoll_cli.baselines.catalogue import baseline_schedule
from forestcoll_cli.collectives import Collective, Flow
from forestcoll_cli.compiler.forests import Solved, solve
from forestcoll_cli.compiler.nvls import nvls_abilities
from forestcoll_cli.compiler.options import Options
from forestcoll_cli.compiler.spreading import as_spread
from forestcoll_cli.errors import InfeasibleError
from forestcoll_cli.forest.job import Job
from forestcoll_cli.lower.chunking import lower
from forestcoll_cli.lower.multicast import use_multicast
from forestcoll_cli.lower.schedule import Medium, Schedule, traffic_of
from forestcoll_cli.solve.problem import Problem, pose
from forestcoll_cli.solve.shapes import Pattern, Shape
from forestcoll_cli.targets.hardware import resident_blocks
from forestcoll_cli.targets.runtimes import MIB, PlanRuntime
from forestcoll_cli.topology.routing import Routing
from forestcoll_cli.units import format_exact_size

_log = logging.getLogger(__name__)
NEAR_ENOUGH = 0.97
"""The share of the bound at which the search for a schedule stops."""
MOST_CHUNKS = 2048
"""Every GPU handles every chunk, and no runtime has room for more than this."""
_MOST_TREES = 64
_MOST_EDGES = 1 << 16
"""Of one root's trees; beyond that, solving takes longer than the last percent is worth."""
_MOST_BOXES_IN_A_RING = 16
_LEAST_SIZE_FOR_A_RING = 32 * MIB
_SMALL_STAR = 8


@dataclass(frozen=True)
class Candidate:
    algorithm: str
    solved: Solved | None
    """None for a baseline."""
    plain: Schedule
    plain_algbw: float
    schedule: Schedule
    """`plain` after the multicast pass."""
    algbw: float

    @cached_property
    def nvls_flows(self) -> set[Flow]:
        return {t.flow for t in self.schedule.kinds if t.medium is Medium.SWITCH}


def algbw_of(schedule: Schedule, routing: Routing) -> float:
    """What the busiest link allows; infinite if nothing moves."""
    return routing.algbw(routing.loads(traffic_of(schedule.kinds, schedule.chunks)))


class Candidates:
    """`problem` has only the links and routes that the runtime would use."""

    def __init__(self, problem: Problem, options: Options) -> None:
        self.problem, self._options = problem, options
        self.routing = Routing(problem.topology)
        # The solver of paths allows for the fabric's spreading by itself.
        views = [] if problem.job.collective.is_personal else as_spread(problem.topology)
        self.as_spread = [pose(view, problem.job, runtime_routes=True) for view in views]
        self.abilities = nvls_abilities(options, problem.job.collective, self.routing)

    def shapes(self) -> list[Shape]:
        """A ring needs the fewest connections, but its length tells on large or brief jobs."""
        options, topology = self._options, self.problem.topology
        boxes = topology.boxes
        if options.cross_box != "auto":
            patterns = [Pattern(options.cross_box)]
        elif self.problem.job.collective.is_personal:
            patterns = [Pattern.DIRECT, Pattern.RING][:: 1 if self._may_connect_all() else -1]
        elif 1 < len(boxes) <= 3:
            patterns = [Pattern.RING]
        elif (
            len(boxes) <= _MOST_BOXES_IN_A_RING and (options.size or inf) >= _LEAST_SIZE_FOR_A_RING
        ):
            patterns = [Pattern.RING, Pattern.DOUBLING]
        else:
            patterns = [Pattern.DOUBLING, Pattern.RING]
        shapes = [Shape(pattern) for pattern in patterns]
        if len(topology.nodes) == topology.gpu_count:
            return shapes[:1]
        crowded = max(map(len, boxes.values())) > _SMALL_STAR
        return shapes + [shape._replace(widest_star=_SMALL_STAR) for shape in shapes if crowded]

    def forests(self, shape: Shape) -> Iterator[Candidate]:
        """In order of the chunks they need, and without NVLS."""
        problem = self.problem
        for trees in self.tree_counts():
            yield from self.cuttings(shape, trees)
            if trees >= 4 and _is_settled(problem.algbw_with(trees), problem.bound.reachable):
                return

    def cuttings(self, shape: Shape, trees: int) -> Iterator[Candidate]:
        """One forest, cut into more and more chunks for as long as that helps."""
        if not self.as_spread:
            return self._cuttings(self.problem, shape, trees)
        problems = self.problem, *self.as_spread
        rivals = [list(self._cuttings(problem, shape, trees)) for problem in problems]
        return iter(max(rivals, key=lambda cuttings: max(each.algbw for each in cuttings)))

    def _cuttings(self, problem: Problem, shape: Shape, trees: int) -> Iterator[Candidate]:
        topology = problem.topology
        solved = solve(problem, trees, [shape], self._options)
        forest, ceiling = solved.forest.expanded(), solved.forest.algbw(topology)
        pieces = self.problem.job.units * solved.trees_per_root
        for chunks in self._chunk_counts(pieces):
            _log.info("cutting into %d chunks", chunks)
            plain = lower(forest, topology, solved.trees_per_root, chunks)
            algbw = algbw_of(plain, self.routing)
            yield Candidate("forest", solved, plain, algbw, plain, algbw)
            if chunks % pieces == 0 or _is_settled(algbw, ceiling):
                return

    def baselines(self, algorithm: str) -> Iterator[Candidate]:
        """Cut as the algorithm would like, and then ever more coarsely."""
        job, most = self.problem.job, MOST_CHUNKS
        if not job.is_regular:
            raise InfeasibleError(f"{algorithm} is built for equal shards; leave out --algorithm")
        while most:
            try:
                plain = baseline_schedule(
                    algorithm,
                    self.problem.topology,
                    job.collective,
                    root=job.root or 0,
                    factors=self._options.factors,
                    most_chunks=most,
                )
            except InfeasibleError:
                if most == MOST_CHUNKS:
                    raise
                return
            algbw = algbw_of(plain, self.routing)
            yield Candidate(algorithm, None, plain, algbw, plain, algbw)
            most = min(most, plain.chunks) // 2

    def with_nvls(
        self, candidate: Candidate, flows: frozenset[Flow] = frozenset(Flow), force: bool = False
    ) -> Candidate:
        if not self.abilities:
            return candidate
        abilities = self.abilities._replace(flows=self.abilities.flows & flows)
        force = force or self._options.nvls == "on"
        schedule = use_multicast(candidate.plain, self.routing, abilities, force)
        return replace(candidate, schedule=schedule, algbw=algbw_of(schedule, self.routing))

    def tree_counts(self) -> list[int]:
        job, trees = self.problem.job, self._options.trees
        if trees == "exact":
            trees = self.problem.fewest_trees
        if job.collective is Collective.BARRIER:
            return [1]
        if not job.is_regular and job.units > MOST_CHUNKS:
            raise InfeasibleError(
                f"the sizes share only a {job.unit_name}, so the buffer would be {job.units:,} "
                f"chunks, and no runtime has room for more than {MOST_CHUNKS}; pad each to a "
                f"multiple of {format_exact_size(_coarser_unit(job))}, or use --target forest"
            )
        if (chunks := job.units * (trees or 1)) > MOST_CHUNKS:
            remedy = "use fewer --trees" if job.units <= MOST_CHUNKS else "use --target forest"
            raise InfeasibleError(
                f"{job.gpus} GPUs with {trees or 1} trees per {job.unit_name} need {chunks} "
                f"chunks, and no runtime has room for more than {MOST_CHUNKS}; {remedy}"
            )
        if trees or job.gpus == 1:
            return [trees if trees and job.gpus > 1 else 1]
        # A broadcast has one root, which needs as many trees as all of an allgather's roots.
        most = min(MOST_CHUNKS, _MOST_TREES * max(job.gpus, job.units)) // job.units
        most = min(most, max(_MOST_EDGES // job.gpus, _MOST_TREES))
        return [1 << power for power in range(most.bit_length())]

    def _may_connect_all(self) -> bool:
        """XML spends two blocks on each peer, and a plan two of the proxy's memory ids."""
        job, runtime = self.problem.job, self._options.runtime
        if not (job.is_regular and job.collective is Collective.ALLTOALL and runtime):
            return True
        if isinstance(runtime, PlanRuntime):
            return 2 * job.gpus <= runtime.proxy_memories
        resident = self._options.max_blocks or resident_blocks(self.problem.topology)
        return 2 * job.gpus <= min(runtime.blocks, resident)

    def _chunk_counts(self, trees: int) -> list[int]:
        if self.problem.job.collective is not Collective.ALLREDUCE:
            return [trees]
        powers = range((trees - 1).bit_length(), MOST_CHUNKS.bit_length())
        return [1 << power for power in powers[:6]]


def _coarser_unit(job: Job) -> int:
    """A power of two that leaves about half the chunks for the padding and for more trees."""
    return 1 << (2 * (job.size or 0) // MOST_CHUNKS).bit_length()


def _is_settled(algbw: float | Fraction | None, limit: Fraction | None) -> bool:
    """Whether cutting finer could gain no more than a percent."""
    return algbw is None or algbw >= 0.99 * (limit or 0)
