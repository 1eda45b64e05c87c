"""How ranks are started and timed, and what a timing gives."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple


class Settings(NamedTuple):
    local: bool = False
    """Whether to start the ranks here, rather than be one that a launcher started."""
    backend: str = "auto"
    timeout: float = 60
    """The seconds that a rank waits for another."""
    warmup: int = 5
    iterations: int = 10
    pipeline_unit: int | None = None

    @property
    def conditions(self) -> str:
        """What a measurement is of, so that no one takes it for more."""
        medium = "NCCL between GPUs" if self.backend == "nccl" else "TCP between CPU processes"
        return f"measured: {medium}{' on one host' * self.local}"


class Times(NamedTuple):
    """The seconds of the rounds that were kept."""

    min: float
    median: float
    max: float
    mean: float

    @staticmethod
    def of(seconds: Sequence[float]) -> "Times":
        ordered = sorted(seconds)
        return Times(ordered[0], ordered[len(ordered) // 2], ordered[-1], fmean(ordered))
