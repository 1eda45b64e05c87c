"""Reads a forest file. Whether its trees are sound is for the verifier to say."""

import os
import re
from array import array
from collections import defaultdict
from contextlib import suppress
from fractions import Fraction
from itertools import count
from typing import Any, NamedTuple, TypeVar

import numpy as np
import orjson

from forestcoll_cli.ir.collectives import Collective, Flow
from forestcoll_cli.ir.forest.certificate import LONGEST, Certificate
from forestcoll_cli.ir.forest.model import Forest, Phase, Tree
from forestcoll_cli.ir.forest.permutations import Indices
from forestcoll_cli.ir.forest.write import FORMAT, VERSION
from forestcoll_cli.ir.job import Job, make_job
from forestcoll_cli.support.errors import InputError
from forestcoll_cli.support.text import read_text

_LARGEST_FILE = 1 << 30
_MOST_SYMMETRIES = 32
_SHARE = re.compile(r"-?[0-9]{1,2000}(\.[0-9]{1,2000}|/0*[1-9][0-9]{0,2000})?")
_KINDS = {dict: "an object", list: "a list", str: "text", int: "a whole number"}
Kind = TypeVar("Kind")


class ForestFile(NamedTuple):
    forest: Forest
    ids: list[str]
    """Of each node: the file's ranks, then the other known ids, then any that are left."""
    of_group: bool
    """Whether the ranks are a process group, and so need not be all of the cluster's GPUs."""


def read_forest(path: str | os.PathLike[str], known_ids: list[str]) -> ForestFile:
    text = read_text(path, _LARGEST_FILE)
    try:
        return _forest(orjson.loads(text), known_ids)
    except orjson.JSONDecodeError as error:
        problem = f"not valid JSON, or cut short: {error.msg}"
        raise InputError(problem, os.fspath(path), error.lineno) from None
    except InputError as error:
        raise InputError(str(error), os.fspath(path)) from None


def _forest(document: Any, known_ids: list[str]) -> ForestFile:
    if _member(document, "format", str, "the file") != FORMAT:
        raise InputError(f"'format' must be \"{FORMAT}\"")
    if (version := _member(document, "version", int, "the file")) != VERSION:
        raise InputError(f"this is version {version}, and only {VERSION} is known; upgrade")
    ranks = _ids(_member(document, "ranks", list, "the file"), "'ranks'")
    if not ranks or len(set(ranks)) < len(ranks):
        raise InputError("'ranks' must name one or more GPUs, each once")
    job = _job(document, len(ranks))
    numbers: dict[str, int] = defaultdict(count().__next__)
    for node in (*ranks, *known_ids):
        numbers[node]
    routes = tuple(
        tuple(map(numbers.__getitem__, _ids(route, f"route {number}")))
        for number, route in enumerate(_member(document, "routes", list, "the file"))
    )
    phases = tuple(
        _phase(phase, f"phase {number}", numbers)
        for number, phase in enumerate(_member(document, "phases", list, "the file"))
    )
    forest = Forest(job, routes, phases, _certificate(document, numbers))
    return ForestFile(forest, list(numbers), document.get("group") is True)


def _job(document: dict[str, Any], gpus: int) -> Job:
    collective = Collective.parse(_member(document, "collective", str, "the file"))
    root = _root(document, collective) if collective.has_root else None
    shards, sends = (
        _member(document, key, list, "the file") if key in document else None
        for key in ("shards", "sends")
    )
    if sends and not all(isinstance(send, list) for send in sends):
        raise InputError("each of 'sends' must list a sender, a receiver and a size")
    try:
        return make_job(gpus, collective, root, shards, sends=sends)
    except InputError as error:
        raise InputError(re.sub(r"--(root|shards|send)", r"\1", str(error))) from None


def _root(document: dict[str, Any], collective: Collective) -> int:
    """The file need not name it where every tree has the collective's root as its own."""
    with suppress(LookupError, TypeError):
        root = document["phases"][0]["trees"][0]["root"]
        if "root" not in document and collective is not Collective.GATHER and type(root) is int:
            return root
    return _member(document, "root", int, "the file")


def _certificate(document: dict[str, Any], numbers: dict[str, int]) -> Certificate:
    sets, links = (
        _member(document, key, list, "the file") if key in document else []
        for key in ("partition", "lengths")
    )
    partition = (_ids(ids, "each set of 'partition'") for ids in sets)
    lengths = []
    for link in links:
        match link:
            case [str(tail), str(head), int(length)] if 0 <= length <= LONGEST:
                lengths.append((numbers[tail], numbers[head], length))
            case _:
                raise InputError("each of 'lengths' must list two node ids and a number up to 2^32")
    return Certificate(
        tuple(frozenset(numbers[node] for node in ids) for ids in partition), tuple(lengths)
    )


def _phase(phase: Any, place: str, numbers: dict[str, int]) -> Phase:
    if (kind := _member(phase, "kind", str, place)) not in tuple(Flow):
        raise InputError(f"the 'kind' of {place} must be broadcast or reduce")
    symmetries = phase.get("symmetries", [])
    if not isinstance(symmetries, list) or len(symmetries) > _MOST_SYMMETRIES:
        raise InputError(f"'symmetries' of {place} must list at most {_MOST_SYMMETRIES}")
    trees = _member(phase, "trees", list, place)
    cut = _ids(phase.get("bottleneck", []), f"the bottleneck of {place}")
    return Phase(
        Flow(kind),
        tuple(_tree(tree, f"{place} tree {number}") for number, tree in enumerate(trees)),
        frozenset(numbers[node] for node in cut),
        tuple(_indices(symmetry, f"a symmetry of {place}") for symmetry in symmetries),
    )


def _tree(tree: Any, place: str) -> Tree:
    if not _SHARE.fullmatch(share := _member(tree, "share", str, place).strip()):
        raise InputError(f"the 'share' of {place} must be a fraction such as \"1/16\"")
    edges = _indices(_member(tree, "edges", list, place), f"'edges' of {place}")
    targets = _indices(tree["to"], f"'to' of {place}") if "to" in tree else None
    return Tree(_member(tree, "root", int, place), Fraction(share), edges, targets)


def _member(parent: Any, key: str, kind: type[Kind], place: str) -> Kind:
    value = parent.get(key) if isinstance(parent, dict) else None
    if type(value) is not kind:
        raise InputError(f"{place} needs '{key}', which is {_KINDS[kind]}")
    return value


def _ids(values: Any, place: str) -> list[str]:
    if not isinstance(values, list) or not set(map(type, values)) <= {str}:
        raise InputError(f"{place} must be a list of node ids")
    return values


def _indices(values: Any, place: str) -> Indices:
    if isinstance(values, list):
        with suppress(TypeError, OverflowError):
            indices = np.frombuffer(array("i", values), np.int32)
            if indices.min(initial=0) >= 0:
                return indices
    raise InputError(f"{place} must be a list of positions: 0, 1, 2 and so on")
