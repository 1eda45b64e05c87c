"""Hops from GPU to GPU, numbered, with what each puts on the links."""

import numpy as np
from numpy.typing import NDArray

from forestcoll_cli.topology.routing import Routing
from forestcoll_cli.topology.traffic import Traffic

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

NO_ROUTE = 0
"""The number of every hop that a runtime cannot make."""


def has_route(routing: Routing, sender: int, receiver: int) -> bool:
    if sender == receiver:
        return False
    return (sender, receiver) in routing.topology.bandwidths or bool(routing.ways(sender, receiver))


class Hops:
    def __init__(self, routing: Routing, pairs: list[tuple[int, int]]) -> None:
        links = {ends: number for number, ends in enumerate(routing.topology.bandwidths)}
        self.bandwidths = np.array(list(map(float, routing.topology.bandwidths.values())))
        routed = [pair for pair in dict.fromkeys(pairs) if has_route(routing, *pair)]
        self._numbers = {pair: number for number, pair in enumerate(routed, 1)}
        uses = [
            (number, links[ends], share)
            for pair, number in self._numbers.items()
            for ends, share in routing.loads(Traffic({pair: 1.0})).items()
        ]
        hop, link, self.shares = np.array(uses, float).reshape(-1, 3).T
        self._hop, self.links = hop.astype(np.intp), link.astype(np.intp)

    def numbers(self, pairs: list[tuple[int, int]]) -> Indices:
        return np.array([self._numbers.get(pair, NO_ROUTE) for pair in pairs], np.intp)

    def prices(self, of_uses: Floats) -> Floats:
        """Each hop's price, given that of each entry of `links` and `shares`."""
        prices = np.zeros(len(self._numbers) + 1)
        prices += np.bincount(self._hop, of_uses, len(prices))
        prices[NO_ROUTE] = np.inf
        return prices

    def loads(self, pairs: list[tuple[int, int]]) -> Floats:
        """What each link carries when each of these hops carries one."""
        taken = np.bincount(self.numbers(pairs), minlength=len(self._numbers) + 1)
        loads = np.bincount(self.links, taken[self._hop] * self.shares, len(self.bandwidths))
        return loads.astype(float)
