"""Presets, boxes and the fabrics they are repeated over."""

from collections import Counter
from fractions import Fraction

import networkx as nx
import pytest

from forestcoll_cli.support.errors import InputError
from forestcoll_cli.topology.load import load_topology, parse_topology

BOX = """\
nodes: [{id: pcie, kind: switch}, {id: g0..1, kind: gpu}]
links: [{between: [g0..1, pcie], bandwidth: 32 GB/s}]
nics:
  - {at: pcie, bandwidth: 100 Gb/s}
"""


def neighbours(topology, name):
    """The bandwidth from the node `name` to each node it links to."""
    ids = [node.id for node in topology.nodes]
    return {ids[link.target]: link.bandwidth for link in topology.links if ids[link.source] == name}


def a100s(boxes, fabric):
    return parse_topology(f"box: dgx-a100\nboxes: {boxes}\nfabric: {fabric}")


def fabric_ids(topology):
    return [node.id for node in topology.nodes if node.box is None]


@pytest.mark.parametrize(
    ("preset", "gpus", "inside", "nic", "multiprocessors", "multicast"),
    [
        ("dgx-a100", 8, 300, 25, 108, False),
        ("dgx-h100", 8, 450, 50, 132, True),
        ("mi250", 16, 350, 16, 104, False),
    ],
)
def test_presets(preset, gpus, inside, nic, multiprocessors, multicast):
    topology = parse_topology(f"box: {preset}\nboxes: 2")
    assert topology.boxes == {"0": list(range(gpus)), "1": list(range(gpus, 2 * gpus))}
    assert any(node.multicast for node in topology.nodes) == multicast
    for gpu in topology.gpus:
        links = neighbours(topology, gpu.id)
        assert links.pop("fabric") == nic
        assert sum(links.values()) == inside
        assert all(name.startswith(f"box{gpu.box}/") for name in links)
        assert gpu.multiprocessors == multiprocessors


def test_one_box_has_no_fabric():
    assert fabric_ids(a100s(1, "rail-optimized")) == []


def test_nic_bandwidth_replaces_the_presets():
    topology = parse_topology("box: dgx-a100\nboxes: 2\nnic_bandwidth: 100 Gb/s")
    assert neighbours(topology, "box1/gpu7") == {"box1/nvswitch": 300, "fabric": Fraction(25, 2)}


def test_case_and_spacing_do_not_matter():
    loose = "Box: DGX A100\nBOXES: 4\nfabric: {Kind: Rail_Optimised, boxes-per-leaf: 2}"
    assert parse_topology(loose) == a100s(4, "{kind: rail-optimized, boxes_per_leaf: 2}")


def test_a_box_file_is_found_beside_the_topology_and_is_a_topology_itself(tmp_path):
    (tmp_path / "box.yaml").write_text(BOX)
    (tmp_path / "cluster.yaml").write_text("box: box.yaml\nboxes: 2")
    cluster = load_topology(tmp_path / "cluster.yaml")
    assert cluster.name == "cluster"
    assert neighbours(cluster, "fabric") == {"box0/pcie": 12.5, "box1/pcie": 12.5}
    assert load_topology(tmp_path / "box.yaml").gpu_count == 2


def test_a_fault_in_a_box_file_is_reported_there(tmp_path):
    (tmp_path / "box.yaml").write_text(BOX.replace("at: pcie", "at: pci"))
    with pytest.raises(InputError, match=r"box\.yaml:4: unknown node 'pci'; did you mean 'pcie'"):
        parse_topology("box: box.yaml", str(tmp_path / "cluster.yaml"))


def test_rail_only():
    assert neighbours(a100s(2, "rail-only"), "rail3") == {"box0/gpu3": 25, "box1/gpu3": 25}


def test_a_fat_tree_is_non_blocking_and_its_last_leaf_keeps_its_uplinks():
    topology = a100s(5, "fat-tree")
    assert neighbours(topology, "spine") == {"leaf0": 800, "leaf1": 800}
    assert len(neighbours(topology, "leaf1")) == 8 + 1


def test_a_single_leaf_needs_no_spine():
    assert fabric_ids(a100s(4, "{kind: fat-tree, tiers: 3}")) == ["leaf0"]


def test_three_tiers_with_oversubscription_and_several_spines():
    topology = a100s(
        8,
        "{kind: fat-tree, tiers: 3, boxes_per_leaf: 2, boxes_per_pod: 4, "
        "oversubscription: [2, '3:2'], spines: 2}",
    )
    expected = {"pod1/leaf0": 100, "pod1/leaf1": 100, "core": Fraction(400, 3)}
    assert neighbours(topology, "pod1/spine0") == neighbours(topology, "pod1/spine1") == expected


def test_rail_optimized():
    topology = a100s(4, "{kind: rail-optimized, boxes_per_leaf: 2}")
    assert neighbours(topology, "leaf1-rail5") == {"box2/gpu5": 25, "box3/gpu5": 25, "spine": 50}
    assert len(neighbours(topology, "spine")) == 16


@pytest.mark.parametrize("kind", ["torus", "mesh"])
def test_grids_match_networkx(kind):
    topology = parse_topology(f"fabric: {{kind: {kind}, shape: [3, 4, 5], bandwidth: 50 GB/s}}")
    grid = nx.grid_graph([5, 4, 3], periodic=kind == "torus")
    ranked = nx.convert_node_labels_to_integers(grid, ordering="sorted").to_directed()
    assert topology.bandwidths == dict.fromkeys(ranked.edges, 50)
    assert len(topology.boxes) == 1


def test_short_axes_and_figures_per_axis():
    topology = parse_topology("""
        fabric:
          kind: torus
          shape: [2, 1, 3]
          bandwidth: [10 GB/s, 7 GB/s, 1 GB/s]
          wrap: [true, true, false]
    """)
    assert neighbours(topology, "chip0-0-0") == {"chip1-0-0": 20, "chip0-0-1": 1}
    assert Counter(topology.bandwidths.values()) == {20: 6, 1: 8}
