"""Climbs from a few likely choices to the fastest file for one size.

The effort is counted in chunk transfers simulated, not in seconds, so the result never depends on
the machine.
"""

import logging
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from math import inf
from typing import TypeVar

from forestcoll_cli.collectives import Collective
from forestcoll_cli.compiler.candidate import MOST_CHUNKS, NEAR_ENOUGH
from forestcoll_cli.compiler.tuning.trials import Choice, Result, Source, Trials
from forestcoll_cli.parallel import ordered_map
from forestcoll_cli.solve.shapes import Pattern, Shape
from forestcoll_cli.targets.msccl.write import ELEMENT_BYTES
from forestcoll_cli.targets.runtimes import KIB, MIB, PlanRuntime
from forestcoll_cli.units import format_size

_log = logging.getLogger(__name__)
Number = TypeVar("Number", int, float)
MOST_HOPS = 1 << 17
"""In a schedule that is worth simulating: an allreduce of 512 chunks on 128 GPUs, or so."""
_BUDGET = 650_000
_COST_OF_ANY_TRIAL = 20_000
_BATCH = 2
_GOOD_ENOUGH = 0.96
"""The share of the best floor at which the search stops."""
_A_GAIN = 0.997
_CONTENDER = 1.5
"""A protocol whose first try is within this of the best is climbed from as well."""
_SMALLEST_PIECE = 4 * KIB
_BRIEF = 256 * MIB
_MOST_GPUS_REGROWN = 64
_FEW_BOXES = 3
_EFFORTS = (0.5, 0.7, 1, 1.4, 2, 4)
_SLACKS = (0.55, 0.7, 0.85, 1, 1.3)
_SHARDED = (Collective.ALLGATHER, Collective.REDUCESCATTER, Collective.ALLREDUCE)


class Search:
    def __init__(self, trials: Trials, size: int, thrift: float = 1) -> None:
        """`thrift` is the share of the usual effort to spend."""
        self._trials, self._size, self._budget = trials, size, thrift * _BUDGET
        emitter = trials.emitter
        self._options, self._job = emitter.options, emitter.whole.job
        self._is_plan = isinstance(emitter.runtime, PlanRuntime)
        self._grain = (
            emitter.runtime.alignment if isinstance(emitter.runtime, PlanRuntime) else ELEMENT_BYTES
        )
        self._results: dict[Choice, Result | None] = {}
        self._spent = 0
        self._best: Result | None = None
        bound = trials.candidates.problem.bound.reachable or inf
        self._floor = emitter.topology.timing.launch_latency + size / bound / 1e9

    @property
    def tried(self) -> int:
        return len(self._results)

    def run(self, hints: Iterable[Choice] = ()) -> Result | None:
        """None if nothing that is small enough to simulate fits the runtime at this size."""
        self._try_all([*hints])
        for seed in sorted(self._seeds(), key=partial(self._trials.floor, size=self._size)):
            self._try_until_it_fits(seed)
        starts: dict[tuple[str, str, str], Result] = {}
        for result in sorted(filter(None, self._results.values()), key=_seconds):
            source, protocol = result.choice[:2]
            starts.setdefault((protocol, source.algorithm, source.nvls), result)
        for start in starts.values():
            if self._best and _seconds(start) <= _CONTENDER * _seconds(self._best):
                self._climb(start)
        return self._best

    def _climb(self, current: Result) -> None:
        while True:
            moves = list(dict.fromkeys(self._moves(current)))
            while moves := [move for move in moves if self._is_worth_trying(move)]:
                best = min(self._try_all(moves[:_BATCH]), key=_seconds, default=current)
                if _seconds(best) < _A_GAIN * _seconds(current):
                    current = best
                    break
            else:
                return

    def _try_until_it_fits(self, choice: Choice) -> None:
        while choice.lanes and not self._results.get(choice) and not self._try_all([choice]):
            choice = choice._replace(lanes=choice.lanes // 2)

    def _try_all(self, choices: list[Choice]) -> list[Result]:
        choices = [choice for choice in choices if self._is_worth_trying(choice)]
        _log.info("tuning for %s: %d files simulated", format_size(self._size), self.tried)
        for choice in choices:
            self._trials.prepare(choice)
        run = partial(self._trials.run, size=self._size)
        results = list(ordered_map(run, choices, in_parallel=len(choices) > 1))
        for choice, result in zip(choices, results, strict=True):
            self._results[choice] = result
            self._spent += (self._hops(choice) + _COST_OF_ANY_TRIAL) // (1 if result else 4)
            if result and (not self._best or _is_better(result, self._best)):
                self._best = result
        return list(filter(None, results))

    def _is_worth_trying(self, choice: Choice) -> bool:
        if choice in self._results or not choice.lanes:
            return False
        if not (candidate := self._trials.candidate(choice.source)):
            return False
        chunks = candidate.schedule.chunks * choice.lanes
        if chunks > MOST_CHUNKS or self._size % (chunks * self._grain):
            return False
        if choice.regrowth and chunks % self._job.gpus:
            return False
        if (hops := self._hops(choice)) > MOST_HOPS:
            return False
        if not self._best:
            return True
        best = _seconds(self._best)
        hopeful = self._trials.floor(choice, self._size) < _A_GAIN * best
        unfinished = self._floor < _GOOD_ENOUGH * best or choice.source.nvls != "none"
        return hopeful and unfinished and self._spent + hops <= self._budget

    def _hops(self, choice: Choice) -> int:
        candidate = self._trials.candidate(choice.source)
        assert candidate
        hops = sum(len(kind.spokes) * count for kind, count in candidate.plain.kinds.items())
        return hops * choice.lanes

    def _seeds(self) -> Iterator[Choice]:
        for source in self._sources():
            if not (candidate := self._trials.candidate(source)):
                continue
            chunks = candidate.schedule.chunks
            wanted = min((256 if self._is_plan else 512), self._size // _SMALLEST_PIECE)
            lanes = 1 << max(wanted // chunks, 1).bit_length() - 1
            # A brief job is bound by its handshakes, which more blocks do side by side.
            effort = 2 if self._is_plan and self._size < _BRIEF else 1
            for protocol in self._trials.emitter.protocols:
                if protocol == "Simple" or source.nvls == "none":
                    yield Choice(source, protocol, lanes, effort, self._is_plan, self._can_stage())

    def _sources(self) -> Iterator[Source]:
        options, candidates = self._options, self._trials.candidates
        if options.algorithm != "forest":
            yield from (Source(options.algorithm, trees=halvings) for halvings in range(3))
            return
        shapes = self._shapes()
        shape = shapes[0]
        trees = self._enough_trees(shape)
        for nvls in ["none"] * (options.nvls != "on") + ["all"] * bool(candidates.abilities):
            yield Source("forest", shape, trees, nvls)
        is_free = (options.trees, options.cross_box, options.max_depth) == (None, "auto", None)
        if is_free and not self._is_plan and self._job.gpus <= _MOST_GPUS_REGROWN:
            yield Source("ring")

    def _shapes(self) -> list[Shape]:
        shapes = self._trials.candidates.shapes()
        boxes = len(self._trials.emitter.topology.boxes)
        if self._options.cross_box != "auto" or boxes <= 2 or self._job.collective.is_personal:
            return shapes
        first = [Pattern.DOUBLING, Pattern.DIRECT] if self._is_plan else []
        return list(
            dict.fromkeys(
                [*map(Shape, first), *shapes, Shape(Pattern.DOUBLING), Shape(Pattern.DIRECT)]
            )
        )

    def _enough_trees(self, shape: Shape) -> int:
        """The fewest that come near the bound, or else the most that divide the size."""
        candidates = self._trials.candidates
        counts = candidates.tree_counts()
        goal = NEAR_ENOUGH * (candidates.problem.bound.reachable or 0)
        for count, more in pairwise(counts):
            candidate = self._trials.candidate(Source("forest", shape, count))
            if not candidate or candidate.algbw >= goal:
                return count
            if not self._is_worth_trying(Choice(Source("forest", shape, more), "Simple", 1)):
                return count
        return counts[-1]

    def _moves(self, result: Result) -> Iterator[Choice]:
        """The likeliest to gain come first."""
        choice = result.choice
        source, lanes = choice.source, choice.lanes
        if choice.regrowth:
            yield from (choice._replace(regrowth=s) for s in _beside(_SLACKS, choice.regrowth))
        elif source.shape and not self._is_plan and self._can_regrow():
            yield choice._replace(regrowth=1)
        if self._can_stage():
            yield choice._replace(staged=not choice.staged)
            yield choice._replace(
                staged=not choice.staged, lanes=lanes // 2 if choice.staged else 2 * lanes
            )
        for effort in () if result.saturated else _beside(_EFFORTS, choice.effort):
            yield choice._replace(effort=effort)
        if source.shape:
            for shape in self._shapes():
                yield choice._replace(source=source._replace(shape=shape))
        yield choice._replace(lanes=2 * lanes)
        yield choice._replace(lanes=lanes // 2)
        if self._is_plan:
            yield choice._replace(duplex=not choice.duplex)
            other = lanes // 2 if choice.duplex else 2 * lanes
            yield choice._replace(duplex=not choice.duplex, lanes=other)
        if source.shape:
            for trees in _beside(self._trials.candidates.tree_counts(), source.trees):
                same = max(lanes * source.trees // trees, 1)
                yield choice._replace(source=source._replace(trees=trees), lanes=same)
        if source.nvls == "all" and len(self._job.collective.flows) > 1:
            yield choice._replace(source=source._replace(nvls="store"))

    def _can_stage(self) -> bool:
        """Among few boxes, the step that the network waits for is much of a brief job."""
        few = 1 < len(self._trials.emitter.topology.boxes) <= _FEW_BOXES
        return self._is_plan and few and self._size < _BRIEF

    def _can_regrow(self) -> bool:
        """Only where GPUs are wired to each other; a switch's trees have work for every link."""
        topology = self._trials.emitter.topology
        is_wired = any(max(link[:2]) < topology.gpu_count for link in topology.links)
        is_free = self._options.max_depth is None and self._options.trees is None
        small = self._job.gpus <= _MOST_GPUS_REGROWN
        return is_wired and is_free and small and self._job.collective in _SHARDED


def _seconds(result: Result) -> float:
    return result.prediction.seconds


def _is_better(result: Result, best: Result) -> bool:
    """A file with more blocks leaves fewer to the training job, so it has to gain something."""
    margin = _A_GAIN if result.blocks > best.blocks else 1
    return _seconds(result) < margin * _seconds(best)


def _beside(values: Sequence[Number], value: Number) -> list[Number]:
    """The next larger value, and the next smaller."""
    place = values.index(value)
    return [values[other] for other in (place + 1, place - 1) if 0 <= other < len(values)]
