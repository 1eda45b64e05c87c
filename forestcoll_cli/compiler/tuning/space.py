"""The choices that tuning starts from, and the steps that it can take from one to the next."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import TypeVar

from forestcoll_cli.compiler.candidates import MOST_CHUNKS, NEAR_ENOUGH
from forestcoll_cli.compiler.tuning.trials import Choice, Result, Source, Trials
from forestcoll_cli.ir.collectives import Flow
from forestcoll_cli.lower.pipeline import MOST_SUBDIVIDED_TRANSFERS, nearest_dividing
from forestcoll_cli.solve.shapes import Pattern, TreeShape
from forestcoll_cli.targets.runtimes import KIB, MIB

Number = TypeVar("Number", int, float)

MOST_HOPS = 1 << 17
"""In a schedule that is worth simulating: an allreduce of 512 chunks on 128 GPUs, or so."""
_SMALLEST_PIECE = 4 * KIB
_BRIEF = 256 * MIB
_MOST_GPUS_REGROWN = 64
_FEW_BOXES = 3
_LIKELY_CUTS = 3
_PLAN_EFFORTS = (0.35, 0.7, 1.4, 2.8, 5.6)
"""A plan's rounds divide evenly among its blocks, so only large steps change anything."""
_XML_EFFORTS = (0.5, 0.7, 1, 1.4, 2)
_SLACKS = (0.55, 0.7, 0.85, 1, 1.3, 1.7, 2.2)


class Space:
    def __init__(self, trials: Trials, size: int) -> None:
        self._trials, self._size, backend = trials, size, trials.backend
        self._options, self._job, self._topology = (
            backend.options,
            backend.whole.job,
            backend.topology,
        )
        limits = backend.runtime.limits
        self._is_plan, self._grain = not limits.has_fifos, limits.alignment
        # Among few boxes, the step that the network waits for is much of a brief job.
        self._stages = (
            self._is_plan and 1 < len(self._topology.boxes) <= _FEW_BOXES and size < _BRIEF
        )

    def hops(self, choice: Choice) -> int | None:
        """The chunk transfers in a choice; None if it cannot serve the size, or is too large."""
        if not (candidate := self._trials.candidate(choice.source)):
            return None
        chunks = candidate.schedule.chunks * choice.lanes
        if not 0 < chunks <= MOST_CHUNKS or self._size % (chunks * self._grain):
            return None
        if choice.lanes > 1 and chunks * self._job.gpus > MOST_SUBDIVIDED_TRANSFERS:
            return None
        if choice.regrowth and chunks % self._job.gpus:
            return None
        hops = choice.lanes * len(candidate.plain.transfers) * candidate.plain.copies
        return hops if hops <= MOST_HOPS else None

    def snapped(self, choice: Choice) -> Choice:
        """With the nearest lanes that divide the size, which need be no power of two."""
        candidate = self._trials.candidate(choice.source)
        if not candidate or not choice.lanes:
            return choice
        pieces, rest = divmod(self._size, candidate.schedule.chunks * self._grain)
        lanes = choice.lanes if rest else nearest_dividing(choice.lanes, pieces, 2 * choice.lanes)
        return choice._replace(lanes=lanes)

    def seeds(self) -> Iterator[list[Choice]]:
        """Groups of starting points. Each is needed only if nothing in the one before fits."""
        options = self._options
        if options.algorithm != "forest":
            cuts = [Source(options.algorithm, trees=n) for n in range(MOST_CHUNKS.bit_length())]
            # A coarser cut may load the links more evenly than the finest.
            cuts[:_LIKELY_CUTS] = sorted(cuts[:_LIKELY_CUTS], key=self._algbw, reverse=True)
            yield from (list(self._seeds_of(cut)) for cut in cuts)
            return
        kinds = ["none"] * (options.nvls != "on") + ["all"] * bool(
            self._trials.candidates.abilities
        )
        is_free = (options.trees, options.cross_box, options.max_depth) == (None, "auto", None)
        rings = is_free and not self._is_plan and self._job.gpus <= _MOST_GPUS_REGROWN
        for fewest in (False, True):
            for shape in self._shapes():
                trees = (
                    self._trials.candidates.tree_counts()[0]
                    if fewest
                    else self._enough_trees(shape)
                )
                sources = [Source("forest", shape, trees, nvls) for nvls in kinds]
                sources += [Source("ring")] * rings
                yield [seed for source in sources for seed in self._seeds_of(source)]

    def moves(self, result: Result) -> Iterator[Choice]:
        """The likeliest to gain come first."""
        choice = result.choice
        source, lanes = choice.source, choice.lanes
        if choice.regrowth:
            yield from (choice._replace(regrowth=s) for s in _beside(_SLACKS, choice.regrowth))
        if source.shape and len(self._topology.boxes) > 1:
            reshaped = (source._replace(shape=shape) for shape in self._shapes())
            yield from (choice._replace(source=s) for s in reshaped if self._differs(s, source))
        efforts = _PLAN_EFFORTS if self._is_plan else _XML_EFFORTS
        for effort in () if result.saturated else _beside(efforts, choice.effort):
            yield choice._replace(effort=effort)
        yield choice._replace(lanes=2 * lanes)
        yield choice._replace(lanes=lanes // 2)
        if self._stages:
            yield choice._replace(staged=not choice.staged)
            other = lanes // 2 if choice.staged else 2 * lanes
            yield choice._replace(staged=not choice.staged, lanes=other)
        yield choice._replace(duplex=self._is_plan and not choice.duplex, regrowth=0)
        if source.shape:
            for trees in _beside(self._trials.candidates.tree_counts(), source.trees):
                finer, same = source._replace(trees=trees), max(lanes * source.trees // trees, 1)
                if self._algbw(finer) != self._algbw(source):
                    yield choice._replace(source=finer, lanes=same)
        else:
            yield choice._replace(source=source._replace(trees=source.trees + 1), lanes=2 * lanes)
        if source.nvls == "all" and len(self._job.collective.flows) > 1:
            yield choice._replace(source=source._replace(nvls="store"))

    def _differs(self, source: Source, other: Source) -> bool:
        one, two = map(self._trials.candidate, (source, other))
        return not (one and two and one.schedule.transfers == two.schedule.transfers)

    def _algbw(self, source: Source) -> float:
        candidate = self._trials.candidate(source)
        return candidate.algbw if candidate else 0

    def _seeds_of(self, source: Source) -> Iterator[Choice]:
        if not (candidate := self._trials.candidate(source)):
            return
        wanted = min(256 if self._is_plan else 512, self._size // _SMALLEST_PIECE)
        lanes = 1 << max(wanted // candidate.schedule.chunks, 1).bit_length() - 1
        # A brief job is bound by handshakes, and each half of an allreduce must fill the links.
        hurried = self._size < _BRIEF or len(self._job.collective.flows) > 1
        effort = _PLAN_EFFORTS[2 + hurried] if self._is_plan else 1
        staged = self._stages and Flow.REDUCE in self._job.collective.flows
        even = candidate.schedule.chunks % self._job.gpus == 0
        slack = 1 if source.shape and even and self._can_regrow() else 0
        for protocol in self._trials.backend.protocols:
            if protocol == "Simple" or source.nvls == "none":
                yield Choice(source, protocol, lanes, effort, self._is_plan, staged, slack)

    def _shapes(self) -> list[TreeShape]:
        shapes = self._trials.candidates.shapes()
        if self._options.cross_box != "auto" or self._job.collective.is_personal:
            return shapes
        if len(self._topology.boxes) <= 2:
            return shapes
        # XML has a block for each peer and they all run at once, which only a ring keeps in order.
        first = Pattern.DOUBLING if self._size < _BRIEF else Pattern.RING
        patterns = [
            Pattern.DIRECT if self._is_plan else first,
            Pattern.RING,
            Pattern.DOUBLING,
            Pattern.DIRECT,
        ]
        return list(dict.fromkeys([*map(TreeShape, patterns), *shapes]))

    def _enough_trees(self, shape: TreeShape) -> int:
        """The fewest that come near the bound, or else the most that divide the size."""
        candidates = self._trials.candidates
        counts = candidates.tree_counts()
        goal = NEAR_ENOUGH * (candidates.problem.bound.reachable or 0)
        for count, more in pairwise(counts):
            candidate = self._trials.candidate(Source("forest", shape, count))
            if not candidate or candidate.algbw >= goal:
                return count
            if self.hops(Choice(Source("forest", shape, more), "Simple", 1)) is None:
                return count
        return counts[-1]

    def _can_regrow(self) -> bool:
        """Only where GPUs are wired to each other; a switch's trees have work for every link."""
        gpus, options = self._job.gpus, self._options
        is_wired = any(max(link[:2]) < gpus for link in self._topology.links)
        is_free = options.max_depth is None and options.trees is None
        suits = (
            not self._is_plan
            and self._job.collective.has_a_tree_for_each_rank
            and self._job.is_regular
        )
        return is_wired and is_free and suits and gpus <= _MOST_GPUS_REGROWN


def _beside(values: Sequence[Number], value: Number) -> list[Number]:
    """The next larger value, and the next smaller."""
    place = values.index(value)
    return [values[other] for other in (place + 1, place - 1) if 0 <= other < len(values)]
