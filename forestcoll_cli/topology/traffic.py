"""How much data a schedule sends between GPUs, and through multicast switches."""

from dataclasses import dataclass, field


@dataclass
class Traffic:
    """Amounts are shares of the full buffer; keys are ranks."""

    pairs: dict[tuple[int, int], float] = field(default_factory=dict)
    to_switch: dict[int, float] = field(default_factory=dict)
    """NVLS data that each GPU sends to its multicast switch."""
    from_switch: dict[int, float] = field(default_factory=dict)
    """NVLS data that each GPU receives, the echo of its own multicasts included."""
