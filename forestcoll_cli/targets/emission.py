"""What every emitter is told, and what it gives back."""

from collections.abc import Callable, Iterable, Mapping
from math import log
from types import MappingProxyType
from typing import NamedTuple

from forestcoll_cli.errors import InfeasibleError
from forestcoll_cli.topology.timing import Timing
from forestcoll_cli.units import format_exact_size

MOST_SUBDIVIDED_CHUNKS = 512


class DoesNotFitError(InfeasibleError):
    """A schedule passes one of its runtime's limits."""


class Settings(NamedTuple):
    in_place: bool
    protocol: str
    max_blocks: int
    algbw: float
    """The throughput that the blocks should be able to keep up with."""
    size: int | None = None
    """Bytes of the full buffer that must be served."""
    pipeline_unit: int | None = None
    zero_copy: bool = False
    timing: Timing = Timing()
    lanes: int | None = None
    """How many pieces of each chunk travel side by side; by default, as many as keep up."""
    effort: float = 1
    """Scales the number of thread blocks that are thought to keep up."""
    duplex: bool | None = None
    """Whether a plan sends and receives in different blocks; by default, if it has passes."""
    staged: bool = False
    """Whether a plan's blocks do one step after another, so that the earlier one goes faster."""
    band: tuple[int, int] | None = None
    """The least and the most bytes to claim, where other files serve the rest."""
    pair_rates: Mapping[tuple[int, int], float] = MappingProxyType({})
    """What the links allow each two GPUs. With these, an emitter may reorder the transfers."""


class SizeRange(NamedTuple):
    """The message sizes that a file serves, in bytes of the full buffer."""

    multiple: int
    largest: int
    least: int = 0

    def narrowed(self, band: tuple[int, int] | None) -> "SizeRange":
        if band is None:
            return self
        self.require(band[1] - band[1] % self.multiple)
        return self._replace(least=band[0], largest=band[1])

    def require(self, size: int | None) -> None:
        if size is not None and size % self.multiple:
            # Up to 1% more buys a size with factors enough to be cut finer, and so pipelined.
            step = self.multiple * power_of_two_below(max(size / self.multiple / 100, 1))
            raise DoesNotFitError(
                f"the runtime cuts the buffer into equal chunks, so the size must be a multiple "
                f"of {self.multiple} bytes; pad {size} to {size + -size % step}"
            )
        if size is not None and size > self.largest:
            raise DoesNotFitError(
                f"the runtime's 32-bit offsets reach only messages of "
                f"{format_exact_size(self.largest)}; send the buffer in parts"
            )


class Emission(NamedTuple):
    """A file that fits its runtime, ready to be written."""

    name: str
    content: Callable[[], Iterable[bytes]]
    chunks: int
    sizes: SizeRange
    blocks: int
    """The most on any one GPU."""
    scratch: float
    """As a share of the full buffer."""
    fixed_scratch: int = 0
    """In bytes, for a plan whose scratch does not grow with the message."""
    port_channels: int = 0
    unit: int | None = None
    """Of a plan's pipelines."""
    largest_unit: int | None = None
    """The largest that the same blocks could be written with."""
    saturated: bool = False
    """Whether more effort, or a little less, would give the same blocks."""


def require_within(count: int, limit: int, what: str, remedy: str) -> None:
    if count > limit:
        raise DoesNotFitError(f"it needs {count} {what}, and the limit is {limit}; {remedy}")


def lane_counts(wanted: float, chunks: int, settings: Settings) -> list[int]:
    """Powers of two to cut each chunk into, from about as many as are wanted down to one."""
    if settings.lanes:
        return [settings.lanes]
    counts = [1]
    while 1.5 * counts[-1] < wanted and 2 * counts[-1] * chunks <= MOST_SUBDIVIDED_CHUNKS:
        counts.append(2 * counts[-1])
    return counts[::-1]


def dividing_lanes(counts: list[int], multiple: int, size: int | None) -> list[int]:
    """The nearest counts that suit the size, which need be no power of two: a gigabyte is not."""
    if not size or size % multiple:
        return counts
    suitable = [n for n in range(1, 2 * counts[0]) if not size // multiple % n]
    nearest = (min(suitable, key=lambda n: abs(log(n / lanes))) for lanes in counts)
    return list(dict.fromkeys(nearest))


def power_of_two_below(limit: float) -> int:
    return 1 << int(limit).bit_length() - 1
