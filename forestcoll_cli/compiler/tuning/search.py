"""Climbs from a few likely choices to the fastest file for one size.

The effort is counted in chunk transfers simulated, not in seconds, so the result never depends on
the machine.
"""

import logging
from collections.abc import Iterable
from functools import partial
from math import inf

from forestcoll_cli.compiler.tuning.space import Space
from forestcoll_cli.compiler.tuning.trials import Choice, Result, Trials
from forestcoll_cli.support.parallel import ordered_map
from forestcoll_cli.support.units import format_size

_log = logging.getLogger(__name__)
_BUDGET = 600_000
_COST_OF_ANY_TRIAL = 20_000
_BATCH = 2
_GOOD_ENOUGH = 0.955
"""The share of the bound at which the search stops."""
_A_GAIN = 0.997
_WORTH_REFINING = 1.3
"""A start that is within this of the best so far is climbed from as well."""


class Search:
    """`thrift` is the share of the usual effort to spend."""

    def __init__(self, trials: Trials, size: int, thrift: float = 1) -> None:
        self._trials, self._size, self._budget = trials, size, thrift * _BUDGET
        self._space = Space(trials, size)
        self._results: dict[Choice, Result | None] = {}
        self._best: Result | None = None
        bound = trials.candidates.problem.bound.reachable or inf
        self._floor = trials.backend.topology.timing.launch_latency + size / bound / 1e9

    def run(self, hints: Iterable[Choice] = ()) -> Result | None:
        """None if nothing that is small enough to simulate fits the runtime at this size."""
        self._try_all(list(hints))
        for seeds in self._space.seeds():
            for seed in sorted(seeds, key=partial(self._trials.floor, size=self._size)):
                self._try_until_it_fits(seed)
            if self._best:
                break
        starts: dict[tuple[str, str, str], Result] = {}
        for result in sorted(filter(None, self._results.values()), key=_seconds):
            source, protocol = result.choice[:2]
            starts.setdefault((protocol, source.algorithm, source.nvls), result)
        for start in starts.values():
            if self._best and _seconds(start) <= _WORTH_REFINING * _seconds(self._best):
                self._climb(start)
        return self._best

    def _climb(self, current: Result) -> None:
        moves = self._moves(current)
        while self._budget > 0 and (moves := list(filter(self._is_worth_trying, moves))):
            best = min(self._try_all(moves[:_BATCH]), key=_seconds, default=current)
            if _seconds(best) < _A_GAIN * _seconds(current):
                current, moves = best, self._moves(best)

    def _moves(self, result: Result) -> list[Choice]:
        return list(dict.fromkeys(map(self._space.snapped, self._space.moves(result))))

    def _try_until_it_fits(self, seed: Choice) -> None:
        for halvings in range(seed.lanes.bit_length()):
            choice = self._space.snapped(seed._replace(lanes=seed.lanes >> halvings))
            if self._results.get(choice) or self._try_all([choice]):
                return

    def _try_all(self, choices: list[Choice]) -> list[Result]:
        choices = list(filter(self._is_worth_trying, choices))
        _log.info("tuning for %s: %d files simulated", format_size(self._size), len(self._results))
        for choice in choices:
            self._trials.prepare(choice)
        run = partial(self._trials.run, size=self._size)
        results = list(ordered_map(run, choices, in_parallel=len(choices) > 1))
        for choice, result in zip(choices, results, strict=True):
            self._results[choice] = result
            cost = (self._space.hops(choice) or 0) + _COST_OF_ANY_TRIAL
            self._budget -= cost if result else cost / 4
            if result and (not self._best or _is_better(result, self._best)):
                self._best = result
        return list(filter(None, results))

    def _is_worth_trying(self, choice: Choice) -> bool:
        if choice in self._results or self._space.hops(choice) is None:
            return False
        best = _seconds(self._best) if self._best else inf
        # NVLS can beat the bound.
        unfinished = self._floor < _GOOD_ENOUGH * best or choice.source.nvls != "none"
        return unfinished and self._trials.floor(choice, self._size) < _A_GAIN * best


def _seconds(result: Result) -> float:
    return result.prediction.seconds


def _is_better(result: Result, best: Result) -> bool:
    """Fewer blocks leave more to the training job, so they are worth a trifle of time."""
    margin = _A_GAIN ** ((result.blocks > best.blocks) - (result.blocks < best.blocks))
    return _seconds(result) < margin * _seconds(best)
