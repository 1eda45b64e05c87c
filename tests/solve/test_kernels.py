"""The cut check against networkx, and the native module against its reference implementation."""

import networkx as nx
import pytest
from clusters import forest_document, leaf_spine, preset, random_graph, torus, without_nic
from hypothesis import given, settings
from hypothesis import strategies as st

from forestcoll_cli.solve.kernels import dispatch
from forestcoll_cli.solve.packing import forests

needs_native = pytest.mark.skipif(not dispatch.NATIVE, reason="the native module was not built")


@st.composite
def cut_problems(draw):
    count = draw(st.integers(2, 8))
    nodes = st.integers(0, count - 1)
    arcs = draw(st.dictionaries(st.tuples(nodes, nodes), st.integers(0, 9), max_size=24))
    supplies = draw(st.lists(st.integers(0, 3), min_size=count, max_size=count))
    sinks = draw(st.lists(nodes, min_size=1, unique=True))
    tails, heads = [tail for tail, _ in arcs], [head for _, head in arcs]
    return tails, heads, list(arcs.values()), supplies, sinks, sum(supplies), 4


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(cut_problems())
def test_the_worst_cut_is_networkxs_minimum_cut(problem):
    tails, heads, capacities, supplies, sinks, demand, _ = problem
    arcs = list(zip(tails, heads, capacities, strict=True))
    network = nx.DiGraph()
    network.add_weighted_edges_from(arcs, "capacity")
    network.add_weighted_edges_from((("source", *each) for each in enumerate(supplies)), "capacity")
    least = min(nx.maximum_flow_value(network, "source", sink) for sink in sinks)

    cuts = dispatch.REFERENCE.violated_cuts(*problem)
    assert (cuts[0][0] if cuts else 0) == demand - least
    for deficit, nodes in cuts:
        entering = sum(size for tail, head, size in arcs if head in nodes and tail not in nodes)
        assert entering + sum(supplies[node] for node in nodes) == demand - deficit
    if dispatch.NATIVE:
        assert dispatch.NATIVE.violated_cuts(*problem) == cuts


TOPOLOGIES = {
    "mi250": preset("mi250", 2),
    "dead-nic": without_nic(preset("dgx-h100", 5, "rail-only"), 3),
    "torus": torus(3, 4, 2),
    "leaves": leaf_spine(6, 4, missing={2, 9}),
    **{f"random-{seed}": random_graph(seed, 14, 5) for seed in range(4)},
}


@needs_native
@pytest.mark.parametrize("in_layers", [True, False])
@pytest.mark.parametrize("topology", TOPOLOGIES.values(), ids=TOPOLOGIES)
def test_native_and_reference_give_the_same_forest(topology, in_layers, tmp_path, monkeypatch):
    if not in_layers:
        monkeypatch.setattr(forests, "layered_trees", lambda *_: [])
    _, native = forest_document(topology, tmp_path, trees=3)
    monkeypatch.setattr(dispatch, "NATIVE", None)
    assert forest_document(topology, tmp_path, trees=3)[1] == native
