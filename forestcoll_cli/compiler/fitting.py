"""Finds the simplest schedule that comes near the bound and fits a runtime."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from math import inf

from forestcoll_cli.collectives import Collective, Flow
from forestcoll_cli.compiler.candidate import NEAR_ENOUGH, Candidate
from forestcoll_cli.compiler.forests import solve
from forestcoll_cli.compiler.notes import explain_schedule
from forestcoll_cli.compiler.nvls import nvls_abilities
from forestcoll_cli.compiler.options import Options
from forestcoll_cli.errors import InfeasibleError
from forestcoll_cli.lower.chunking import lower
from forestcoll_cli.lower.multicast import use_multicast
from forestcoll_cli.lower.schedule import Schedule, traffic_of
from forestcoll_cli.solve.bound import Passes
from forestcoll_cli.solve.shapes import Pattern, Shape
from forestcoll_cli.solve.solver import Solver
from forestcoll_cli.targets.emission import DoesNotFitError, Emission, Settings
from forestcoll_cli.targets.hardware import resident_blocks, usable_by
from forestcoll_cli.targets.msccl.write import emit_xml
from forestcoll_cli.targets.mscclpp.write import emit_plan
from forestcoll_cli.targets.runtimes import MIB, PAYLOAD, PlanRuntime, Runtime
from forestcoll_cli.topology.reach import find_stranded_gpu
from forestcoll_cli.topology.routing import Routing
from forestcoll_cli.units import format_bandwidth

_log = logging.getLogger(__name__)
MOST_CHUNKS = 2048
"""Every GPU handles every chunk, and no runtime has room for more than this."""
_MOST_TREES = 64
_MOST_BOXES_IN_A_RING = 16
_LEAST_SIZE_FOR_A_RING = 32 * MIB
_SMALL_STAR = 8
_NIC_RULE = "MSCCL++ gives a NIC to only the first 8 GPUs of a box, and just one each"


@dataclass(frozen=True)
class Fit:
    candidate: Candidate
    settings: Settings
    emission: Emission
    notes: list[str]


class Fitter:
    def __init__(self, passes: Passes, runtime: Runtime, options: Options) -> None:
        self._whole, self._runtime, self._options = passes, runtime, options
        self._topology = usable_by(runtime, passes.topology)
        if self._topology is not passes.topology:
            if stranded := find_stranded_gpu(self._topology):
                raise InfeasibleError(
                    f"{_NIC_RULE}, and then {stranded[1]}; "
                    "choose --target msccl, msccl-azure or rccl"
                )
            passes = Passes(self._topology, passes.collective)
        self._passes, self._solver = passes, Solver(passes, runtime_routes=True)
        self._routing = Routing(self._topology)
        self._abilities = nvls_abilities(options, passes.collective, self._routing)
        self._obstacles: list[tuple[Candidate, DoesNotFitError]] = []

    def fit(self) -> Fit:
        """The first candidate near the bound that fits, or else the best that does."""
        goal = NEAR_ENOUGH * float(self._passes.bound.algbw or 0)
        runners_up = []
        for shape in self._shapes():
            for candidate in self._candidates(shape):
                if candidate.algbw < goal:
                    runners_up.append(candidate)
                elif fit := self._try(candidate):
                    return fit
                else:
                    break
        # Gains of under half a percent are not worth more chunks.
        for candidate in sorted(runners_up, key=lambda each: -round(200 * each.algbw / goal)):
            if fit := self._try(candidate):
                return fit
        if not self._obstacles:
            raise InfeasibleError(
                "--nvls on cannot be met: no tree has a star that covers all the GPUs of a "
                "multicast switch; try --trees 1, or --nvls auto"
            )
        simplest = min(reversed(self._obstacles), key=lambda each: each[0].schedule.chunks)
        raise InfeasibleError(f"no schedule fits {self._runtime.name}: {simplest[1]}")

    def _shapes(self) -> list[Shape]:
        """A ring needs the fewest connections, but its length tells on large or brief jobs."""
        options, boxes = self._options, self._topology.boxes
        if options.cross_box != "auto":
            patterns = [Pattern(options.cross_box)]
        elif 1 < len(boxes) <= 3:
            patterns = [Pattern.RING]
        elif (
            len(boxes) <= _MOST_BOXES_IN_A_RING and (options.size or inf) >= _LEAST_SIZE_FOR_A_RING
        ):
            patterns = [Pattern.RING, Pattern.DOUBLING]
        else:
            patterns = [Pattern.DOUBLING, Pattern.RING]
        shapes = [Shape(pattern) for pattern in patterns]
        if len(self._topology.nodes) == self._topology.gpu_count:
            return shapes[:1]
        crowded = max(map(len, boxes.values())) > _SMALL_STAR
        return shapes + [shape._replace(widest_star=_SMALL_STAR) for shape in shapes if crowded]

    def _candidates(self, shape: Shape) -> Iterator[Candidate]:
        """In order of the chunks they need."""
        gpus, force = self._topology.gpu_count, self._options.nvls == "on"
        for trees in self._tree_counts():
            solved = solve(self._solver, trees, [shape], self._options)
            forest, ceiling = solved.forest.expanded(), solved.forest.algbw(self._topology)
            for chunks in self._chunk_counts(gpus * trees):
                _log.info("cutting into %d chunks", chunks)
                plain = lower(forest, self._topology, trees, chunks)
                algbw = self._algbw(plain)
                candidate = Candidate(solved, plain, algbw, plain, algbw)
                candidate = self._with_nvls(candidate, frozenset(Flow))
                if candidate.nvls_flows or not force:
                    yield candidate
                if chunks % (gpus * trees) == 0 or _is_settled(algbw, ceiling):
                    break
            if trees >= 4 and _is_settled(self._passes.algbw_with(trees), self._passes.bound.algbw):
                return

    def _with_nvls(self, candidate: Candidate, flows: frozenset[Flow]) -> Candidate:
        if not self._abilities:
            return candidate
        abilities = self._abilities._replace(flows=self._abilities.flows & flows)
        force = self._options.nvls == "on"
        schedule = use_multicast(candidate.plain, self._routing, abilities, force)
        return replace(candidate, schedule=schedule, algbw=self._algbw(schedule))

    def _tree_counts(self) -> list[int]:
        gpus, trees = self._topology.gpu_count, self._options.trees
        if trees == "exact":
            trees = self._passes.fewest_trees
        if gpus * (trees or 1) > MOST_CHUNKS:
            remedy = "use fewer --trees" if gpus <= MOST_CHUNKS else "use --target forest"
            raise InfeasibleError(
                f"{gpus} GPUs with {trees or 1} trees each need {gpus * (trees or 1)} chunks, and "
                f"no runtime has room for more than {MOST_CHUNKS}; {remedy}"
            )
        if trees or gpus == 1:
            return [trees if trees and gpus > 1 else 1]
        return [1 << power for power in range(min(MOST_CHUNKS // gpus, _MOST_TREES).bit_length())]

    def _chunk_counts(self, trees: int) -> list[int]:
        if self._passes.collective is not Collective.ALLREDUCE:
            return [trees]
        powers = range((trees - 1).bit_length(), MOST_CHUNKS.bit_length())
        return [1 << power for power in powers[:6]]

    def _algbw(self, schedule: Schedule) -> float:
        return self._routing.algbw(self._routing.loads(traffic_of(schedule.kinds, schedule.chunks)))

    def _try(self, candidate: Candidate) -> Fit | None:
        fit = self._emit(candidate)
        if not fit and Flow.REDUCE in candidate.nvls_flows:
            # Reducing in the switch takes the most operations, so it is the first to go.
            lighter = self._with_nvls(candidate, frozenset({Flow.BROADCAST}))
            if lighter.nvls_flows or self._options.nvls != "on":
                return self._emit(lighter)
        return fit

    def _emit(self, candidate: Candidate) -> Fit | None:
        options, runtime = self._options, self._runtime
        reduces_all = self._passes.collective is Collective.ALLREDUCE
        settings = Settings(
            in_place=reduces_all if options.in_place is None else options.in_place,
            protocol=options.protocol,
            max_blocks=options.max_blocks or resident_blocks(self._topology),
            algbw=0 if candidate.algbw == inf else candidate.algbw * PAYLOAD[options.protocol],
            size=options.size,
            pipeline_unit=options.pipeline_unit,
            zero_copy=options.zero_copy,
        )
        _log.info("laying out thread blocks")
        try:
            if isinstance(runtime, PlanRuntime):
                emission = emit_plan(candidate.schedule, runtime, settings)
            else:
                emission = emit_xml(candidate.schedule, runtime, settings)
        except DoesNotFitError as error:
            # Without its traceback, which would keep the whole attempt in memory.
            self._obstacles.append((candidate, error.with_traceback(None)))
            return None
        return Fit(candidate, settings, emission, list(self._explain(candidate)))

    def _explain(self, chosen: Candidate) -> Iterator[str]:
        if (reach := self._passes.bound.algbw) and reach != self._whole.bound.algbw:
            yield f"{_NIC_RULE}, which lowers the bound to {format_bandwidth(reach)}."
        yield from explain_schedule(self._passes, chosen, self._options)
        for better, error in self._obstacles:
            if better.algbw > chosen.algbw:
                yield f"A schedule of {format_bandwidth(better.algbw)} does not fit: {error}."
                break


def _is_settled(algbw: float | Fraction, limit: Fraction | None) -> bool:
    """Whether cutting finer could gain no more than a percent."""
    return algbw >= 0.99 * (limit or 0)
