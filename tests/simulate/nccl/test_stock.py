"""The ring and the tree as stock NCCL runs them."""

from dataclasses import replace

import pytest
from baselines.judges import dgx1, one_switch, small_boxes
from clusters import preset

from forestcoll_cli import InfeasibleError, InputError
from forestcoll_cli.simulate.nccl import stock
from forestcoll_cli.simulate.nccl.stock import StockNccl

MIB, GIB = 1 << 20, 1 << 30
RINGS = ["allgather", "reducescatter", "allreduce", "broadcast", "reduce"]


@pytest.mark.parametrize(
    ("topology", "channels"),
    [
        (dgx1(), 12),
        (preset("dgx-a100"), 24),
        (preset("dgx-h100"), 24),
        (preset("dgx-a100", 2), 16),
        (preset("dgx-h100", 4), 16),
    ],
)
def test_channel_counts(topology, channels):
    assert StockNccl(topology, "allreduce", "ring").channels == channels


@pytest.mark.parametrize("collective", RINGS)
@pytest.mark.parametrize(
    ("topology", "busbw"), [(dgx1(), 0.8 * 150), (small_boxes(4, 2, "rail-only"), 0.96 * 20)]
)
def test_a_long_ring_fills_its_links(collective, topology, busbw):
    prediction = StockNccl(topology, collective, "ring", root=3).run(2 * GIB)
    assert 0.96 * busbw <= prediction.busbw <= busbw


def test_a_short_ring_takes_the_launch_and_its_hops():
    # NCCL's own model gives 6.6 us and 0.6 us a hop.
    protocol, prediction = StockNccl(preset("dgx-a100"), "allreduce", "ring").fastest(8)
    assert (protocol, prediction.seconds) == ("LL", pytest.approx(6.6e-6 + 14 * 0.6e-6, rel=0.03))


def test_the_tree_wins_when_short_and_nears_half_the_nics_when_long():
    topology = small_boxes(16, 2)
    ring, tree = (StockNccl(topology, "allreduce", name) for name in ("ring", "tree"))
    assert tree.run(64).seconds < ring.run(64).seconds / 2
    assert 0.9 <= tree.run(GIB).algbw / (0.96 * 20 / 2) <= 1


@pytest.mark.parametrize("algorithm", ["ring", "tree"])
def test_a_protocol_is_skipped_only_if_it_would_lose(algorithm):
    nccl = StockNccl(small_boxes(2, 3), "allreduce", algorithm)
    winners = set()
    for size in (1, 1000, 100_000, MIB, 8 * MIB, GIB):
        times = {p: nccl.run_with(size, p).seconds for p in ("LL", "LL128", "Simple")}
        assert nccl.run(size).seconds == min(times.values())
        winners.add(nccl.fastest(size)[0])
    assert winners == {"LL", "LL128", "Simple"}


@pytest.mark.parametrize("collective", ["allgather", "allreduce"])
def test_a_ring_that_is_cut_short_agrees_with_the_whole(collective, monkeypatch):
    topology, sizes = small_boxes(24, 2), (1000, 4 * MIB, 256 * MIB)
    short = list(map(StockNccl(topology, collective, "ring").run, sizes))
    monkeypatch.setattr(stock, "_MOST_GPUS_IN_FULL", 48)
    for one, whole in zip(
        short, map(StockNccl(topology, collective, "ring").run, sizes), strict=True
    ):
        assert one.extrapolated and not whole.extrapolated
        assert one.seconds == pytest.approx(whole.seconds, rel=0.05)
        assert one.seconds == pytest.approx(sum(one.critical_path.values()))
        assert one.links[0].utilisation == pytest.approx(whole.links[0].utilisation, rel=0.05)


def test_another_timing_leaves_the_first_as_it_was():
    topology = one_switch(4)
    nccl = StockNccl(topology, "allgather", "ring")
    before = nccl.run(GIB).seconds
    halved = nccl.on(replace(topology, timing=topology.timing._replace(box_efficiency=0.4)))
    assert halved.run(GIB).seconds == pytest.approx(2 * before, rel=0.01)
    assert nccl.run(GIB).seconds == before


@pytest.mark.parametrize(
    ("gpus", "collective", "algorithm", "error", "message"),
    [
        (1, "allgather", "ring", InfeasibleError, "2 to 1024 GPUs"),
        (1025, "allgather", "ring", InfeasibleError, "2 to 1024 GPUs"),
        (4, "allgather", "tree", InfeasibleError, "only allreduce"),
        (4, "alltoall", "ring", InfeasibleError, "does no alltoall"),
        (4, "allreduce", "themis", InputError, "ring or tree"),
    ],
)
def test_refusals(gpus, collective, algorithm, error, message):
    with pytest.raises(error, match=message):
        StockNccl(one_switch(gpus), collective, algorithm)
