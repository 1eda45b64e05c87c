"""Upgrades and failures, against trying every link with a brute-force bound."""

import json
from dataclasses import replace
from fractions import Fraction
from functools import partial

import networkx as nx
import pytest
from clusters import both_ways, brute_force_algbw, graph, preset, random_graph, torus

from forestcoll_cli import InfeasibleError, find_bound, parse_topology
from forestcoll_cli.cli.main import run
from forestcoll_cli.solve.analysis import failures
from forestcoll_cli.solve.analysis.failures import rank_failures
from forestcoll_cli.solve.analysis.upgrades import find_upgrades


def upgrades_of(topology):
    return find_upgrades(topology, find_bound(topology), find_bound)


def failures_of(topology, bound_of=find_bound):
    ranked = rank_failures(topology, bound_of(topology), bound_of)
    assert [each.algbw for each in ranked] == sorted(each.algbw for each in ranked)
    return {name: failure.algbw for failure in ranked for name in failure.names}


def scaled(topology, names, factor):
    """With the named links `factor` times as fast in both directions."""
    pairs = {frozenset(name.split("--")) for name in names}
    ids = [node.id for node in topology.nodes]
    links = (
        link._replace(bandwidth=link.bandwidth * factor)
        if {ids[link.source], ids[link.target]} in pairs
        else link
        for link in topology.links
    )
    return replace(topology, links=tuple(link for link in links if link.bandwidth))


def regular(edges):
    return graph(
        len({end for edge in edges for end in edge}), 0, both_ways(dict.fromkeys(edges, 1))
    )


TORUS = "fabric: {kind: torus, shape: [4, 5, 6], bandwidth: 1 GB/s}\n"
HALF = [(0, 1), (0, 2), (1, 3), (1, 4), (2, 3), (2, 4), (3, 4)]
# Every node has three equal links, so refinement alone tells none from the bridge.
BRIDGED = regular([(0, 5), *HALF, *((a + 5, b + 5) for a, b in HALF)])


@pytest.mark.parametrize(
    "topology",
    [BRIDGED, torus(2, 3), regular(nx.circulant_graph(8, [1, 4]).edges)]
    + [random_graph(seed, 4, 2, speeds=(1, 2), unbalanced=seed % 2) for seed in range(6)],
)
def test_each_failure_costs_what_removing_its_link_costs(topology):
    topology = replace(topology, cables={})
    found = failures_of(topology)
    assert len(found) == len({frozenset(ends) for ends in topology.bandwidths})
    for name, algbw in found.items():
        assert algbw == brute_force_algbw(scaled(topology, [name], 0)), name


def test_a_bridge_is_not_taken_for_the_links_that_look_like_it():
    worst = rank_failures(BRIDGED, find_bound(BRIDGED), find_bound)[0]
    assert (worst.names, worst.algbw) == (("g0--g5",), 0)
    assert "cannot" in worst.unreachable


@pytest.mark.parametrize(
    "text",
    [
        "box: dgx-1\nboxes: 3\nslow: box1/nic2=50%",
        "box: summit\nboxes: 3\nfabric: rail-only",
        "box: dgx-h100\nboxes: 3\nfabric: rail-optimized\ndead: box0/nic1",
    ],
)
def test_each_nic_costs_what_declaring_it_dead_costs(text):
    topology = parse_topology(text)
    found = failures_of(topology)
    head, _, dead = text.partition("\ndead: ")
    for nic in topology.nics:
        damaged = parse_topology(f"{head}\ndead: {nic.id}, {dead}")
        assert found[nic.id] == find_bound(damaged).algbw


def test_a_bundle_loses_one_cable():
    assert set(failures_of(preset("dgx-h100")).values()) == {Fraction(425 * 8, 7)}


def test_the_root_is_unlike_the_other_gpus():
    ring = graph(
        4, 0, {(a, (a + 1) % 4): 2 for a in range(4)} | {((a + 1) % 4, a): 1 for a in range(4)}
    )
    bound_of = partial(find_bound, collective="scatter", root=1)
    found = failures_of(ring, bound_of)
    assert len(set(found.values())) > 1
    for name, algbw in found.items():
        assert algbw == bound_of(scaled(ring, [name], 0)).algbw


@pytest.mark.parametrize(
    ("topology", "bounds"),
    [(preset("dgx-h100", 32, "rail-only"), 2), (torus(4, 4, 4), 1), (torus(3, 4, 5), 3)],
)
def test_links_that_are_alike_share_one_bound(topology, bounds):
    tried = []
    rank_failures(topology, find_bound(topology), lambda each: tried.append(1) or find_bound(each))
    assert len(tried) <= bounds


def test_harmless_failures_are_cleared_in_runs():
    topology, tried = parse_topology(TORUS + "dead: chip0-0-0, chip1-2-3, chip0-1-1"), []
    found = failures_of(topology, lambda each: tried.append(1) or find_bound(each))
    assert len(tried) < len(found)
    for name in list(found)[::9]:
        assert found[name] == find_bound(scaled(topology, [name], 0)).algbw


def test_too_many_unlike_links_are_refused(monkeypatch):
    monkeypatch.setattr(failures, "MOST_CASES", 2)
    with pytest.raises(InfeasibleError, match="more than 2 of these 180"):
        failures_of(torus(3, 4, 5))


@pytest.mark.parametrize("seed", range(12))
def test_an_upgrade_gives_what_it_says_and_bends_where_it_says(seed):
    topology = random_graph(seed, 4, 2)
    speeds = topology.bandwidths
    topology = graph(4, 2, both_ways({(a, b): speeds[a, b] for a, b in sorted(speeds)}))
    start, upgrades = brute_force_algbw(topology), upgrades_of(topology)
    assert upgrades
    for upgrade in upgrades:
        names = [name for links in upgrade.links for name in links.names]

        def at(factor, names=names):
            return brute_force_algbw(scaled(topology, names, factor))

        knee = upgrade.factor or Fraction(100)
        gain = at(knee) - start
        assert gain > 0
        assert float(at((1 + knee) / 2) - start) == pytest.approx(gain / 2, rel=1e-2)
        if upgrade.factor:
            assert upgrade.algbw == at(knee)
            assert at(2 * knee - 1) - start < 2 * gain
        if upgrade.ceiling:
            assert at(10**6) == upgrade.ceiling
        else:
            assert at(10**6) > at(10**5)


def test_nics_help_until_a_gpu_cannot_take_in_more():
    (upgrade,) = upgrades_of(preset("dgx-h100", 16))
    (nics,) = upgrade.links
    assert (nics.kind, len(nics.names), nics.is_all) == ("NIC", 128, True)
    # A box takes 120 shards through 8 NICs, and a GPU 127 through its NIC and its NVLinks.
    speed = 50 * upgrade.factor
    assert 8 * speed / 120 == (450 + speed) / 127


def test_only_the_damaged_boxes_need_their_nics_upgraded():
    topology = parse_topology("box: dgx-h100\nboxes: 8\ndead: [box2/nic0, box5/nic0]")
    (upgrade,) = upgrades_of(topology)
    assert {name.split("/")[0] for name in upgrade.links[0].names} == {"box2", "box5"}
    assert upgrade.factor == Fraction(8, 7)
    assert upgrade.algbw == upgrade.ceiling == find_bound(preset("dgx-h100", 8)).algbw


def test_links_that_help_only_together_are_named_together():
    # Both ends of the chain are starved alike, one behind a switch.
    topology = graph(3, 1, both_ways({(0, 1): 1, (1, 3): 9, (3, 2): 1}))
    (upgrade,) = upgrades_of(topology)
    assert {links.names for links in upgrade.links} == {("g0--g1",), ("g2--s0",)}
    assert upgrade.factor == 9


def test_the_command_prints_both(tmp_path, capsys):
    (path := tmp_path / "t.yaml").write_text("box: dgx-h100\nboxes: 4")
    assert run(["bound", str(path), "--dead", "box3/nic2", "--failures", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["bound_exact"] == str(Fraction(450 * 32, 31))
    assert result["upgrades"][0]["links"][0]["names"] == ["box3/gpu2--box3/nvswitch"]
    assert result["failures"][0]["bound"] == 300 * 32 / 24
    assert len(result["failures"][0]["names"]) == 7
    assert run(["bound", str(path), "--only", "0", "--failures"]) == 0
    assert "nothing to send" in capsys.readouterr().out
