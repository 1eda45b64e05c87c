"""Gives each mailbox and outbox its place in scratch."""

from collections import defaultdict

from forestcoll_cli.lower.schedule import Medium
from forestcoll_cli.targets.buffers import Slot
from forestcoll_cli.targets.mscclpp.tasks import MAILBOX, OUTBOX, Task


class Mailboxes:
    """A crew uses its mailboxes again and again, but a slot for packets serves once a launch."""

    def __init__(self, tasks_by_rank: list[list[Task]], first: int, packets: bool) -> None:
        self.scratch_chunks = first
        self._packets = packets
        self._slots: dict[tuple[int, int, Slot], Slot] = {}
        for rank, tasks in enumerate(tasks_by_rank):
            wanted: dict[tuple[bool, int], set[Slot]] = defaultdict(set)
            for task in tasks:
                wanted[task.medium is not Medium.SWITCH, self._owner(task)].update(task.boxes)
            # Multicast mailboxes come first and in order, to lie alike on all GPUs of a team.
            boxes = [(key[1], slot) for key in sorted(wanted) for slot in sorted(wanted[key])]
            for offset, (owner, slot) in enumerate(boxes, first):
                self._slots[rank, owner, slot] = Slot("s", offset)
            self.scratch_chunks = max(self.scratch_chunks, first + len(boxes))

    def place(self, task: Task, rank: int, slot: Slot) -> Slot:
        """The real slot that a task means on the GPU `rank`."""
        if slot.buffer in (MAILBOX, OUTBOX):
            return self._slots[rank, self._owner(task), slot]
        return slot

    def _owner(self, task: Task) -> int:
        return task.round if self._packets else task.crew
