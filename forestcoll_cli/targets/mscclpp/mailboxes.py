"""Gives each mailbox and outbox its place in scratch."""

from collections import defaultdict
from math import ceil

from forestcoll_cli.lower.schedule import Medium
from forestcoll_cli.targets.buffers import Slot
from forestcoll_cli.targets.mscclpp.tasks import MAILBOX, OUTBOX, Role, Task


class Mailboxes:
    """A crew uses its mailboxes again and again, but a slot for packets serves once a launch.

    The `plain` chunks of scratch come first. Beside packets they come last instead, so far out that
    the two never meet while the largest size is at most `spread` times the least.
    """

    def __init__(
        self, tasks_by_rank: list[list[Task]], plain: int, packets: bool, spread: float | None
    ) -> None:
        self.scratch_chunks = first = 0 if spread else plain
        self._slots: dict[tuple[int, int, Slot], Slot] = {}
        for rank, tasks in enumerate(tasks_by_rank):
            users: dict[tuple[bool, int, Slot], list[Task]] = defaultdict(list)
            for task in tasks:
                owner = task.round if packets else task.crew
                for box in task.boxes:
                    users[task.medium is not Medium.SWITCH, owner, box].append(task)
            offset = first
            # Multicast mailboxes come first and in order, to lie alike on all GPUs of a team.
            for (_, _, box), turns in sorted(users.items()):
                seats = _seats(len(turns), doubled=turns[0].role is not Role.BOTH)
                for task, seat in zip(turns, seats, strict=True):
                    self._slots[rank, task.round, box] = Slot("s", offset + seat)
                offset += max(seats) + 1
            self.scratch_chunks = max(self.scratch_chunks, offset)
        self._plain_start = ceil(2 * self.scratch_chunks * spread) if spread else 0
        self.scratch_chunks = max(self.scratch_chunks, self._plain_start + plain)

    def place(self, task: Task, rank: int, slot: Slot) -> Slot:
        """The real slot that a task means on the GPU `rank`."""
        if slot.buffer in (MAILBOX, OUTBOX):
            return self._slots[rank, task.round, slot]
        return Slot("s", self._plain_start + slot.offset) if slot.buffer == "s" else slot


def _seats(turns: int, doubled: bool) -> list[int]:
    """Two turns that can be under way together, also the last and the next pass's first, differ."""
    if not doubled or turns == 1:
        return [0] * turns
    return [0, 1] * (turns // 2) + [2] * (turns % 2)
