"""Folds the paths from each sender into a few trees."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from itertools import count, groupby
from math import gcd
from typing import NamedTuple

import numpy as np

from forestcoll_cli.ir.forest.model import Route, Tree
from forestcoll_cli.ir.forest.permutations import Indices, images
from forestcoll_cli.ir.job import Job

_TREES_TRIED = 8


class Path(NamedTuple):
    nodes: Route
    """From the sender to the receiver, through switches and GPUs."""
    chunks: int


class _PartialTree(NamedTuple):
    route_into: dict[int, int]
    chunks: dict[int, int]
    """For each target."""


def trees_of(
    job: Job, paths: Iterable[Path], chunks_per_unit: int, symmetries: Sequence[Indices] = ()
) -> tuple[tuple[Route, ...], tuple[Tree, ...]]:
    """Routes and trees for paths that come sender by sender, and for their images.

    The symmetries permute all nodes, switches too.
    """
    numbers: dict[Route, int] = defaultdict(count().__next__)
    trees = []
    for sender, own in groupby(paths, key=lambda path: path.nodes[0]):
        for route_into, chunks in _partial_trees(own, job.due(sender).tolist(), numbers):
            share = Fraction(sum(chunks.values()), job.units * chunks_per_unit)
            edges, targets = list(route_into.values()), sorted(chunks)
            trees.append(
                Tree(sender, share, np.array(edges, np.int32), np.array(targets, np.int32))
            )
    if symmetries:
        return _with_images(list(numbers), trees, symmetries)
    return tuple(numbers), tuple(trees)


def _partial_trees(
    paths: Iterable[Path], due: list[int], numbers: dict[Route, int]
) -> list[_PartialTree]:
    """A tree takes the same part of each target's block, and enters each GPU by one route."""
    trees: dict[tuple[int, int], list[_PartialTree]] = defaultdict(list)
    for nodes, chunks in paths:
        target = nodes[-1]
        hops = {route[-1]: numbers[route] for route in _hops(nodes, len(due))}
        common = gcd(chunks, due[target])
        alike = trees[chunks // common, due[target] // common]
        for tree in alike[:_TREES_TRIED] + alike[_TREES_TRIED:][-_TREES_TRIED:]:
            known = tree.route_into.get
            if target not in tree.chunks and all(known(g, r) == r for g, r in hops.items()):
                break
        else:
            alike.append(tree := _PartialTree({}, {}))
        tree.route_into.update(hops)
        tree.chunks[target] = chunks
    return [tree for alike in trees.values() for tree in alike]


def _hops(nodes: Route, gpus: int) -> Iterator[Route]:
    start = 0
    for end, node in enumerate(nodes):
        if node < gpus and end:
            yield nodes[start : end + 1]
            start = end


def _with_images(
    routes: list[Route], trees: list[Tree], symmetries: Sequence[Indices]
) -> tuple[tuple[Route, ...], tuple[Tree, ...]]:
    numbers: dict[Route, int] = defaultdict(count().__next__)
    size, moved = len(symmetries[0]), []
    # One object for each node, where a million routes would otherwise each have their own.
    nodes = np.array(range(size), object)
    by_length = sorted(range(len(routes)), key=lambda route: len(routes[route]))
    runs = [list(run) for _, run in groupby(by_length, key=lambda route: len(routes[route]))]
    tables = [np.array([routes[route] for route in run]) for run in runs]
    for image in images(np.arange(size, dtype=np.int32)[None], symmetries):
        number = np.zeros(len(routes), np.int32)
        for run, table in zip(runs, tables, strict=True):
            number[run] = [numbers[route] for route in map(tuple, nodes[image[table]].tolist())]
        moved += [
            Tree(int(image[root]), share, number[edges], np.sort(image[targets]))
            for root, share, edges, targets in trees
        ]
    return tuple(numbers), tuple(sorted(moved, key=lambda tree: tree.root))
