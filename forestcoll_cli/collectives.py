"""The collectives, and how each is made of passes over trees."""

from collections.abc import Iterable
from enum import StrEnum
from fractions import Fraction

from forestcoll_cli.errors import InputError, did_you_mean


class Flow(StrEnum):
    """Which way data moves along a tree."""

    BROADCAST = "broadcast"
    REDUCE = "reduce"


class Collective(StrEnum):
    ALLGATHER = "allgather"
    REDUCESCATTER = "reducescatter"
    ALLREDUCE = "allreduce"
    BROADCAST = "broadcast"
    REDUCE = "reduce"
    GATHER = "gather"
    SCATTER = "scatter"
    ALLTOALL = "alltoall"
    BARRIER = "barrier"

    @classmethod
    def parse(cls, text: str) -> "Collective":
        """Accept the usual spellings, such as `all_gather`, `reduce-scatter` and `AllReduce`."""
        name = "".join(filter(str.isalnum, text)).casefold()
        known = [collective.value for collective in cls]
        if name in known:
            return cls(name)
        hint = did_you_mean(name, known) or f"; choose one of {', '.join(known)}"
        raise InputError(f"unknown collective '{text}'{hint}")

    @property
    def flows(self) -> tuple[Flow, ...]:
        """Its passes. Data that is only copied is broadcast, if only to one GPU."""
        if self is Collective.ALLREDUCE:
            return Flow.REDUCE, Flow.BROADCAST
        sums = self in (Collective.REDUCESCATTER, Collective.REDUCE)
        return (Flow.REDUCE if sums else Flow.BROADCAST,)

    @property
    def has_root(self) -> bool:
        return self in _ROOTED

    @property
    def is_personal(self) -> bool:
        """Whether each piece of data is for one GPU alone, and so travels along a path."""
        return self in (Collective.GATHER, Collective.SCATTER, Collective.ALLTOALL)

    def bus_factor(self, gpus: int) -> Fraction:
        """busbw / algbw, as nccl-tests defines it."""
        if self in (Collective.BROADCAST, Collective.REDUCE):
            return Fraction(1)
        return Fraction(len(self.flows) * (gpus - 1), gpus)


def in_series(rates: Iterable[Fraction]) -> Fraction:
    """The throughput of passes that run one after another."""
    return 1 / sum((1 / rate for rate in rates), Fraction())


_ROOTED = (Collective.BROADCAST, Collective.REDUCE, Collective.GATHER, Collective.SCATTER)
