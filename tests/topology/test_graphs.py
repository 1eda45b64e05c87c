"""Graphs that are spelled out, and the YAML they are written in."""

from fractions import Fraction

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from forestcoll_cli.support.errors import InputError
from forestcoll_cli.topology.language import document
from forestcoll_cli.topology.language.ranges import count_ids, expand_ids
from forestcoll_cli.topology.load import parse_topology
from forestcoll_cli.topology.model import Link, Node

FLAT = """\
name: pair  # of boxes
nodes:
  - {id: ib, kind: switch}
  - {id: b, kind: gpu, box: 1, multiprocessors: 132}
  - {id: nv, kind: switch, box: 0, multicast: true}
  - {id: a, kind: gpu, box: 0}

links:
- {between: [a, ib], bandwidth: 400 Gb/s, latency: 2 us}
- {from: b, to: ib, bandwidth: 25 GB/s}  # up
- {from: ib, to: b, bandwidth: 10 GB/s}
- {from: a, to: ib, bandwidth: 1/3 GB/s, latency: 1 us}
"""


@st.composite
def damaged(draw, text):
    """`text` with a few short stretches replaced by things that mean something to YAML."""
    debris = st.sampled_from(
        [*" \t\n-:,#[]{}&*!|>'\"?.A0é", "", ": ", ", ", "..", "id", "box: 0, "]
    )
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(text)))
        text = text[:start] + draw(debris) + text[start + draw(st.integers(0, 3)) :]
    return text


def test_gpus_come_first_in_file_order_and_parallel_links_add_up():
    topology = parse_topology(FLAT)
    two_us = Fraction(2, 10**6)
    assert (topology.name, topology.gpu_count) == ("pair", 2)
    assert topology.nodes == (
        Node("b", "1", multiprocessors=132),
        Node("a", "0"),
        Node("ib"),
        Node("nv", "0", multicast=True),
    )
    assert set(topology.links) == {
        Link(1, 2, Fraction(151, 3), two_us),
        Link(2, 1, 50, two_us),
        Link(0, 2, 25),
        Link(2, 0, 10),
    }


def test_nodes_that_name_no_box_share_one():
    topology = parse_topology("nodes: [{id: a, kind: gpu}, {id: s, kind: switch}]")
    assert [node.box for node in topology.nodes] == ["0", "0"]


def test_ids_are_only_names():
    ids = ["0", "no", "010", "10", "1e3", "null", "~", "1:30"]
    nodes = "".join(f"- id: {name}\n  kind: gpu\n" for name in ids)
    links = "".join(f"- {{between: [0, {name}], bandwidth: 1 GB/s}}\n" for name in ids[1:])
    assert [gpu.id for gpu in parse_topology(f"nodes:\n{nodes}links:\n{links}").gpus] == ids


@pytest.mark.parametrize(
    ("pattern", "ids"),
    [
        ("g8..10", "g8 g9 g10"),
        ("g10..8", "g10 g9 g8"),
        ("n08..10x", "n08x n09x n10x"),
        ("n0..1.g0..1", "n0.g0 n0.g1 n1.g0 n1.g1"),
        ("10.0.0.1", "10.0.0.1"),
    ],
)
def test_ranges(pattern, ids):
    assert expand_ids(pattern) == ids.split()
    assert count_ids(pattern) == len(ids.split())


def test_ranges_pair_up_in_a_one_way_ring():
    topology = parse_topology("""
        nodes: [{id: g0..2, kind: gpu, box: 5..7}]
        links:
          - {from: g0..1, to: g1..2, bandwidth: 1 GB/s}
          - {from: g2, to: g0, bandwidth: 2 GB/s}
    """)
    assert topology.bandwidths == {(0, 1): 1, (1, 2): 1, (2, 0): 2}
    assert topology.boxes == {"5": [0], "6": [1], "7": [2]}


def test_anchors_aliases_and_merge_keys():
    topology = parse_topology("""
        nodes: [&gpu {id: a, kind: gpu}, {id: b, <<: *gpu}, {<<: [*gpu], id: c}]
        links:
          - {between: [a, b], bandwidth: &fast 9 GB/s}
          - {between: [a, c], bandwidth: *fast}
    """)
    assert [gpu.id for gpu in topology.gpus] == ["a", "b", "c"]
    assert set(topology.bandwidths.values()) == {9}


def test_the_pure_python_parser_agrees(monkeypatch):
    expected = parse_topology(FLAT)
    monkeypatch.setattr(document, "_Parser", yaml.BaseLoader)
    assert parse_topology(f"---\n{FLAT}---\n") == expected
    with pytest.raises(InputError, match=":11: unknown node 'ix'"):
        parse_topology("---\n" + FLAT.replace("to: ib", "to: ix"))


def test_values_are_those_of_pyyaml():
    assert document.parse_yaml(FLAT, "a.yaml") == yaml.load(FLAT, yaml.BaseLoader)


CLUSTER = """\
box:
  nodes: [{id: g0..1, kind: gpu}]
  links: [{between: [g0, g1], bandwidth: 9 GB/s}]
  nics: [{at: g0..1, bandwidth: 1 GB/s}]
boxes: 4
fabric: {kind: fat-tree, tiers: 3, boxes_per_leaf: 1, boxes_per_pod: 2, oversubscription: [1, 2]}
"""


@settings(max_examples=600, derandomize=True, deadline=None)
@given(damaged(FLAT) | damaged(CLUSTER))
def test_a_damaged_file_loads_or_is_refused_with_its_line(text):
    try:
        parse_topology(text)
    except InputError as error:
        assert 1 <= error.line <= text.count("\n") + 1
