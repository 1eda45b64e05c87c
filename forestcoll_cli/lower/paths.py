"""Sending each chunk of a personal collective along one path, and a barrier's signals."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from forestcoll_cli.collectives import Flow
from forestcoll_cli.forest.model import Forest
from forestcoll_cli.lower.schedule import Medium, Schedule, Transfer

Boxes = list[str | None]


def along_paths(forest: Forest, blank: Schedule, boxes: Boxes) -> list[Transfer]:
    """Step j is the j-th hop of every path. `blank` says how the chunks are numbered."""
    dealt: Counter[tuple[int, int]] = Counter()
    keyed = []
    for sender, receiver, share, ranks in forest.pieces():
        first, count = dealt[sender, receiver], int(share * blank.chunks)
        dealt[sender, receiver] += count
        # Each sender starts with the GPU after it, so that they do not all turn to one at once.
        turn = (receiver - sender) % blank.gpu_count
        keyed += [
            (place, turn, _hop(step, chunk, pair, boxes))
            for place, chunk in enumerate(blank.part(sender, receiver)[first : first + count])
            for step, pair in enumerate(pairwise(ranks))
        ]
    keyed.sort(key=lambda each: (each[2].step, *each))
    return [transfer for _, _, transfer in keyed]


def signals(forest: Forest, boxes: Boxes) -> Iterator[Transfer]:
    for step, phase in enumerate(forest.phases):
        for tree in phase.trees:
            (sender,), (receiver,) = forest.edges(phase.flow, tree).tolist()
            yield _hop(step, 0, (sender, receiver), boxes)


def _hop(step: int, chunk: int, pair: tuple[int, int], boxes: Boxes) -> Transfer:
    sender, receiver = pair
    medium = Medium.BOX if boxes[sender] == boxes[receiver] else Medium.NETWORK
    return Transfer(step, Flow.BROADCAST, medium, chunk, sender, (receiver,))
