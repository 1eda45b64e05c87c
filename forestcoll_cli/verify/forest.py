"""Verifies a forest file: its trees, its routes, and its certificate of optimality."""

import os
from collections import defaultdict
from collections.abc import Iterator
from fractions import Fraction
from itertools import combinations, pairwise
from math import lcm, prod
from typing import NamedTuple

import numpy as np

from forestcoll_cli.collectives import Collective, Flow, in_series
from forestcoll_cli.forest.model import Forest, Phase, Tree, hops_to_root
from forestcoll_cli.forest.read import read_forest
from forestcoll_cli.forest.symmetry import Indices, induced_on_pairs, orbits, order
from forestcoll_cli.targets.findings import Finding, Findings, Kind
from forestcoll_cli.topology.model import Topology

_FINEST_SHARE_BITS = 1 << 13


class ForestVerdict(NamedTuple):
    forest: Forest
    findings: tuple[Finding, ...]
    certified_bound: Fraction | None = None
    """The algbw that the file's own cuts show cannot be beaten on the topology."""


def verify_forest_file(path: str | os.PathLike[str], topology: Topology | None) -> ForestVerdict:
    known = [node.id for node in topology.nodes] if topology else []
    forest, ids, _ = read_forest(path, known)
    findings = Findings(check_forest(forest, ids))
    if not topology or findings:
        return ForestVerdict(forest, tuple(findings))
    findings.extend(_misfits(forest, ids, topology))
    certified = None
    if not findings and all(phase.cut for phase in forest.phases):
        certified = in_series(_cut_algbw(phase, topology) for phase in forest.phases)
    return ForestVerdict(forest, tuple(findings), certified)


def check_forest(forest: Forest, ids: list[str]) -> Iterator[Finding]:
    """All that can be checked without a topology. Each check may rely on those before it."""
    checks = (_bad_routes, _bad_phases, _bad_trees, _bad_shares)
    for check in checks:
        if findings := Findings(check(forest, ids)):
            return iter(findings)
    return iter(())


def _bad_routes(forest: Forest, ids: list[str]) -> Iterator[Finding]:
    gpus = forest.gpu_count
    for number, route in enumerate(forest.routes):
        if len(route) < 2 or route[0] >= gpus or route[-1] >= gpus:
            yield Finding(Kind.ROUTE, f"route {number} does not run from a GPU to a GPU")
        elif len(route) > 2 and (relay := min(route[1:-1])) < gpus:
            yield Finding(Kind.ROUTE, f"route {number} passes through GPU {ids[relay]}")


def _bad_phases(forest: Forest, ids: list[str]) -> Iterator[Finding]:
    if tuple(phase.flow for phase in forest.phases) != forest.collective.flows:
        wanted = " then ".join(forest.collective.flows)
        yield Finding(Kind.INVALID, f"the phases of {forest.collective} must be {wanted}")
    for number, phase in enumerate(forest.phases):
        if phase.symmetries and (fault := _symmetry_fault(phase.symmetries, forest)):
            yield Finding(Kind.INVALID, f"the symmetries of phase {number} {fault}")
        inside = sum(node < forest.gpu_count for node in phase.cut)
        if phase.cut and not 0 < inside < forest.gpu_count:
            message = f"the bottleneck of phase {number} must hold some GPUs, but not all"
            yield Finding(Kind.INVALID, message)


def _symmetry_fault(symmetries: tuple[Indices, ...], forest: Forest) -> str | None:
    gpus = forest.gpu_count
    if not all(np.array_equal(np.sort(shift), np.arange(gpus)) for shift in symmetries):
        return "are not permutations of the ranks"
    if not all(np.array_equal(a[b], b[a]) for a, b in combinations(symmetries, 2)):
        return "do not commute"
    for shift in symmetries:
        if set(np.bincount(orbits(gpus, [shift]))) - {0, order(shift)}:
            return "have cycles of unequal length"
    if set(np.bincount(orbits(gpus, symmetries))) - {0, prod(map(order, symmetries))}:
        return "are not independent"
    if len({(route[0], route[-1]) for route in forest.routes}) < len(forest.routes):
        return "need there to be just one route from a GPU to another"
    try:
        for shift in symmetries:
            induced_on_pairs(shift, forest.ends)
    except LookupError:
        return "take a route to a pair of GPUs that has none"
    return None


def _bad_trees(forest: Forest, ids: list[str]) -> Iterator[Finding]:
    for number, phase in enumerate(forest.phases):
        for position, tree in enumerate(phase.trees):
            if fault := _tree_fault(forest, phase.flow, tree, ids):
                yield Finding(Kind.RESULT, f"phase {number} tree {position} {fault}")


def _tree_fault(forest: Forest, flow: Flow, tree: Tree, ids: list[str]) -> str | None:
    gpus = forest.gpu_count
    if not 0 <= tree.root < gpus:
        return f"has root {tree.root}, which is not a rank"
    if not 0 < tree.share <= 1:
        return "has a share that is not between 0 and 1"
    if len(tree.edges) != gpus - 1:
        return f"has {len(tree.edges)} edges, and {gpus} GPUs need {gpus - 1}"
    if tree.edges.max(initial=-1) >= len(forest.routes):
        return f"uses route {tree.edges.max()}, which is not listed"
    edges = forest.edges(flow, tree)
    # With one edge for each GPU but the root, a GPU that has two leaves another without any.
    hops = hops_to_root(edges, tree.root)
    if tree.root in edges[1] or hops.min() < 0:
        cut_off = np.setdiff1d(np.arange(gpus), [tree.root, *edges[1]])
        stray = cut_off[0] if len(cut_off) else hops.argmin()
        return f"does not connect GPU {ids[stray]} with its root, {ids[tree.root]}"
    return None


def _bad_shares(forest: Forest, ids: list[str]) -> Iterator[Finding]:
    gpus, unit = forest.gpu_count, 1
    for denominator in {tree.share.denominator for phase in forest.phases for tree in phase.trees}:
        if (unit := lcm(unit, denominator)).bit_length() > _FINEST_SHARE_BITS:
            yield Finding(Kind.LIMIT, "the shares have no common denominator of a sensible size")
            return
    rooted = [_root_shares(phase, gpus) for phase in forest.phases]
    if (total := sum(rooted[0])) != 1:
        yield Finding(Kind.RESULT, f"the shares of phase 0 add up to {total}, not 1")
    sharded = forest.collective is not Collective.ALLREDUCE
    due = [Fraction(1, gpus)] * gpus if sharded else rooted[0]
    for rank, (share, expected) in enumerate(zip(rooted[-1], due, strict=True)):
        if share != expected:
            message = f"the trees of {ids[rank]} carry {share} of the buffer, not {expected}"
            yield Finding(Kind.RESULT, f"in phase {len(rooted) - 1}, {message}")


def _root_shares(phase: Phase, gpus: int) -> list[Fraction]:
    orbit = orbits(gpus, phase.symmetries).tolist()
    shares: dict[int, Fraction] = defaultdict(Fraction)
    for tree in phase.trees:
        shares[orbit[tree.root]] += tree.share
    return [shares[leader] for leader in orbit]


def _misfits(forest: Forest, ids: list[str], topology: Topology) -> Iterator[Finding]:
    if ids[: forest.gpu_count] != [gpu.id for gpu in topology.gpus]:
        yield Finding(Kind.ROUTE, f"its ranks are not the {topology.gpu_count} GPUs, in order")
        return
    for stranger in ids[len(topology.nodes) :]:
        yield Finding(Kind.ROUTE, f"the topology has no node {stranger}")
    for number, route in enumerate(forest.routes):
        for source, target in pairwise(route):
            if (source, target) not in topology.bandwidths:
                message = f"route {number} needs a link from {ids[source]} to {ids[target]}"
                yield Finding(Kind.ROUTE, message)


def _cut_algbw(phase: Phase, topology: Topology) -> Fraction:
    """Every shard inside the cut must cross it: two sums bound the phase."""
    outward = phase.flow is Flow.BROADCAST
    crossing = sum(
        bandwidth
        for (source, target), bandwidth in topology.bandwidths.items()
        if (source in phase.cut) == outward and (target in phase.cut) != outward
    )
    shards = sum(node < topology.gpu_count for node in phase.cut)
    return Fraction(topology.gpu_count * crossing, shards)
