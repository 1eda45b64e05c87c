"""Bottlenecks in words."""

from collections.abc import Callable, Collection, Sequence

from forestcoll_cli.ir.forest.distances import Arcs, Lengths
from forestcoll_cli.topology.model import Link, Topology

_MOST_NAMES = 4


def cut_in_words(topology: Topology, nodes: Collection[int], inward: bool) -> str:
    """Such as "the 8 NICs into box 3 (400 GB/s)", naming the side of the cut with fewer GPUs."""
    links = [
        link
        for link in topology.links
        if (link.target in nodes) == inward and (link.source in nodes) != inward
    ]
    ranks = [rank for rank in range(topology.gpu_count) if rank in nodes]
    if 2 * len(ranks) > topology.gpu_count:
        ranks = [rank for rank in range(topology.gpu_count) if rank not in nodes]
        inward = not inward
    where = f"{'into' if inward else 'out of'} {_name(topology, ranks)}"
    return _links_in_words(topology, links, where)


def partition_in_words(topology: Topology, partition: Sequence[Collection[int]]) -> str:
    if len(partition) == 1:
        return cut_in_words(topology, partition[0], inward=False)
    owner = {node: number for number, nodes in enumerate(partition) for node in nodes}
    links = [
        link
        for link in topology.links
        if link.source in owner and owner[link.source] != owner.get(link.target)
    ]
    sets = {(owner[rank], gpu.box) for rank, gpu in enumerate(topology.gpus)}
    noun = "boxes" if len(sets) == len(partition) == len(topology.boxes) else "sets of GPUs"
    noun = "GPUs" if len(partition) == topology.gpu_count else noun
    return _links_in_words(topology, links, f"out of {len(partition):,} {noun}")


def lengths_in_words(
    topology: Topology, lengths: Lengths, is_tight: Callable[[frozenset[int]], bool] | None = None
) -> tuple[frozenset[int], str]:
    """The cut that the lengths stand for, or one among them that is tight, and its links.

    Where there is no such cut, the set is empty, and the words are for the links with a length.
    """
    links = [link for link, length in zip(topology.links, lengths, strict=True) if length]
    before = Arcs.of(topology).distances(lengths, [links[0].source])[0] == 0
    beyond = Arcs.of(topology.reversed()).distances(lengths, [links[0].target])[0] == 0
    for inside in (before, ~beyond):
        cut = frozenset(inside.nonzero()[0].tolist())
        if 0 < inside[: topology.gpu_count].sum() < topology.gpu_count and (
            is_tight(cut) if is_tight else all(a in cut and b not in cut for a, b, *_ in links)
        ):
            return cut, cut_in_words(topology, cut, inward=False)
    ends = " to ".join(topology.nodes[node].id for node in links[0][:2])
    where = f"of one kind, such as the one from {ends}" if links[1:] else f"from {ends}"
    return frozenset(), _links_in_words(topology, links, where)


def _links_in_words(topology: Topology, links: list[Link], where: str) -> str:
    nodes = topology.nodes
    at_box_edge = all((nodes[a].box is None) != (nodes[b].box is None) for a, b, *_ in links)
    noun = "NIC" if at_box_edge and len(topology.boxes) > 1 else "link"
    subject = f"the {noun}" if len(links) == 1 else f"the {len(links)} {noun}s"
    return f"{subject} {where} ({float(sum(link.bandwidth for link in links)):g} GB/s)"


def _name(topology: Topology, ranks: list[int]) -> str:
    boxes = list(dict.fromkeys(topology.nodes[rank].box for rank in ranks))
    if len(ranks) > 1 and sum(len(topology.boxes[box]) for box in boxes) == len(ranks):
        one, many, names = "box", "boxes", [str(box) for box in boxes]
    else:
        one, many, names = "GPU", "GPUs", [topology.nodes[rank].id for rank in ranks]
    if len(names) > _MOST_NAMES:
        names[_MOST_NAMES - 1 :] = [f"{len(names) - _MOST_NAMES + 1} more"]
    if len(names) == 1:
        return f"{one} {names[0]}"
    return f"{many} {', '.join(names[:-1])} and {names[-1]}"
