"""A plan's scratch, and what follows from it: the pipeline's unit, and the sizes served."""

from forestcoll_cli.collectives import Collective, Flow
from forestcoll_cli.lower.schedule import Schedule
from forestcoll_cli.targets.buffers import Buffers
from forestcoll_cli.targets.emission import DoesNotFitError, Settings, SizeRange
from forestcoll_cli.targets.mscclpp.mailboxes import Mailboxes
from forestcoll_cli.targets.mscclpp.tasks import Task
from forestcoll_cli.targets.runtimes import GIB, KIB, MIB, PlanRuntime
from forestcoll_cli.units import format_size

PIPELINE_UNIT = 128 * KIB
_SMALLEST_SLOT = 16 * KIB
_LARGEST_IN_PACKETS = 8 * MIB
_SERVED_UNASKED = 2 * GIB


class Scratch:
    """For tasks that have their crews. Raises DoesNotFitError."""

    def __init__(
        self,
        schedule: Schedule,
        buffers: Buffers,
        tasks: list[list[Task]],
        runtime: PlanRuntime,
        settings: Settings,
    ) -> None:
        self._chunks, self._runtime, self._settings = schedule.chunks, runtime, settings
        self._longest, self._plain = buffers.shape.longest, max(buffers.scratch_chunks)
        self._packets, self._band = settings.protocol == "packets", settings.band
        spread = self._spread_of_sizes() if self._plain and self._packets else None
        self.mailboxes = Mailboxes(tasks, self._plain, self._packets, spread)

        # Scratch of a plan's own is sized by the input's whole allocation, and needs a context for
        # each. But in shared scratch `re` mislays all but its first source, and a pass would
        # overwrite what the one before has yet to relay.
        holds_data = Flow.REDUCE in schedule.collective.flows or self._plain
        has_mailboxes = bool(schedule.kinds) and not (settings.zero_copy or self._packets)
        self.is_shared = has_mailboxes and not holds_data
        self.slots = self._padded() if self.is_shared else self.mailboxes.scratch_chunks
        is_pipelined = not self._packets and schedule.collective is not Collective.BARRIER
        self.unit = self._pipeline_unit() if is_pipelined else None

    @property
    def share(self) -> float:
        """Of the full buffer. Packets take twice the room, and alternate between two halves."""
        return 0 if self.is_shared else self.slots / self._chunks * (4 if self._packets else 1)

    @property
    def largest_unit(self) -> int | None:
        shared = self._runtime.shared_scratch_bytes
        return self.unit and (shared // self.mailboxes.scratch_chunks if self.is_shared else GIB)

    @property
    def has_too_many_mailboxes(self) -> bool:
        """For the size asked for, or else for gigabytes, if the plain data leaves room for them."""
        addressable = self._runtime.addressable_bytes
        unasked = min(_SERVED_UNASKED, addressable * self._chunks // (2 * self._plain or 1))
        size = self._band[1] if self._band else self._settings.size or unasked
        return not self._packets and self.share * size > addressable

    def sizes(self) -> SizeRange:
        runtime, chunks, size = self._runtime, self._chunks, self._settings.size
        multiple, addressable = chunks * runtime.alignment, runtime.addressable_bytes
        longest = max(self.share, self._longest / chunks)
        largest = min(int(addressable / longest), (addressable - 1) * chunks)
        if self.unit:
            largest = min(largest, runtime.pipeline_passes * self.unit * chunks)
        else:
            largest = min(largest, max(size or 0, *self._band or (), _LARGEST_IN_PACKETS, multiple))
        sizes = SizeRange(multiple, largest // multiple * multiple)
        sizes.require(size)
        return sizes.narrowed(self._band)

    def _spread_of_sizes(self) -> float:
        """Plain data must never lie where a launch of another size looks for packets."""
        if not (size := self._settings.size):
            raise DoesNotFitError(
                "this plan keeps partial sums or relayed data in scratch, where a launch of "
                "another size could mistake them for packets; give --size, or use --protocol Simple"
            )
        self._band = self._band or ((size + 1) // 2, size)
        return self._band[1] / self._band[0]

    def _padded(self) -> int:
        """Shared scratch is cut into slots of one unit, so two passes can prove every size."""
        unit = max(self._settings.pipeline_unit or PIPELINE_UNIT, _SMALLEST_SLOT)
        fewest = max(self.mailboxes.scratch_chunks, self._runtime.shared_scratch_bytes // unit)
        return 1 << (fewest - 1).bit_length()

    def _pipeline_unit(self) -> int:
        wanted = self._settings.pipeline_unit
        if not self.is_shared:
            return wanted or PIPELINE_UNIT
        slot = self._runtime.shared_scratch_bytes // self.slots
        if wanted and slot % wanted:
            raise DoesNotFitError(
                f"--pipeline-unit must divide the {format_size(slot)} that each mailbox has in "
                "the shared scratch; choose a power of two up to that, or --zero-copy"
            )
        return wanted or slot
