"""The happens-before relation of one execution.

Events are numbered in an order that respects it. Data is visible along strong edges; a weak edge,
written `~parent`, says only that the parent has happened.
"""

from collections.abc import Sequence

Claim = tuple[int, int, bool]
"""That one event precedes or equals another, and whether by strong edges alone."""

_SEARCH_STEPS = 16
_SOURCES_PER_SWEEP = 4096


class Order:
    def __init__(self, gpus: int) -> None:
        self.parents: list[Sequence[int]] = [()] * gpus
        """Event r is the start of rank r's kernel."""
        self._gpus = gpus

    def event(self, parents: Sequence[int]) -> int:
        self.parents.append(parents)
        return len(self.parents) - 1

    def is_near(self, earlier: int, later: int, strong: bool) -> bool:
        """Proves a claim by a short search backwards, which settles most. False means unknown."""
        if earlier >= later:
            return earlier == later
        parents = self.parents
        frontier = [later]
        for event in frontier:
            for parent in parents[event]:
                if parent < 0 and not strong:
                    parent = ~parent
                if parent == earlier:
                    return True
                if parent > earlier and len(frontier) < _SEARCH_STEPS:
                    frontier.append(parent)
        return False

    def decide(self, claims: Sequence[Claim]) -> list[bool]:
        """Sweeps a bit for each earlier event through the graph, thousands at a time."""
        holds = [earlier == later for earlier, later, _ in claims]
        by_source: dict[tuple[int, bool], list[int]] = {}
        for number, (earlier, later, strong) in enumerate(claims):
            if earlier < later:
                by_source.setdefault((earlier, strong), []).append(number)
        sources = sorted(by_source)
        for first in range(0, len(sources), _SOURCES_PER_SWEEP):
            batch = sources[first : first + _SOURCES_PER_SWEEP]
            last = max(claims[number][1] for source in batch for number in by_source[source])
            reached, base = self._sweep(batch, last), batch[0][0]
            for bit, source in enumerate(batch):
                for number in by_source[source]:
                    holds[number] = bool(reached[claims[number][1] - base] >> bit & 1)
        return holds

    def started_before(self) -> list[int]:
        """For each event, the set of ranks whose kernels are known to have started."""
        return self._sweep([(rank, False) for rank in range(self._gpus)], len(self.parents) - 1)

    def ending_after(self, exits: Sequence[int]) -> list[int]:
        """For each event, the set of ranks whose `exits` it precedes; then, shifted left by the
        number of ranks, the set that it precedes strongly."""
        gpus = self._gpus
        weak = (1 << gpus) - 1
        ranks = [0] * len(self.parents)
        for rank, event in enumerate(exits):
            ranks[event] = 1 << rank | 1 << rank + gpus
        for event in reversed(range(len(ranks))):
            known = ranks[event]
            for parent in self.parents[event]:
                if parent >= 0:
                    ranks[parent] |= known
                else:
                    ranks[~parent] |= known & weak
        return ranks

    def _sweep(self, sources: list[tuple[int, bool]], last: int) -> list[int]:
        """For each event from the first source to `last`, the set of sources that precede it."""
        base = sources[0][0]
        reached = [0] * (last + 1 - base)
        weak = 0
        for bit, (event, strong) in enumerate(sources):
            reached[event - base] |= 1 << bit
            if not strong:
                weak |= 1 << bit
        for position, parents in enumerate(self.parents[base : last + 1]):
            known = reached[position]
            for parent in parents:
                if parent >= base:
                    inherited = reached[parent - base]
                elif ~parent >= base:
                    inherited = reached[~parent - base] & weak
                else:
                    continue
                if inherited:
                    known = known | inherited if known else inherited
            reached[position] = known
        return reached
