"""Every shortcut to a congestion factor, against the programme without shortcuts."""

import random
from fractions import Fraction
from itertools import permutations

import networkx as nx
import numpy as np
import pytest
from clusters import graph, preset, random_graph, torus

from forestcoll_cli import find_bound, parse_topology
from forestcoll_cli.support.errors import InfeasibleError
from forestcoll_cli.tools.photonic.base_fabric import (
    by_linear_programme,
    diameter,
    on_base,
    one_way_ring,
)
from forestcoll_cli.tools.photonic.patterns import make_pattern
from forestcoll_cli.tools.photonic.wirings import (
    candidate_wirings,
    describe_wiring,
    on_wiring,
    period_of,
)

ONE = Fraction(1)
TWO_WAY_RING = parse_topology("fabric: {kind: torus, shape: [8], bandwidth: 1 GB/s}")


def plain(topology, matching, port=1):
    """The load by the all-to-all's bound, which uses no symmetry for sends; hops by networkx."""
    pairs = list(enumerate(matching.tolist()))
    rate = find_bound(topology, "alltoall", sends=[(*pair, 1) for pair in pairs]).algbw
    links = nx.DiGraph(list(topology.bandwidths))
    return float(port / rate), max(nx.shortest_path_length(links, *pair) for pair in pairs)


def derangement(rng, gpus):
    ranks = np.arange(gpus, dtype=np.int32)
    while (ranks == np.arange(gpus)).any():
        ranks = ranks[rng.sample(range(gpus), gpus)]
    return ranks


@pytest.mark.parametrize(
    ("base", "pattern", "thetas"),
    [
        (one_way_ring(8, ONE), "halving", [1, 1 / 2, 1 / 4]),
        (TWO_WAY_RING, "halving", [8 / 7, 2 / 3, 1 / 2]),
        (TWO_WAY_RING, "swing", [1, 1, 1 / 2]),
    ],
)
@pytest.mark.parametrize("method", [on_base, by_linear_programme])
def test_worked_examples(base, pattern, thetas, method):
    assert 1 / method(base, make_pattern(pattern, 8).matchings, ONE).load == pytest.approx(thetas)


@pytest.mark.parametrize("pattern", ["swing", "xor", "direct"])
@pytest.mark.parametrize(
    "base",
    [
        torus(16),
        torus(2, 4, 2),
        preset("dgx-a100", 2, "rail-only"),
        random_graph(1, 8, 2),
        one_way_ring(8, Fraction(3)),
        graph(4, 0, {(0, 2): 1, (2, 1): 1, (1, 3): 1, (3, 0): 1}),
        graph(4, 0, {(0, 1): 1, (1, 2): 2, (2, 3): 1, (3, 0): 5}),
    ],
)
def test_symmetry_changes_nothing(base, pattern):
    matchings = make_pattern(pattern, base.gpu_count).matchings
    expected = np.array([plain(base, matching, 7) for matching in matchings])
    assert pytest.approx(expected) == np.array(on_base(base, matchings, Fraction(7))).T


def check_wiring(wiring, matchings):
    wired = graph(len(wiring), 0, dict.fromkeys(enumerate(wiring.tolist()), 1))
    found = on_wiring(wiring, matchings, period_of(np.vstack([wiring, matchings])))
    for matching, *figures in zip(matchings, *found, strict=True):
        try:
            expected = plain(wired, matching)
        except InfeasibleError:
            expected = np.inf, np.inf
        assert figures == pytest.approx(list(expected))


@pytest.mark.parametrize("seed", range(12))
def test_any_wiring_has_the_flow_of_the_programme(seed):
    rng = random.Random(seed)
    wiring = derangement(rng, gpus := rng.randint(3, 9))
    check_wiring(wiring, np.array([wiring, *(derangement(rng, gpus) for _ in range(4))]))


@pytest.mark.parametrize(("name", "gpus"), [("swing", 16), ("xor", 8), ("direct", 6)])
def test_so_have_the_candidates_by_their_period(name, gpus):
    pattern = make_pattern(name, gpus, "allreduce")
    for wiring in candidate_wirings(pattern):
        check_wiring(wiring, pattern.matchings)


@pytest.mark.parametrize("name", ["halving", "swing", "xor"])
def test_no_wiring_carries_a_run_with_less_congestion_than_a_candidate(name):
    pattern = make_pattern(name, 8)
    everything = np.array(list(permutations(range(8))))
    # By walking, with each pair's bytes added to each link that they cross.
    rows, least = np.arange(len(everything))[:, None], []
    for matching in pattern.matchings:
        at, loads = np.tile(np.arange(8), (len(everything), 1)), np.zeros(everything.shape)
        for _ in range(8):
            going = at != matching
            loads += np.bincount((rows * 8 + at)[going], minlength=loads.size).reshape(-1, 8)
            at = np.where(going, everything[rows, at], at)
        least.append(np.where((at == matching).all(axis=1), loads.max(axis=1), np.inf))
    ours = np.array([on_wiring(w, pattern.matchings, 8).load for w in candidate_wirings(pattern)])
    for run in (slice(0, 2), slice(1, 3), slice(0, 3)):
        for sizes in (np.array([4, 2, 1]), np.array([1, 2, 4]), np.ones(3)):
            assert (ours[:, run] @ sizes[run]).min() == (sizes[run] @ np.array(least)[run]).min()


@pytest.mark.parametrize("name", ["halving", "swing", "xor", "direct"])
def test_wirings_are_permutations_with_names_of_their_own(name):
    wirings = candidate_wirings(make_pattern(name, 128, "allreduce"))
    assert (np.sort(wirings) == np.arange(128)).all()
    assert len(set(map(describe_wiring, wirings))) == len(wirings)


@pytest.mark.parametrize("base", [torus(3, 5), random_graph(2, 6, 0), one_way_ring(5, ONE)])
def test_diameter(base):
    assert diameter(base) == nx.diameter(nx.DiGraph(list(base.bandwidths)))
