import random

import networkx as nx
import numpy as np
import pytest

from forestcoll_cli.verify.proof import happens_before
from forestcoll_cli.verify.proof.happens_before import HappensBefore

RANKS, BLOCKS = 2, 4


def random_graph(chance, turns):
    """Each event follows its block's last sync point; a sync point also joins all since."""
    events = [[rank, rank, 0, 2 * rank + 1] for rank in range(RANKS)]
    events += [[n % RANKS, n % RANKS, 0, 2 * (RANKS + n) + 1] for n in range(BLOCKS)]
    since = [[RANKS + n] for n in range(BLOCKS)]
    while len(events) < 50:
        block = chance.randrange(BLOCKS)
        own, chain, far = since[block], 2 * (RANKS + block), chance.randrange(len(events))
        far = ~far if chance.random() < 0.3 else far
        events.append([chance.choice(own), far, chance.randrange(turns), chain])
        own.append(len(events) - 1)
        if chance.random() < 0.5:
            for event in own[1:-1]:
                events.append([len(events) - 1, event, 0, chain])
            events[-1][3] |= 1
            since[block] = [len(events) - 1]
    return events + [[rank, since[rank][0], 0, 2 * rank] for rank in range(RANKS)]


@pytest.mark.parametrize(
    "search", [happens_before.search, happens_before.search_in_python], ids=["chosen", "reference"]
)
@pytest.mark.parametrize("turns", [1, 3])
@pytest.mark.parametrize("seed", range(4))
def test_order_agrees_with_reachability(monkeypatch, seed, turns, search):
    monkeypatch.setattr(happens_before, "search", search)
    events = random_graph(random.Random(seed), turns)
    order = HappensBefore(
        np.array(events, np.int32), np.arange(RANKS + BLOCKS) % RANKS, RANKS, turns
    )
    numbers = range(len(events))
    claims = np.array([(a, t, b) for a in numbers for t in range(turns) for b in numbers], np.int32)
    for strong in (False, True):
        graph = nx.DiGraph()
        for event, (near, far, turn, _) in enumerate(events):
            for t in range(turns):
                graph.add_edge((near, t), (event, t))
                if far >= 0 or not strong:
                    graph.add_edge((max(far, ~far), (t + turn) % turns), (event, t))
        precedes = nx.transitive_closure(graph, reflexive=True).has_edge
        holds = np.array([precedes((a, t), (b, 0)) for a, t, b in claims.tolist()])
        assert order.broken(claims, strong).tolist() == np.flatnonzero(~holds).tolist()
        assert not (order.plainly_hold(claims, strong) & ~holds).any()
        started, ending = order.started_before(), order.ending_after(strong)
        for event in numbers:
            for rank in range(RANKS * turns):
                turn, listed = divmod(rank, RANKS)
                end = int(order.exits[listed]), turn
                assert ending[event] >> rank & 1 == precedes((event, 0), end)
                assert strong or started[event] >> rank & 1 == precedes((listed, turn), (event, 0))
