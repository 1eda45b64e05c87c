"""Checks that a forest's trees are trees, and that together they deliver everything just once."""

from collections import defaultdict
from collections.abc import Iterator
from fractions import Fraction
from itertools import groupby
from math import lcm
from operator import attrgetter

import numpy as np

from forestcoll_cli.ir.collectives import Flow
from forestcoll_cli.ir.forest.model import Forest, Phase, Tree, hops_to_root
from forestcoll_cli.ir.forest.permutations import orbits
from forestcoll_cli.targets.findings import Finding, Kind

_FINEST_SHARE_BITS = 1 << 13


def bad_trees(forest: Forest, ids: list[str]) -> Iterator[Finding]:
    for number, phase in enumerate(forest.phases):
        for position, tree in enumerate(phase.trees):
            if fault := _tree_fault(forest, phase.flow, tree, ids):
                yield Finding(Kind.RESULT, f"phase {number} tree {position} {fault}")


def _tree_fault(forest: Forest, flow: Flow, tree: Tree, ids: list[str]) -> str | None:
    gpus = forest.gpu_count
    signals, spans = not forest.collective.moves_data, forest.collective.has_trees
    if not 0 <= tree.root < gpus:
        return f"has root {tree.root}, which is not a rank"
    if signals and (tree.share or len(tree.edges) != 1):
        return "is not a signal, which has one edge and a share of 0"
    if not signals and not 0 < tree.share <= 1:
        return "has a share that is not between 0 and 1"
    if spans != (tree.targets is None):
        return f"{'cannot have' if spans else 'needs'} 'to' in a {forest.collective} forest"
    if spans and len(tree.edges) != gpus - 1:
        return f"has {len(tree.edges)} edges, and {gpus} GPUs need {gpus - 1}"
    if tree.edges.max(initial=-1) >= len(forest.routes):
        return f"uses route {tree.edges.max()}, which is not listed"
    targets = np.arange(gpus) if tree.targets is None else tree.targets
    if not spans and (fault := _targets_fault(forest, tree.root, targets.tolist(), ids)):
        return fault
    edges = forest.edges(flow, tree)
    hops = hops_to_root(edges, tree.root, gpus)
    entries = np.bincount(edges[1], minlength=gpus)
    entries[tree.root] += 1
    wanted = np.concatenate([targets, edges[1]]).astype(int)
    for lost in (entries == 0, hops < 0):
        if lost[wanted].any():
            missing = wanted[lost[wanted].argmax()]
            return f"does not connect GPU {ids[missing]} with its root, {ids[tree.root]}"
    return f"reaches GPU {ids[entries.argmax()]} twice" if entries.max() > 1 else None


def _targets_fault(forest: Forest, root: int, targets: list[int], ids: list[str]) -> str | None:
    if not targets or max(targets) >= forest.gpu_count or len(set(targets)) < len(targets):
        return "must list one or more ranks in 'to', each once"
    if forest.collective.is_personal and not (due := forest.job.due(root)[targets]).all():
        return f"sends to {ids[targets[due.argmin()]]}, for which {ids[root]} has nothing"
    return None


def bad_shares(forest: Forest, ids: list[str]) -> Iterator[Finding]:
    trees = [tree for phase in forest.phases for tree in phase.trees]
    personal = forest.collective.is_personal
    unit = 1
    for denominator in {
        (forest.portions(t)[0] if personal else t.share).denominator for t in trees
    }:
        if (unit := lcm(unit, denominator)).bit_length() > _FINEST_SHARE_BITS:
            yield Finding(Kind.LIMIT, "the shares have no common denominator of a sensible size")
            return
    if not forest.collective.moves_data:
        yield from _early_exits(forest, ids)
    elif personal:
        yield from _undelivered(forest, ids, lcm(unit, forest.job.units))
    else:
        yield from _wrong_root_shares(forest, ids)


def _wrong_root_shares(forest: Forest, ids: list[str]) -> Iterator[Finding]:
    job = forest.job
    rooted = [_root_shares(phase, job.gpus) for phase in forest.phases]
    if (total := sum(rooted[0])) != 1:
        yield Finding(Kind.RESULT, f"the shares of phase 0 add up to {total}, not 1")
    due = rooted[0] if job.has_free_roots else [Fraction(each, job.units) for each in job.weights]
    for rank, (share, expected) in enumerate(zip(rooted[-1], due, strict=True)):
        if share != expected:
            message = f"the trees of {ids[rank]} carry {share} of the buffer, not {expected}"
            yield Finding(Kind.RESULT, f"in phase {len(rooted) - 1}, {message}")


def _root_shares(phase: Phase, gpus: int) -> list[Fraction]:
    orbit = orbits(gpus, phase.symmetries).tolist()
    shares: dict[int, Fraction] = defaultdict(Fraction)
    for tree in phase.trees:
        shares[orbit[tree.root]] += tree.share
    return [shares[representative] for representative in orbit]


def _undelivered(forest: Forest, ids: list[str], unit: int) -> Iterator[Finding]:
    """For each pair, the trees' parts of its block must add up to one."""
    job, root = forest.job, attrgetter("root")
    trees = {
        rank: list(own) for rank, own in groupby(sorted(forest.phases[0].trees, key=root), root)
    }
    whole = unit // job.units
    for sender in job.senders:
        carried = np.zeros(job.gpus, object)
        for tree in trees.get(sender, ()):
            carried[tree.targets] += int(forest.portions(tree)[0] * unit)
        for receiver in np.flatnonzero((carried != whole) & (job.due(sender) > 0))[:1]:
            part = Fraction(carried[receiver], whole)
            message = f"the trees carry {part} of what {ids[sender]} has for {ids[receiver]}"
            yield Finding(Kind.RESULT, f"{message}, not all of it once")


def _early_exits(forest: Forest, ids: list[str]) -> Iterator[Finding]:
    """A signal tells of every GPU that its sender had heard from before the round."""
    heard = [1 << rank for rank in range(forest.gpu_count)]
    for phase in forest.phases:
        signals = [forest.routes[tree.edges[0]] for tree in phase.trees]
        for receiver, news in [(route[-1], heard[route[0]]) for route in signals]:
            heard[receiver] |= news
    for rank, known in enumerate(heard):
        if (absent := (~known & (known + 1)).bit_length() - 1) < forest.gpu_count:
            message = f"{ids[rank]} could leave the barrier before {ids[absent]} has entered it"
            yield Finding(Kind.RESULT, message)
