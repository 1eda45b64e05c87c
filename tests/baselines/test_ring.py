"""Rings: that they are found, use the links well, and take the times of the closed forms."""

from collections import Counter
from itertools import pairwise, permutations

import pytest
from baselines.judges import (
    algbw,
    assert_right,
    dgx1,
    in_lockstep,
    one_switch,
    schedule_of,
    small_boxes,
)
from clusters import both_ways, graph, leaf_spine, preset, random_graph, torus, without_nic

from forestcoll_cli import InfeasibleError, parse_topology
from forestcoll_cli.baselines.request import Request
from forestcoll_cli.baselines.ring import pipelined
from forestcoll_cli.baselines.rings.search import find_rings
from forestcoll_cli.ir.collectives import Collective

GB = 10**9


def grid(kind, shape, bandwidth="50 GB/s"):
    return parse_topology(f"fabric: {{kind: {kind}, shape: {shape}, bandwidth: {bandwidth}}}")


def hops(ring):
    return list(pairwise([*ring, ring[0]]))


@pytest.mark.parametrize(("pieces", "ms"), [(1, 30), (10, 12), (100, 10.2)])
@pytest.mark.parametrize("collective", [Collective.BROADCAST, Collective.REDUCE])
def test_the_pipelined_ring_takes_its_closed_form(collective, pieces, ms):
    topology = one_switch(4)
    request = Request(topology, collective, 0, None, pieces)
    schedule = pipelined(request, find_rings(topology).rings, pieces)
    assert_right(schedule)
    assert in_lockstep(schedule, topology, GB) == pytest.approx(ms / 1e3)
    assert in_lockstep(schedule, topology, 0, alpha=1) == pieces + 4 - 2


def test_ring_allreduce_takes_its_closed_form():
    schedule = schedule_of("ring", topology := one_switch(8))
    assert in_lockstep(schedule, topology, GB) == pytest.approx(17.5e-3)
    assert in_lockstep(schedule, topology, 0, alpha=1) == 2 * (8 - 1)


@pytest.mark.parametrize(
    ("topology", "count", "bandwidth"),
    [
        # Each bandwidth is that of a cut which every ring must cross, so none can do better.
        (preset("dgx-h100"), 1, 450),
        (preset("dgx-a100", 2), 8, 8 * 25),
        (preset("dgx-h100", 3, "rail-only"), 8, 8 * 50),
        (without_nic(preset("dgx-a100", 4), 3), 7, 7 * 25),
        (preset("mi250"), 6, 6 * 50),  # A package has six links to the others.
        (preset("mi250", 3, "rail-only"), 16, 16 * 16),
        (dgx1(), 6, 6 * 25),
        (graph(8, 0, dict.fromkeys(permutations(range(8), 2), 64)), 7, 7 * 64),
        (leaf_spine(4, 4), 1, 50),
        (torus(8), 2, 2 * 50),
        (torus(3, 5), 4, 4 * 50),
        (torus(2, 2, 4), 6, 6 * 50),
        (torus(4, 4, 8), 6, 6 * 50),
        (grid("torus", [4, 4], "[100 GB/s, 50 GB/s]"), 6, 2 * 100 + 2 * 50),
        (grid("mesh", [6, 8]), 2, 2 * 50),
    ],
)
def test_rings_fill_the_narrowest_cut(topology, count, bandwidth):
    found = find_rings(topology)
    assert all(sorted(ring) == list(range(topology.gpu_count)) for ring in found.rings)
    assert (len(found.rings), found.bandwidth) == (count, pytest.approx(bandwidth))


@pytest.mark.parametrize(
    ("fabric", "boxes"), [("rail-only", 2), ("rail-only", 5), ("rail-optimized", 4)]
)
def test_each_ring_has_its_own_nics_and_stays_on_its_rails(fabric, boxes):
    rings = find_rings(preset("dgx-a100", boxes, fabric)).rings
    crossings = [(a, b) for ring in rings for a, b in hops(ring) if a // 8 != b // 8]
    assert all(a % 8 == b % 8 for a, b in crossings)
    for ends in zip(*crossings, strict=True):
        assert Counter(ends) == Counter(range(8 * boxes))


@pytest.mark.parametrize("seed", range(2, 13))
def test_the_rings_beat_or_equal_the_best_single_ring(seed):
    topology = random_graph(seed, 3 + seed % 4, 0)
    links = topology.bandwidths
    cycles = [(0, *rest) for rest in permutations(range(1, topology.gpu_count))]
    best = max(min(links.get(hop, 0) for hop in hops(cycle)) for cycle in cycles)
    if best:
        assert find_rings(topology).bandwidth >= float(best) - 1e-9
    else:
        with pytest.raises(InfeasibleError, match="no ring"):
            find_rings(topology)


def test_a_ring_may_enter_a_box_twice():
    topology = graph(4, 0, both_ways(dict.fromkeys(hops([0, 2, 1, 3]), 10)), boxes="aabb")
    assert find_rings(topology).bandwidth == 20


@pytest.mark.parametrize("topology", [small_boxes(3, 3, "rail-only"), dgx1(), torus(3, 3)])
@pytest.mark.parametrize(
    "collective", ["allgather", "reducescatter", "allreduce", "broadcast", "reduce"]
)
def test_schedules_are_right_and_keep_the_rings_busy(topology, collective):
    schedule = schedule_of("ring", topology, collective, root=5)
    assert_right(schedule)
    busbw = algbw(schedule, topology) * schedule.collective.bus_factor(topology.gpu_count)
    assert busbw >= 0.96 * find_rings(topology).bandwidth
    pieces = schedule.chunks
    if collective in ("allgather", "reducescatter"):
        pieces //= topology.gpu_count
    assert pieces.bit_count() == 1


def test_with_a_chunk_for_each_gpu_every_nic_is_still_used():
    topology = preset("dgx-h100", 4)
    schedule = schedule_of("ring", topology, "allgather", most_chunks=32)
    assert_right(schedule)
    assert (schedule.chunks, algbw(schedule, topology)) == (32, pytest.approx(400))
    with pytest.raises(InfeasibleError, match="at least 32 chunks"):
        schedule_of("ring", topology, "allgather", most_chunks=31)
