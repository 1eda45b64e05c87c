"""Writes the forest file. docs/forests.md describes it."""

from collections.abc import Iterable, Iterator

import orjson

from forestcoll_cli.forest.model import Forest, Phase
from forestcoll_cli.topology.model import Topology

FORMAT, VERSION = "forestcoll-forest", 1


def forest_text(forest: Forest, topology: Topology) -> Iterator[bytes]:
    """JSON, with one tree on each line."""
    ids = [node.id for node in topology.nodes]
    yield _opening(
        "phases",
        format=FORMAT,
        version=VERSION,
        collective=forest.collective,
        ranks=ids[: forest.gpu_count],
        routes=[[ids[node] for node in route] for route in forest.routes],
    )
    for number, phase in enumerate(forest.phases):
        yield b",\n" * bool(number)
        yield from _phase_text(phase, ids)
    yield b"]}\n"


def _phase_text(phase: Phase, ids: list[str]) -> Iterable[bytes]:
    symmetries = {"symmetries": phase.symmetries} if phase.symmetries else {}
    bottleneck = [ids[node] for node in sorted(phase.cut)]
    yield _opening("trees", kind=phase.flow, bottleneck=bottleneck, **symmetries)
    for number, (root, share, edges) in enumerate(phase.trees):
        yield b",\n" * bool(number) + _dumps({"root": root, "share": str(share), "edges": edges})
    yield b"]}"


def _opening(list_key: str, **fields: object) -> bytes:
    """An object that is left open inside its last member, a list."""
    return _dumps({**fields, list_key: []}).removesuffix(b"]}") + b"\n"


def _dumps(fields: dict[str, object]) -> bytes:
    return orjson.dumps(fields, option=orjson.OPT_SERIALIZE_NUMPY)
