"""Runs one rank's rounds over torch.distributed."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist

from forestcoll_cli.tools.execute.ranks.failures import waiting_for
from forestcoll_cli.tools.execute.rounds import LAG, Buffer, Message, Round

_TAG = 0xF0C0
"""On gloo this keeps our messages apart from the caller's own. NCCL ignores it."""
_LOOKAHEAD = 8
"""Gloo sends only once it hears that the receive is posted, and that notice queues behind data."""


class Exchange:
    """One run. The tensors are flat, and `batched` is how NCCL must be driven.

    NCCL runs a communicator's calls in order, and a send may wait for its receive. So a round is
    one batch, within which order is free; the earliest unfinished round then has both ends of every
    message posted. Waiting for a batch only makes the current CUDA stream wait for it.
    """

    def __init__(
        self,
        input: torch.Tensor,
        output: torch.Tensor,
        group: dist.ProcessGroup | None = None,
        batched: bool = False,
    ) -> None:
        self._input, self._output, self._group, self._batched = input, output, group, batched
        self._ranks = dist.get_process_group_ranks(group or dist.group.WORLD)
        self._pending: dict[int, list[tuple[dist.Work, int | None]]] = {}
        self._held: dict[int, list[torch.Tensor]] = {}
        """By round, the tensors received into and then those sent, which must stay alive."""
        self._relayed: dict[tuple[int, int], torch.Tensor] = {}

    def run(self, rounds: Sequence[Round]) -> None:
        """Raises RankError if a peer fails, or keeps silent for the group's timeout."""
        unposted, unfinished = deque(rounds), deque[Round]()
        for current in rounds:
            while unfinished and unfinished[0].number <= current.number - LAG:
                self._finish(unfinished.popleft())
            if self._batched:
                self._post_batch(current)
            else:
                while unposted and unposted[0].number <= current.number + _LOOKAHEAD:
                    coming = unposted.popleft()
                    self._post_each(coming.number, self._receives(coming))
                self._post_each(current.number, self._sends(current))
            unfinished.append(current)
        for each in unfinished:
            self._finish(each)

    def _post_batch(self, current: Round) -> None:
        operations = [*self._receives(current), *self._sends(current)]
        with waiting_for(None):
            works = dist.batch_isend_irecv(operations)
        self._pending[current.number] = [(work, None) for work in works]

    def _post_each(self, number: int, operations: list[dist.P2POp]) -> None:
        pending = self._pending.setdefault(number, [])
        for each in operations:
            with waiting_for(each.peer):
                pending.append((each.op(each.tensor, each.peer, self._group, _TAG), each.peer))

    def _finish(self, done: Round) -> None:
        for work, peer in self._pending.pop(done.number):
            with waiting_for(peer):
                work.wait()
        # Sums are taken in the order of the list, not of arrival, so every run rounds alike.
        for message, tensor in zip(done.receives, self._held.pop(done.number), strict=False):
            if message.buffer is Buffer.SUM:
                _view(self._output, message).add_(tensor)
            elif message.buffer is Buffer.RELAY:
                self._relayed[message.stream, message.start] = tensor

    def _receives(self, current: Round) -> list[dist.P2POp]:
        tensors = self._held[current.number] = [
            _view(self._output, message)
            if message.buffer is Buffer.OUTPUT
            else self._output.new_empty(message.length)
            for message in current.receives
        ]
        return self._operations(dist.irecv, current.receives, tensors)

    def _sends(self, current: Round) -> list[dist.P2POp]:
        tensors = [
            self._relayed.pop((message.stream, message.start))
            if message.buffer is Buffer.RELAY
            else _view(self._input if message.buffer is Buffer.INPUT else self._output, message)
            for message in current.sends
        ]
        self._held[current.number] += tensors
        return self._operations(dist.isend, current.sends, tensors)

    def _operations(
        self, call: Callable[..., Any], messages: list[Message], tensors: list[torch.Tensor]
    ) -> list[dist.P2POp]:
        return [
            dist.P2POp(call, tensor, self._ranks[message.peer], self._group, _TAG)
            for message, tensor in zip(messages, tensors, strict=True)
        ]


def _view(buffer: torch.Tensor, message: Message) -> torch.Tensor:
    return buffer.narrow(0, message.start, message.length)
