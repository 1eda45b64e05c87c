"""Packs transfers into rounds, each small enough for one block on every GPU to do at a stroke."""

from collections import defaultdict
from collections.abc import Iterator

from forestcoll_cli.collectives import Flow
from forestcoll_cli.lower.schedule import Medium, Schedule, Transfer

Round = list[Transfer]
"""Transfers of one step, flow and medium, with at most one from any GPU to any other."""


def split_into_rounds(schedule: Schedule, most_peers: int) -> list[Round]:
    """In a round a GPU sends to and hears from `most_peers` in its box, or one outside."""
    stages: dict[tuple[int, Flow, Medium], list[Transfer]] = defaultdict(list)
    for transfer in schedule.transfers:
        stages[transfer[:3]].append(transfer)
    rounds = []
    for (_, _, medium), transfers in stages.items():
        peers = 1 if medium is Medium.NETWORK else most_peers
        pieces = list(_narrowed(transfers, peers))
        if medium is Medium.NETWORK:
            # Hops of one length make a perfect matching, which first fit would not find by itself.
            pieces.sort(key=lambda piece: (piece.spokes[0] - piece.hub) % schedule.gpu_count)
        rounds += _first_fit(pieces, peers)
    return rounds


def signalled_pairs(transfer: Transfer) -> list[tuple[int, int]]:
    """Who writes into whose memory. With NVLS that is the hub, even in a reduction."""
    if transfer.medium is Medium.SWITCH:
        return [(transfer.hub, spoke) for spoke in transfer.spokes]
    return transfer.pairs()


def _first_fit(transfers: list[Transfer], most_peers: int) -> list[Round]:
    rounds: list[Round] = []
    degrees: list[dict[int, int]] = []
    # As bits, the rounds in which a pair is used, or an end has all the peers it can have.
    closed: dict[object, int] = defaultdict(int)
    for transfer in transfers:
        pairs = signalled_pairs(transfer)
        ends = _ends(transfer, hub_sends=pairs[0][0] == transfer.hub)
        taken = 0
        for key in (*pairs, *ends):
            taken |= closed[key]
        hub, fan = next(iter(ends.items()))
        while True:
            free = ~taken & taken + 1
            if free >> len(rounds):
                rounds.append([])
                degrees.append(defaultdict(int))
            degree = degrees[number := free.bit_length() - 1]
            if degree[hub] + fan <= most_peers:
                break
            taken |= free
        rounds[number].append(transfer)
        for pair in pairs:
            closed[pair] |= free
        for end, peers in ends.items():
            degree[end] += peers
            if degree[end] == most_peers:
                closed[end] |= free
    return rounds


def _ends(transfer: Transfer, hub_sends: bool) -> dict[int, int]:
    """How many peers each GPU gains, the hub first. A receiver has the complement of its rank."""
    hub, spokes = transfer.hub, transfer.spokes
    if hub_sends:
        return {hub: len(spokes)} | {~spoke: 1 for spoke in spokes}
    return {~hub: len(spokes)} | dict.fromkeys(spokes, 1)


def _narrowed(transfers: list[Transfer], most_peers: int) -> Iterator[Transfer]:
    for transfer in transfers:
        if len(transfer.spokes) <= most_peers:
            yield transfer
            continue
        for start in range(0, len(transfer.spokes), most_peers):
            yield transfer._replace(spokes=transfer.spokes[start : start + most_peers])
