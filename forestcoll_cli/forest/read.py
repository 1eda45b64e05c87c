"""Reads a forest file. Whether its trees are sound is for the verifier to say."""

import os
import re
from array import array
from collections import defaultdict
from contextlib import suppress
from fractions import Fraction
from itertools import count
from typing import Any, TypeVar

import numpy as np
import orjson

from forestcoll_cli.collectives import Collective, Flow
from forestcoll_cli.errors import InputError
from forestcoll_cli.forest.model import Forest, Phase, Tree
from forestcoll_cli.forest.symmetry import Indices
from forestcoll_cli.forest.write import FORMAT, VERSION
from forestcoll_cli.text import read_text

_LARGEST_FILE = 1 << 30
_MOST_SYMMETRIES = 32
_SHARE = re.compile(r"-?[0-9]{1,2000}(\.[0-9]{1,2000}|/0*[1-9][0-9]{0,2000})?")
_KINDS = {dict: "an object", list: "a list", str: "text", int: "a whole number"}
Kind = TypeVar("Kind")


def read_forest(path: str | os.PathLike[str], known_ids: list[str]) -> tuple[Forest, list[str]]:
    """The forest, and the id of each of its nodes: its ranks, then `known_ids`, then any others."""
    text = read_text(path, _LARGEST_FILE)
    try:
        return _forest(orjson.loads(text), known_ids)
    except orjson.JSONDecodeError as error:
        problem = f"not valid JSON, or cut short: {error.msg}"
        raise InputError(problem, os.fspath(path), error.lineno) from None
    except InputError as error:
        raise InputError(str(error), os.fspath(path)) from None


def _forest(document: Any, known_ids: list[str]) -> tuple[Forest, list[str]]:
    if _member(document, "format", str, "the file") != FORMAT:
        raise InputError(f"'format' must be \"{FORMAT}\"")
    if (version := _member(document, "version", int, "the file")) != VERSION:
        raise InputError(f"this is version {version}, and only {VERSION} is known; upgrade")
    collective = Collective.parse(_member(document, "collective", str, "the file"))
    ranks = _ids(_member(document, "ranks", list, "the file"), "'ranks'")
    if not ranks or len(set(ranks)) < len(ranks):
        raise InputError("'ranks' must name one or more GPUs, each once")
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
    return Forest(collective, len(ranks), routes, phases), list(numbers)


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
    return Tree(_member(tree, "root", int, place), Fraction(share), edges)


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
