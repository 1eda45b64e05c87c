"""Dimension-by-dimension allreduce, in fixed order and as Themis schedules it."""

from collections import Counter, defaultdict

import pytest
from baselines.judges import (
    algbw,
    assert_right,
    in_lockstep,
    one_switch,
    only,
    schedule_of,
    small_boxes,
)
from clusters import both_ways, graph, preset, torus, without_nic

from forestcoll_cli import InfeasibleError, parse_topology
from forestcoll_cli.baselines import hierarchical
from forestcoll_cli.baselines.request import Request
from forestcoll_cli.ir.collectives import Collective, Flow
from forestcoll_cli.topology.routing import Routing

SIZE = 64 * 10**6
CHUNKS_PER_SLICE = 16 * 2
# A GPU has two links on each axis, and so 100 and 50 GB/s.
EXAMPLE = parse_topology("fabric: {kind: torus, shape: [4, 4], bandwidth: [50 GB/s, 25 GB/s]}")


def stages(schedule):
    """The microseconds of each slice's pass along each dimension, in the schedule's order."""
    transfers, routing, rows = defaultdict(list), Routing(EXAMPLE), schedule.transfers
    for row, (chunk, hub, spoke) in enumerate(zip(rows.chunk, rows.hub, rows.spoke, strict=True)):
        dimension = 1 if hub % 4 == spoke % 4 else 2
        transfers[chunk // CHUNKS_PER_SLICE, dimension, list(Flow)[rows.reduces[row]]].append(row)
    loads = {key: routing.loads(only(schedule, own).traffic) for key, own in transfers.items()}
    return {key: SIZE / 1e3 / routing.algbw(each) for key, each in loads.items()}


def microseconds(schedule):
    """A dimension runs one stage at a time, and so does a slice."""
    slices, dimensions = Counter(), Counter()
    for (number, dimension, _), time in stages(schedule).items():
        slices[number] = dimensions[dimension] = max(slices[number], dimensions[dimension]) + time
    return max(slices.values())


def test_one_slice():
    schedule = schedule_of("hierarchical", EXAMPLE, most_chunks=CHUNKS_PER_SLICE)
    assert list(stages(schedule).values()) == pytest.approx([480, 240, 240, 480])
    assert in_lockstep(schedule, EXAMPLE, SIZE) == pytest.approx(1440e-6)


def test_four_slices_in_fixed_order():
    schedule = hierarchical.build(Request(EXAMPLE, Collective.ALLREDUCE, 0, None, 2048), slices=4)
    assert schedule.chunks == 4 * CHUNKS_PER_SLICE
    assert microseconds(schedule) == pytest.approx(960)


def test_four_slices_as_themis_orders_them():
    schedule = schedule_of("themis", EXAMPLE, most_chunks=4 * CHUNKS_PER_SLICE)
    firsts = {number: dimension for number, dimension, _ in reversed(stages(schedule))}
    assert [firsts[number] for number in range(4)] == [1, 2, 1, 1]
    assert microseconds(schedule) == pytest.approx(840)


def test_with_more_slices_themis_nears_the_bound():
    assert 800 <= microseconds(schedule_of("themis", EXAMPLE)) < 840


@pytest.mark.parametrize("name", ["hierarchical", "themis"])
@pytest.mark.parametrize(
    ("topology", "factors"),
    [
        (torus(3, 2, 4), None),
        (parse_topology("fabric: {kind: mesh, shape: [3, 4], bandwidth: 9 GB/s}"), None),
        (small_boxes(3, 4, "rail-only"), None),
        (small_boxes(4, 2), [2, 2, 2]),
        (one_switch(6), [1, 2, 3]),
    ],
)
def test_schedules_are_right(name, topology, factors):
    schedule = schedule_of(name, topology, factors=factors, most_chunks=256)
    assert_right(schedule)
    assert algbw(schedule, topology) > 0


def test_boxes_are_crossed_with_only_a_shard_of_the_buffer():
    topology = preset("dgx-a100", 4, "rail-only")
    crossing = 2 * (4 - 1) / 4 / 8
    assert algbw(schedule_of("hierarchical", topology), topology) == pytest.approx(25 / crossing)


def test_a_box_of_direct_links_uses_all_its_rings():
    topology = preset("mi250", 2)
    schedule = schedule_of("hierarchical", topology, most_chunks=256)
    assert algbw(schedule, topology) >= 0.95 * 6 * 50 / (2 * 15 / 16)


@pytest.mark.parametrize(
    ("topology", "reason"),
    [
        (preset("dgx-h100"), "one dimension"),
        (without_nic(preset("dgx-h100", 2), 3), r"rank 11 .* no route"),
        (graph(3, 0, both_ways({(0, 1): 1, (1, 2): 1}), boxes="aab"), "differ in size"),
    ],
)
def test_where_it_does_not_apply(topology, reason):
    with pytest.raises(InfeasibleError, match=reason):
        schedule_of("hierarchical", topology)
