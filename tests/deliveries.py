"""Oracles for every collective: plain linear programmes, and a judge of forest files.

None of it shares code with the solver or the verifier.
"""

import itertools
import json
from collections import Counter, defaultdict
from fractions import Fraction
from types import SimpleNamespace

import highspy
import networkx as nx

from forestcoll_cli import Options, verify_file
from forestcoll_cli.compiler.forest_target import compile_forest
from forestcoll_cli.ir.job import make_job
from forestcoll_cli.solve.solvers import solver_for


def blocks_of(gpus, collective, root=0, shards=None, matrix=None, sends=None):
    """For a personal collective, the part of the full buffer that each pair exchanges."""
    ranks, shards = range(gpus), shards or [1] * gpus
    if collective == "scatter":
        sizes, whole = {(root, rank): shards[rank] for rank in ranks}, sum(shards)
    elif collective == "gather":
        sizes, whole = {(rank, root): shards[rank] for rank in ranks}, sum(shards)
    else:
        pairs = itertools.product(ranks, ranks)
        sizes = {(a, b): matrix[a][b] if matrix else 1 for a, b in pairs}
        sizes = {(a, b): size for a, b, size in sends} if sends else sizes
        whole = max(sum(sizes.get((a, b), 0) for b in ranks) for a in ranks)
    return {(a, b): Fraction(size, whole) for (a, b), size in sizes.items() if size and a != b}


def shares_of(gpus, collective, root=0, shards=None):
    """For spanning trees, the part of the full buffer that each rank roots."""
    if collective in ("broadcast", "reduce"):
        shards = [int(rank == root) for rank in range(gpus)]
    return [Fraction(size, sum(shards or [1] * gpus)) for size in shards or [1] * gpus]


def brute_force_cut(topology, shares):
    """The least, over all sets that miss a GPU, of the way out over the shares inside."""
    rates = []
    for inside in itertools.product((False, True), repeat=len(topology.nodes)):
        held = sum(itertools.compress(shares, inside))
        if held and not all(inside[: topology.gpu_count]):
            leaving = sum(s for a, b, s, _ in topology.links if inside[a] and not inside[b])
            rates.append(leaving / held)
    return min(rates)


class Oracle:
    """The best common rate of some jobs, with a variable for every flow on every link."""

    def __init__(self, topology):
        self.topology, self.highs = topology, highspy.Highs()
        self.highs.silent()
        self.rate, self.used = self.highs.addVariable(), defaultdict(list)

    def add(self, collective, ranks=None, **flags):
        ranks = ranks or range(self.topology.gpu_count)
        nodes = {*ranks, *range(self.topology.gpu_count, len(self.topology.nodes))}
        links = [link for link in self.topology.bandwidths if nodes.issuperset(link)]
        if collective in ("scatter", "gather", "alltoall"):
            for (a, b), part in blocks_of(len(ranks), collective, **flags).items():
                self._use(self._flow(links, {ranks[a]: float(part) * self.rate}, ranks[b]))
            return self
        if collective == "allreduce":
            shares = [self.highs.addVariable() for _ in ranks]
            self.highs.addConstr(sum(shares) == self.rate)
        else:
            shares = [float(s) * self.rate for s in shares_of(len(ranks), collective, **flags)]
        ways = {"allreduce": (1, -1), "reduce": (-1,), "reducescatter": (-1,)}
        for way in ways.get(collective, (1,)):
            room = self._flow([link[::way] for link in links], {}, *ranks)
            self._use({link[::way]: amount for link, amount in room.items()})
            for sink in ranks:
                flow = self._flow(room, dict(zip(ranks, shares, strict=True)), sink)
                for link, amount in flow.items():
                    self.highs.addConstr(amount <= room[link])
        return self

    def best(self):
        for link, amounts in self.used.items():
            self.highs.addConstr(sum(amounts) <= float(self.topology.bandwidths[link]))
        self.highs.maximize(self.rate)
        return self.highs.val(self.rate)

    def _flow(self, links, supplies, *free):
        flow = {link: self.highs.addVariable() for link in links}
        for node in {node for link in links for node in link}.difference(free):
            net = sum(
                ((a == node) - (b == node)) * f for (a, b), f in flow.items() if node in (a, b)
            )
            self.highs.addConstr(net == supplies.get(node, 0))
        return flow

    def _use(self, flow):
        for link, amount in flow.items():
            self.used[link].append(amount)


def judge(document, **flags):
    """Check that a forest file delivers everything once. Returns the loads, by the ids of links."""
    ranks, collective, loads = document["ranks"], document["collective"], Counter()
    personal = collective in ("scatter", "gather", "alltoall")
    blocks = blocks_of(len(ranks), collective, **flags) if personal else None
    totals = []
    for phase in document["phases"]:
        totals.append(total := Counter())
        for tree in phase["trees"]:
            graph, share, root = nx.DiGraph(), Fraction(tree["share"]), tree["root"]
            for route in (document["routes"][edge] for edge in tree["edges"]):
                assert not set(route[1:-1]) & set(ranks)
                ends = [ranks.index(route[0]), ranks.index(route[-1])]
                graph.add_edge(*(ends[::-1] if phase["kind"] == "reduce" else ends), route=route)
            assert nx.is_arborescence(graph) and not graph.in_degree(root)
            assert len(graph.edges) == len(tree["edges"])
            if personal:
                whole, paths = (
                    sum(blocks[root, t] for t in tree["to"]),
                    nx.shortest_path(graph, root),
                )
                pieces = {(root, t): share * blocks[root, t] / whole for t in tree["to"]}
                total.update(pieces)
                uses = [
                    (e, p) for (_, t), p in pieces.items() for e in itertools.pairwise(paths[t])
                ]
            else:
                assert len(graph) == len(ranks)
                total[root] += share
                uses = [(edge, share) for edge in graph.edges]
            for edge, amount in uses:
                loads.update(dict.fromkeys(itertools.pairwise(graph.edges[edge]["route"]), amount))
    if collective == "allreduce":
        assert totals[0] == totals[1] and totals[0].total() == 1
    else:
        due = blocks or dict(enumerate(shares_of(len(ranks), collective, **flags)))
        assert totals == [+Counter(due)]
    return loads


def algbw_of(topology, loads):
    speeds = {(topology.nodes[a].id, topology.nodes[b].id): s for a, b, s, _ in topology.links}
    return min(speeds[link] / load for link, load in loads.items())


def written(problem, folder, of_group=False, **options):
    cluster = problem.topology if of_group else None
    result, forest = compile_forest(problem, Options(target="forest", **options), cluster)
    (folder / "forest.json").write_bytes(text := b"".join(result.content()))
    planned = SimpleNamespace(**vars(result), forest=forest)
    return planned, json.loads(text)


def solved(topology, folder, collective, options=None, **flags):
    """The bound, the file's algbw as the judge sees it, the verifier's report, and the plan."""
    problem = solver_for(topology, make_job(topology.gpu_count, collective, **flags))
    planned, document = written(problem, folder, **options or {})
    algbw = algbw_of(topology, judge(document, **flags))
    report = verify_file(folder / "forest.json", topology)
    assert report.ok and report.bound == problem.bound
    assert float(algbw) == planned.algbw and abs(report.algbw / algbw - 1) < 1e-9
    return problem.bound, algbw, report, planned
