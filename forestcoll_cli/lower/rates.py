"""How fast each two GPUs can exchange chunks while all the others do too."""

from forestcoll_cli.topology.routing import Routing
from forestcoll_cli.topology.traffic import Traffic

Pair = tuple[int, int]


def pair_rates(traffic: Traffic, routing: Routing) -> dict[Pair, float]:
    """In GB/s, if each link is divided among its pairs in proportion to what they send."""
    loads, bandwidths = routing.loads(traffic), routing.topology.bandwidths
    paces = {link: float(bandwidths[link]) / load for link, load in loads.items() if load}
    return {
        pair: amount * min(map(paces.__getitem__, routing.loads(Traffic({pair: 1}))))
        for pair, amount in traffic.pairs.items()
    }
