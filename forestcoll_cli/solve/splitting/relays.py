"""Who passes a broadcast on to whom, when every part must send as much as it receives.

Each part relays one stripe of the data, to as many others as there are stripes, and is a leaf for
the rest. So all are busy, and each stripe's tree is shallow.
"""

from collections import Counter, defaultdict
from typing import NamedTuple


class Relay(NamedTuple):
    sender: int
    receiver: int
    stripe: int


class Stripe(NamedTuple):
    """Some of a broadcast's trees, and the pairs of GPUs by which they cross between parts."""

    trees: int
    pairs: Counter[tuple[int, int]]


def plan_relays(parts: int, hub: int, stripes: int) -> list[list[Relay]]:
    """The relays among numbered parts, in `stripes` turns. In a turn, each sends and gets once."""
    others = [(hub + step) % parts for step in range(1, parts)]
    room, relays, waiting = [stripes] * parts, [], []
    for stripe in range(stripes):
        # The first parts relay early in their own trees, so they can be early leaves of this one.
        own = others[stripe::stripes] or [others[stripe % len(others)]]
        order = list(dict.fromkeys(own + others))
        relays.append(Relay(hub, order[0], stripe))
        for place, part in enumerate(order[1:]):
            if stripe < len(others) and place // stripes < len(own):
                room[sender := own[place // stripes]] -= 1
                relays.append(Relay(sender, part, stripe))
            else:
                waiting.append((stripe, part, order[: place + 1]))
    for stripe, part, earlier in waiting:
        if (supplier := next(filter(room.__getitem__, earlier), None)) is not None:
            room[supplier] -= 1
            relays.append(Relay(supplier, part, stripe))
    return _in_turns(relays, stripes)


def stride_relays(parts: int, strides: list[int], turns: int) -> list[list[Relay]]:
    """A plainer plan, for any holders: in each turn, all send the same stride ahead."""
    return [
        [Relay(at - strides[turn * len(strides) // turns], at, turn) for at in range(parts)]
        for turn in range(turns)
    ]


def _in_turns(relays: list[Relay], turns: int) -> list[list[Relay]]:
    """Kőnig's edge colouring: where two ends are free in different turns, swap along a chain."""
    sends: dict[int, dict[int, Relay]] = defaultdict(dict)
    gets: dict[int, dict[int, Relay]] = defaultdict(dict)
    for relay in relays:
        free = next(turn for turn in range(turns) if turn not in sends[relay.sender])
        other = next(turn for turn in range(turns) if turn not in gets[relay.receiver])
        chain, link = list[tuple[Relay, int]](), gets[relay.receiver].get(free)
        while link:
            chain.append((link, turn := (free, other)[len(chain) % 2]))
            del sends[link.sender][turn], gets[link.receiver][turn]
            link = sends[link.sender].get(other) if turn == free else gets[link.receiver].get(free)
        for link, turn in [*chain, (relay, other)]:
            swapped = free + other - turn
            sends[link.sender][swapped] = gets[link.receiver][swapped] = link
    return [[own[turn] for own in sends.values() if turn in own] for turn in range(turns)]
