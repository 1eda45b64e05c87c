"""The errors of ranks that die, stall or lack PyTorch."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from forestcoll_cli.support.errors import ForestCollError, InfeasibleError

_SOURCE_PLACE = re.compile(r"\[[^\]]*\.(?:cc|cpp|h):\d+\]\s*")
_TIMED_OUT = re.compile(r"timed out|wait timeout|application timeout", re.IGNORECASE)
_LOST = re.compile(r"connection (?:closed|reset)|broken pipe", re.IGNORECASE)
_LONGEST_REASON = 300


class RankError(ForestCollError):
    """Another rank died, stalled or cannot be reached. The process group is of no more use."""

    remedy = ""

    def seen_by(self, rank: int) -> "RankError":
        """As a command reports it."""
        return RankError(f"on rank {rank}, {self}{self.remedy}")


class StallError(RankError):
    """A wait outlasted the timeout."""

    remedy = ". If things are only slow, raise --timeout"


def require_torch() -> None:
    if not find_spec("torch"):
        raise InfeasibleError(
            "this needs PyTorch; install it with: pip install 'forestcoll[torch]'"
        )


@contextmanager
def waiting_for(peer: int | None) -> Iterator[None]:
    """Turns torch's failures into a RankError. Only their text tells gloo's apart."""
    try:
        yield
    except RuntimeError as error:
        who, text = "another rank" if peer is None else f"rank {peer}", str(error).strip()
        culprit = "it, or a rank that it waits for,"
        if _TIMED_OUT.search(text):
            raise StallError(f"{who} did not answer in time; {culprit} has stalled") from error
        if _LOST.search(text):
            raise RankError(f"the connection to {who} was lost; {culprit} has failed") from error
        reason = _SOURCE_PLACE.sub("", text.partition("\n")[0])
        raise RankError(f"torch failed: {reason[:_LONGEST_REASON]}") from error
