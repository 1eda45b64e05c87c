"""The survey, on modelled networks, so that the truth is known."""

import random
from dataclasses import replace

import pytest

from forestcoll_cli import parse_topology
from forestcoll_cli.simulate.costs import delivering
from forestcoll_cli.tools.execute.probe.calibrated import calibrated_text
from forestcoll_cli.tools.execute.probe.link_rates import survey_links
from forestcoll_cli.topology.routing import Routing
from forestcoll_cli.topology.traffic import Traffic

A100S = "box: dgx-a100\nboxes: 2\n"
LEAVES = """
nodes: [{id: g0..7, kind: gpu, box: 0..7}, {id: leaf0..1, kind: switch}]
links:
  - {between: [g0..3, leaf0], bandwidth: 25 GB/s}
  - {between: [g4..7, leaf1], bandwidth: 25 GB/s}
  - {between: [leaf0, leaf1], bandwidth: 100 GB/s}
"""
TORUS = "fabric: {kind: torus, shape: [3, 3], bandwidth: 50 GB/s}\n"


def surveyed(described, real, noise=0.02, size=1 << 26):
    routing, rng = Routing(delivering(real)), random.Random(1)

    def timer(sends):
        loads = routing.loads(Traffic({(a, b): amount for a, b, amount in sends}))
        return 5e-6 + rng.uniform(1, 1 + noise) / routing.algbw(loads) / 1e9

    return survey_links(described, size, timer)


@pytest.mark.parametrize(
    ("text", "slow"),
    [
        (A100S, "[]"),
        (A100S, "box1/nic2=25%"),
        (A100S, "[box1/nic2=50%, box1/nic3=10%, box0/gpu5--box0/nvswitch=70%]"),
        (A100S, "[box0=50%, box1=50%, fabric=50%]"),
        (LEAVES, "leaf0--leaf1=50%"),
        (LEAVES, "leaf0--leaf1=10%"),
        (LEAVES, "g5--leaf1=60%"),
        (TORUS, "chip0-0--chip0-1=80%"),
    ],
)
def test_slow_links_are_found_and_no_others(text, slow):
    described, real = parse_topology(text), parse_topology(f"{text}slow: {slow}")
    survey = surveyed(described, real)
    slowed = {ends for ends, rate in real.bandwidths.items() if rate < described.bandwidths[ends]}
    assert {ends for ends, reading in survey.links.items() if reading.is_slow} == slowed
    assert not survey.is_latency_bound
    calibrated = parse_topology(calibrated_text(described, survey, "modelled"))
    truth = {ends: float(rate) for ends, rate in delivering(real).bandwidths.items()}
    found = {ends: float(rate) for ends, rate in delivering(calibrated).bandwidths.items()}
    assert found == pytest.approx(truth, rel=0.04)


def test_a_size_too_small_to_fill_the_links_is_noticed():
    topology = parse_topology(A100S)
    assert surveyed(topology, topology, size=4096).is_latency_bound


@pytest.mark.parametrize(
    "box", ["dgx-h100", "mi250", "summit", "delta", "aurora", "dgx-1", "frontier"]
)
def test_a_calibrated_topology_keeps_its_names_and_routes(box):
    topology = replace(parse_topology(f"box: {box}\nboxes: 2"), name='a: "b" # c')
    calibrated = parse_topology(calibrated_text(topology, surveyed(topology, topology, 0), ""))
    assert calibrated.name == topology.name
    assert [node[:4] for node in calibrated.nodes] == [node[:4] for node in topology.nodes]
    traffic = Traffic({(rank, topology.gpu_count - 1 - rank): rank + 1 for rank in range(4)})
    assert Routing(calibrated).loads(traffic) == pytest.approx(Routing(topology).loads(traffic))
