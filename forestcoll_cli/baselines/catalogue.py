"""The baselines by name. Their code needs numpy, so it is imported only when one is built."""

from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from forestcoll_cli.ir.collectives import Collective
from forestcoll_cli.support.errors import InfeasibleError, InputError, did_you_mean

if TYPE_CHECKING:
    from forestcoll_cli.ir.schedule import Schedule
    from forestcoll_cli.topology.model import Topology

MOST_CHUNKS = 2048
MOST_GPUS = 2048


class Algorithm(NamedTuple):
    description: str
    collectives: tuple[str, ...]
    takes_factors: bool = False


ALGORITHMS = {
    "ring": Algorithm(
        "parallel rings, as in NCCL", tuple(c.value for c in Collective if c.has_trees)
    ),
    "tree": Algorithm("double binary trees, with a chain in each box", ("allreduce",)),
    "hierarchical": Algorithm("one dimension after another, fastest first", ("allreduce",), True),
    "themis": Algorithm("dimensions in the order that evens their loads", ("allreduce",), True),
    "hiccl": Algorithm("a factorised tree, striped over the NICs", ("broadcast", "reduce"), True),
    "reduce-broadcast": Algorithm("an optimal reduce, then an optimal broadcast", ("allreduce",)),
}


def require_applicable(name: str, collective: Collective) -> Algorithm:
    if name not in ALGORITHMS:
        hint = did_you_mean(name, ALGORITHMS) or f"; choose one of {', '.join(ALGORITHMS)}"
        raise InputError(f"unknown algorithm '{name}'{hint}")
    if collective not in (collectives := ALGORITHMS[name].collectives):
        raise InfeasibleError(f"{name} does no {collective}, only {', '.join(collectives)}")
    return ALGORITHMS[name]


def baseline_schedule(
    name: str,
    topology: "Topology",
    collective: Collective,
    *,
    root: int = 0,
    factors: Sequence[int] | None = None,
    most_chunks: int | None = None,
) -> "Schedule":
    """Raises InputError for a wrong argument, and InfeasibleError where it does not apply.

    `factors` multiply to the number of GPUs, outermost first. With `most_chunks` the buffer is
    cut no finer than that, at some cost in balance or pipelining.
    """
    from forestcoll_cli.baselines.request import Request

    algorithm, gpus = require_applicable(name, collective), topology.gpu_count
    if factors is not None and not algorithm.takes_factors:
        raise InputError(f"{name} takes no factors")
    if gpus > MOST_GPUS:
        raise InfeasibleError(f"baselines are built for up to {MOST_GPUS} GPUs, not {gpus}")
    request = Request(
        topology,
        Collective(collective),
        root,
        None if factors is None else tuple(factors),
        MOST_CHUNKS if most_chunks is None else min(most_chunks, MOST_CHUNKS),
    )
    if gpus == 1:
        return request.schedule(1, [])
    schedule: Schedule = import_module(f"{__package__}.{name.replace('-', '_')}").build(request)
    return schedule
