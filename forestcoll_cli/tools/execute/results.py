"""What `run` measures. None of it needs torch."""

from typing import NamedTuple

from forestcoll_cli.tools.execute.buffers import Layout
from forestcoll_cli.tools.execute.ranks.settings import Settings, Times


class Trial(NamedTuple):
    """A forest and torch's own collective at one size."""

    layout: Layout
    forest: Times
    torch: Times
    wrong: int
    """The elements, over all ranks, that differ from torch's."""
    predicted_seconds: float | None = None


class Benchmark(NamedTuple):
    settings: Settings
    """With the backend that was used."""
    dtype: str
    trials: list[Trial]
    bound: float | None
    """The topology's algbw, in GB/s."""
    notes: list[str]
