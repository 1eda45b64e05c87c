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

    @classmethod
    def parse(cls, text: str) -> "Collective":
        """Accept the usual spellings, such as `all_gather`, `reduce-scatter` and `AllReduce`."""
        name = "".join(filter(str.isalnum, text)).casefold()
        known = [collective.value for collective in cls]
        if name in known:
            return cls(name)
        if name in _UNSUPPORTED:
            raise InputError(f"{name} is not supported yet; choose one of {', '.join(known)}")
        hint = did_you_mean(name, known) or f"; choose one of {', '.join(known)}"
        raise InputError(f"unknown collective '{text}'{hint}")

    @property
    def flows(self) -> tuple[Flow, ...]:
        return _FLOWS[self]

    def bus_factor(self, gpus: int) -> Fraction:
        """busbw / algbw, as nccl-tests defines it."""
        return Fraction(len(self.flows) * (gpus - 1), gpus)


def in_series(rates: Iterable[Fraction]) -> Fraction:
    """The throughput of passes that run one after another."""
    return 1 / sum((1 / rate for rate in rates), Fraction())


_FLOWS = {
    Collective.ALLGATHER: (Flow.BROADCAST,),
    Collective.REDUCESCATTER: (Flow.REDUCE,),
    Collective.ALLREDUCE: (Flow.REDUCE, Flow.BROADCAST),
}
_UNSUPPORTED = ("broadcast", "reduce", "gather", "scatter", "alltoall", "barrier")
