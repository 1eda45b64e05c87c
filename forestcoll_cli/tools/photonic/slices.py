"""The slices that a TPU v4 pod's optical switches can make of some cubes, best first."""

import logging
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import combinations_with_replacement
from math import prod
from typing import NamedTuple

from forestcoll_cli.ir.collectives import Collective
from forestcoll_cli.solve.bound import Bound
from forestcoll_cli.solve.solvers import find_bound
from forestcoll_cli.support.errors import InputError
from forestcoll_cli.tools.photonic.base_fabric import diameter
from forestcoll_cli.topology.language.fabric_spec import CUBE_SIDE
from forestcoll_cli.topology.load import parse_topology

_log = logging.getLogger(__name__)
CUBES_IN_A_POD = 64


class Slice(NamedTuple):
    shape: tuple[int, ...]
    twisted: bool
    bound: Bound
    diameter: int
    notes: tuple[str, ...]

    @property
    def name(self) -> str:
        return "x".join(map(str, self.shape)) + " twisted" * self.twisted


def rank_slices(cubes: int, collective: str, bandwidth: Fraction | None = None) -> list[Slice]:
    """By their bound, and where that is equal, by the hops across them."""
    if not 1 <= cubes <= CUBES_IN_A_POD:
        raise InputError(f"a TPU v4 slice has from 1 to {CUBES_IN_A_POD} cubes, not {cubes:,}")
    kind = Collective.parse(collective)
    slices = [_bounded(*each, kind, bandwidth) for each in _shapes(cubes)]
    return sorted(slices, key=lambda s: (-(s.bound.algbw or 0), s.bound.rounds or 0, s.diameter))


def notes_on(slices: Iterable[Slice]) -> list[str]:
    return list(dict.fromkeys(note for each in slices for note in each.notes))


def _shapes(cubes: int) -> Iterator[tuple[tuple[int, ...], bool]]:
    divisors = [count for count in range(1, cubes + 1) if cubes % count == 0]
    for counts in combinations_with_replacement(divisors, 3):
        if prod(counts) == cubes:
            shape = tuple(CUBE_SIDE * count for count in counts)
            yield shape, False
            if set(shape) == {shape[0], 2 * shape[0]}:
                yield shape, True


def _bounded(
    shape: tuple[int, ...], twisted: bool, collective: Collective, bandwidth: Fraction | None
) -> Slice:
    _log.info("bounding %s", "x".join(map(str, shape)))
    speed = f", bandwidth: {bandwidth} GB/s" if bandwidth else ""
    keys = f"kind: tpu-v4, shape: {list(shape)}, twisted: {str(twisted).lower()}{speed}"
    topology = parse_topology(f"fabric: {{{keys}}}")
    bound = find_bound(topology, collective)
    return Slice(shape, twisted, bound, diameter(topology), topology.notes)
