"""What a fabric's links are worth to a runtime, which cannot choose among its spines."""

from collections import defaultdict
from fractions import Fraction

from forestcoll_cli.topology.edit import change_bandwidths
from forestcoll_cli.topology.model import Topology
from forestcoll_cli.topology.reach import neighbours_of

_PARTS = 1024
"""A link keeps whole parts of its speed, so that the solver's fractions stay short."""


def as_spread(topology: Topology) -> list[Topology]:
    """Views of the topology less the bandwidth that a slow link wastes; none if it wastes none.

    A switch divides traffic over its spines by the speed of its own links, blind to the next hop.
    So the links down to a leaf fill in fixed proportions, and the first to be full stops them all.
    The second view slows the links up as well, since trees pack best where switches are balanced.
    """
    speeds, usable = topology.bandwidths, {}
    for spines, leaves in _tiers(topology):
        upward = {
            spine: sum(speeds.get((leaf, spine), Fraction()) for leaf in leaves) for spine in spines
        }
        for leaf in leaves:
            offered = {
                (spine, leaf): amount
                for spine in spines
                if (spine, leaf) in speeds
                and (amount := upward[spine] - speeds.get((leaf, spine), 0))
            }
            pace = min((speeds[link] / amount for link, amount in offered.items()), default=0)
            for link, amount in offered.items():
                if (parts := round(pace * amount / speeds[link] * _PARTS)) < _PARTS:
                    usable[link] = speeds[link] * max(parts, 1) / _PARTS
    upwards = {link[::-1]: speed for link, speed in usable.items() if link[::-1] in speeds}
    both = {link: min(speed, speeds[link]) for link, speed in upwards.items()} | usable
    return (
        [change_bandwidths(topology, usable), change_bandwidths(topology, both)] if usable else []
    )


def _tiers(topology: Topology) -> list[tuple[list[int], frozenset[int]]]:
    """Each set of spines, which are switches that join the same switches, and those."""
    nodes, alike = topology.nodes, defaultdict(list)
    for node, others in enumerate(neighbours_of(topology)):
        if all(each >= topology.gpu_count and not nodes[each].box for each in (node, *others)):
            alike[frozenset(others)].append(node)
    return [(spines, leaves) for leaves, spines in alike.items() if len(spines) > 1]
