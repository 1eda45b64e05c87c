"""Finds the simplest schedule that comes near the bound and fits a runtime."""

import logging
from collections.abc import Iterator

from forestcoll_cli.collectives import Flow
from forestcoll_cli.compiler.candidate import NEAR_ENOUGH, Candidate, Candidates
from forestcoll_cli.compiler.emitting import Emitter, Fit
from forestcoll_cli.compiler.notes import explain_schedule
from forestcoll_cli.errors import InfeasibleError
from forestcoll_cli.targets.emission import DoesNotFitError
from forestcoll_cli.units import format_bandwidth

_log = logging.getLogger(__name__)


class Fitter:
    def __init__(self, emitter: Emitter) -> None:
        self._emitter, self._options = emitter, emitter.options
        self._candidates = Candidates(emitter.problem, emitter.options)
        self._obstacles: list[tuple[Candidate, DoesNotFitError]] = []

    def fit(self) -> Fit:
        """The first candidate near the bound that fits, or else the best that does."""
        for candidate in self._in_order():
            if fit := self._try(candidate):
                return fit
        if not self._obstacles:
            raise InfeasibleError(
                "--nvls on cannot be met: no tree has a star that covers all the GPUs of a "
                "multicast switch; try --trees 1, or --nvls auto"
            )
        simplest = min(reversed(self._obstacles), key=lambda each: each[0].schedule.chunks)
        job, reason = self._emitter.whole.job, str(simplest[1])
        if not job.is_regular and job.units > job.gpus:
            reason += f". The sizes share only a {job.unit_name}; pad them to share a larger one"
        raise InfeasibleError(f"no schedule fits {self._emitter.runtime.name}: {reason}")

    def _in_order(self) -> Iterator[Candidate]:
        candidates = self._candidates
        if self._options.algorithm != "forest":
            yield from candidates.baselines(self._options.algorithm)
            return
        yield from self._forests(candidates)
        if simpler := candidates.problem.simpler:
            yield from self._forests(Candidates(simpler, self._options))

    def _forests(self, candidates: Candidates) -> Iterator[Candidate]:
        goal = NEAR_ENOUGH * float(candidates.problem.bound.reachable or 0)
        runners_up = []
        for shape in candidates.shapes():
            for candidate in map(candidates.with_nvls, candidates.forests(shape)):
                if self._options.nvls == "on" and not candidate.nvls_flows:
                    continue
                if candidate.algbw >= goal:
                    yield candidate
                    break
                runners_up.append(candidate)
        # Gains of under half a percent are not worth more chunks.
        yield from sorted(runners_up, key=lambda each: -round(200 * each.algbw / goal))

    def _try(self, candidate: Candidate) -> Fit | None:
        fit = self._emit(candidate)
        if not fit and Flow.REDUCE in candidate.nvls_flows:
            # Reducing in the switch takes the most operations, so it is the first to go.
            lighter = self._candidates.with_nvls(candidate, frozenset({Flow.BROADCAST}))
            if lighter.nvls_flows or self._options.nvls != "on":
                return self._emit(lighter)
        return fit

    def _emit(self, candidate: Candidate) -> Fit | None:
        _log.info("laying out thread blocks")
        settings = self._emitter.settings(candidate, self._emitter.protocols[0])
        try:
            return self._emitter.fit(candidate, settings, list(self._explain(candidate)))
        except DoesNotFitError as error:
            # Without its traceback, which would keep the whole attempt in memory.
            self._obstacles.append((candidate, error.with_traceback(None)))
            return None

    def _explain(self, chosen: Candidate) -> Iterator[str]:
        yield from explain_schedule(self._candidates, chosen, self._options)
        for better, error in self._obstacles:
            if better.algbw > chosen.algbw:
                yield f"A schedule of {format_bandwidth(better.algbw)} does not fit: {error}."
                break
