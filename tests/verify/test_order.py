import random

import networkx as nx
import pytest

from forestcoll_cli.verify import order as order_module
from forestcoll_cli.verify.order import Order


@pytest.mark.parametrize("seed", range(10))
def test_order_agrees_with_reachability(monkeypatch, seed):
    monkeypatch.setattr(order_module, "_BITS_PER_SWEEP", 7)
    chance = random.Random(seed)
    order, events = Order(3), range(60)
    graphs = {strong: nx.empty_graph(events, nx.DiGraph) for strong in (False, True)}
    for event in events[3:]:
        parents = [chance.randrange(event) for _ in range(chance.randint(1, 3))]
        order.event([~parent if chance.random() < 0.3 else parent for parent in parents])
        graphs[False].add_edges_from((parent, event) for parent in parents)
        graphs[True].add_edges_from((p, event) for p in order.parents[event] if p >= 0)
    closure = {s: nx.transitive_closure(graph, reflexive=True) for s, graph in graphs.items()}

    def precedes(earlier, later, strong=False):
        return closure[strong].has_edge(earlier, later)

    claims = [(a, b, strong) for a in events for b in events for strong in (False, True)]
    assert order.decide(claims) == [precedes(*claim) for claim in claims]
    assert all(precedes(a, b, True) for a, b, _ in claims if order.is_near(a, b))
    paths = [tuple(chance.choices(events, k=3)) for _ in range(3000)]
    assert order.decide_through(paths) == [precedes(a, m) and precedes(m, b) for a, m, b in paths]
    started, ending = order.started_before(), order.ending_after(events[-3:])
    for event in events:
        for rank, last in enumerate(events[-3:]):
            assert started[event] >> rank & 1 == precedes(rank, event)
            assert ending[event] >> rank & 1 == precedes(event, last)
            assert ending[event] >> rank + 3 & 1 == precedes(event, last, True)
