"""The happens-before relation of one execution.

Events are numbered in an order that respects it. Data is visible along strong edges; a weak edge,
written `~parent`, says only that the parent has happened.
"""

from collections.abc import Sequence

Claim = tuple[int, int, bool]
"""That one event precedes or equals another, and whether by strong edges alone."""

_SEARCH_STEPS = 16
_BITS_PER_SWEEP = 4096


class Order:
    def __init__(self, gpus: int) -> None:
        self.parents: list[Sequence[int]] = [()] * gpus
        """Event r is the start of rank r's kernel."""
        self._gpus = gpus

    def event(self, parents: Sequence[int]) -> int:
        self.parents.append(parents)
        return len(self.parents) - 1

    def is_near(self, earlier: int, later: int) -> bool:
        """Looks a short way back for a strong path. False means unknown."""
        if earlier >= later:
            return earlier == later
        parents = self.parents
        frontier = [later]
        for event in frontier:
            for parent in parents[event]:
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
        for first in range(0, len(sources), _BITS_PER_SWEEP):
            batch = sources[first : first + _BITS_PER_SWEEP]
            last = max(claims[number][1] for source in batch for number in by_source[source])
            reached, base = self._sweep(batch, last), batch[0][0]
            for bit, source in enumerate(batch):
                for number in by_source[source]:
                    holds[number] = bool(reached[claims[number][1] - base] >> bit & 1)
        return holds

    def decide_through(self, paths: Sequence[tuple[int, int, int]]) -> list[bool]:
        """Whether the first event of each path precedes the second, and that the third, by any
        edges. Needs a bit only for each distinct middle event."""
        holds = [False] * len(paths)
        middles = sorted({middle for earlier, middle, later in paths if earlier <= middle <= later})
        for first in range(0, len(middles), _BITS_PER_SWEEP):
            batch = middles[first : first + _BITS_PER_SWEEP]
            bits = {event: 1 << number for number, event in enumerate(batch)}
            leads_to = self._sweep_back(bits, weak=-1)
            follows = self._sweep([(event, False) for event in batch], len(self.parents) - 1)
            for number, (earlier, middle, later) in enumerate(paths):
                if middle in bits and earlier <= middle <= later:
                    both = leads_to[earlier] & follows[later - batch[0]]
                    holds[number] = bool(both & bits[middle])
        return holds

    def started_before(self) -> list[int]:
        """For each event, the set of ranks whose kernels are known to have started."""
        return self._sweep([(rank, False) for rank in range(self._gpus)], len(self.parents) - 1)

    def ending_after(self, exits: Sequence[int]) -> list[int]:
        """For each event, the set of ranks whose `exits` it precedes; then, shifted left by the
        number of ranks, the set that it precedes strongly."""
        gpus = self._gpus
        bits = {event: 1 << rank | 1 << rank + gpus for rank, event in enumerate(exits)}
        return self._sweep_back(bits, weak=(1 << gpus) - 1)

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

    def _sweep_back(self, bits: dict[int, int], weak: int) -> list[int]:
        """For each event up to the last with `bits`, the bits of those that it precedes. Only the
        bits in `weak` cross weak edges."""
        reached = [0] * (max(bits) + 1)
        for event, bit in bits.items():
            reached[event] = bit
        for event in reversed(range(len(reached))):
            if known := reached[event]:
                for parent in self.parents[event]:
                    if parent < 0:
                        reached[~parent] |= known & weak
                    else:
                        reached[parent] = reached[parent] | known if reached[parent] else known
        return reached
