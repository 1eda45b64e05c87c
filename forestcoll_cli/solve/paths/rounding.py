"""From the floats of a concurrent flow to whole chunks on each path."""

from collections import defaultdict
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from forestcoll_cli.ir.forest.permutations import Indices
from forestcoll_cli.solve.linear import Floats, Positions, denominator, summed
from forestcoll_cli.solve.paths.flow import ConcurrentFlow
from forestcoll_cli.solve.paths.trees import Path

_FINEST = 1 << 24
_NEGLIGIBLE = 1e-10
_SWEEPS = 3
_SHARPNESS = 40


class _Option(NamedTuple):
    """A path that takes some of a pair's data."""

    arcs: Indices
    part: float
    resources: Positions
    times: Floats
    """Of one chunk, on each of those resources."""


def exact_chunks(flow: ConcurrentFlow) -> int:
    """The chunks per unit that the flow's fractions call for, or enough to lose next to nothing."""
    units = flow.demand.units
    return denominator(flow.parts * units[flow.pairs], max(_FINEST // int(units.max()), 1))


class Rounding:
    """Each path keeps its whole chunks, and the odd ones go where they crowd the links least."""

    def __init__(self, flow: ConcurrentFlow, chunks_per_unit: int) -> None:
        self._flow, self._per_unit = flow, chunks_per_unit
        self._busy = flow.busy.copy()
        self._options = self._find_options()
        self._chunks: dict[int, list[int]] = {}
        odd = {pair: self._round(pair) for pair in self._options}
        for _ in range(_SWEEPS):
            for pair, choices in odd.items():
                for turn, choice in enumerate(choices):
                    self._shift(pair, choice, -1)
                    choices[turn] = self._place(pair)

    @property
    def efficiency(self) -> float:
        """The throughput that is left, where the flow's is 1."""
        return float(self._flow.busy.max() / self._busy.max())

    def paths(self) -> Iterator[Path]:
        graph, units = self._flow.graph, self._flow.demand.units.tolist()
        for pair, initial in enumerate(self._flow.initial):
            if pair not in self._options:
                yield Path(graph.nodes_of(initial.tolist()), units[pair] * self._per_unit)
                continue
            for option, chunks in zip(self._options[pair], self._chunks[pair], strict=True):
                if chunks:
                    yield Path(graph.nodes_of(option.arcs.tolist()), chunks)

    def _find_options(self) -> dict[int, list[_Option]]:
        flow, options = self._flow, defaultdict(list)
        detours = (path for paths in flow.detours for path in paths)
        for pair, part, arcs in zip(flow.pairs.tolist(), flow.parts.tolist(), detours, strict=True):
            if part > _NEGLIGIBLE:
                options[pair].append(self._option(arcs, part))
        for pair, found in options.items():
            rest = 1 - sum(option.part for option in found)
            found.insert(0, self._option(flow.initial[pair], max(rest, 0)))
        return dict(sorted(options.items()))

    def _option(self, arcs: Indices, part: float) -> _Option:
        _, resources, times = summed(self._flow.time_of(arcs[None]))
        return _Option(arcs, part, resources, times / self._per_unit)

    def _round(self, pair: int) -> list[int]:
        """Returns the option that each odd chunk took."""
        options, total = self._options[pair], int(self._flow.demand.units[pair]) * self._per_unit
        parts = [Fraction(option.part) for option in options]
        amounts = [total * part / sum(parts) for part in parts]
        nudge = Fraction(1, 16 * len(options))
        self._chunks[pair] = chunks = [int(amount + nudge) for amount in amounts]
        for option, amount, whole in zip(options, amounts, chunks, strict=True):
            self._busy[option.resources] += option.times * float(whole - amount)
        return [self._place(pair) for _ in range(total - sum(chunks))]

    def _place(self, pair: int) -> int:
        peak = self._busy.max() or 1

        def crowding(option: _Option) -> float:
            busy = np.maximum(self._busy[option.resources], 0)
            loads = np.minimum(np.array([busy, busy + option.times]) / peak, 1e6)
            return float(np.diff(loads**_SHARPNESS, axis=0).sum())

        costs = list(map(crowding, self._options[pair]))
        self._shift(pair, choice := costs.index(min(costs)), 1)
        return choice

    def _shift(self, pair: int, choice: int, chunks: int) -> None:
        option = self._options[pair][choice]
        self._busy[option.resources] += chunks * option.times
        self._chunks[pair][choice] += chunks
