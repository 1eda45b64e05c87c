"""Growing one tree at a time, within the slack of the cuts learnt so far."""

from collections.abc import Sequence

from forestcoll_cli.solve.kernels.reference.bits import members


class TreeGrower:
    """What is left of a switch-free graph, and of the trees each root still has to grow.

    Every pending tree rooted outside a cut must enter it once. What the cut's in-arcs can carry
    beyond that is its slack, and each further entry spends some.
    """

    def __init__(
        self,
        tails: Sequence[int],
        heads: Sequence[int],
        capacities: Sequence[int],
        pending: Sequence[int],
    ) -> None:
        self.capacities = list(capacities)
        self.pending = list(pending)
        self._tails, self._heads = tails, heads
        self._arcs_from: list[list[int]] = [[] for _ in pending]
        self._arcs_into: list[list[int]] = [[] for _ in pending]
        self._cuts_around = [0] * len(pending)
        self._slack: list[int] = []
        for arc, (tail, head) in enumerate(zip(tails, heads, strict=True)):
            self._arcs_from[tail].append(arc)
            self._arcs_into[head].append(arc)

    def add_cut(self, nodes: Sequence[int]) -> None:
        inside = set(nodes)
        slack = -sum(self.pending)
        for node in nodes:
            self._cuts_around[node] |= 1 << len(self._slack)
            entering = (arc for arc in self._arcs_into[node] if self._tails[arc] not in inside)
            slack += self.pending[node] + sum(self.capacities[arc] for arc in entering)
        self._slack.append(slack)

    def grow(self, root: int, weight: int, start: Sequence[int]) -> list[int]:
        """Extend the arcs `start` breadth first, as far as `weight` copies of the tree can go."""
        tree: list[int] = []
        queue, reached = [root], {root}
        touched, slack = self._cuts_around[root], self._slack.copy()

        def add(arc: int) -> None:
            nonlocal touched
            for cut in members(self._entered_by(arc) & touched):
                slack[cut] -= weight
            touched |= self._cuts_around[self._heads[arc]]
            reached.add(self._heads[arc])
            queue.append(self._heads[arc])
            tree.append(arc)

        for arc in start:
            add(arc)
        for node in queue:
            for arc in self._arcs_from[node]:
                if self.capacities[arc] >= weight and self._heads[arc] not in reached:
                    reentered = members(self._entered_by(arc) & touched)
                    if all(slack[cut] >= weight for cut in reentered):
                        add(arc)
        return tree

    def room_for(self, root: int, tree: Sequence[int]) -> int:
        """The most copies of a whole tree that the arcs and the known cuts allow."""
        extras = zip(self._extra_entries(root, tree), self._slack, strict=True)
        return min(
            self.pending[root],
            *(self.capacities[arc] for arc in tree),
            *(max(slack, 0) // extra for extra, slack in extras if extra),
        )

    def take(self, root: int, tree: Sequence[int], weight: int) -> None:
        """Remove `weight` copies of a whole tree; a negative weight puts them back."""
        self.pending[root] -= weight
        for arc in tree:
            self.capacities[arc] -= weight
        for cut, extra in enumerate(self._extra_entries(root, tree)):
            self._slack[cut] -= weight * extra

    def _entered_by(self, arc: int) -> int:
        return self._cuts_around[self._heads[arc]] & ~self._cuts_around[self._tails[arc]]

    def _extra_entries(self, root: int, tree: Sequence[int]) -> list[int]:
        extra = [-1] * len(self._slack)
        for entered in (self._cuts_around[root], *map(self._entered_by, tree)):
            for cut in members(entered):
                extra[cut] += 1
        return extra
