"""What a runtime file sends, and the load that puts on a topology's links."""

from dataclasses import dataclass, field


@dataclass
class Traffic:
    """Amounts are shares of the full buffer; keys are ranks."""

    pairs: dict[tuple[int, int], float] = field(default_factory=dict)
    to_switch: dict[int, float] = field(default_factory=dict)
    """NVLS data that each GPU sends to its multicast switch."""
    from_switch: dict[int, float] = field(default_factory=dict)
    """NVLS data that each GPU receives, the echo of its own multicasts included."""
