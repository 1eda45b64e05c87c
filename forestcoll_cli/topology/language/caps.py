"""How large a topology may be. Each size is checked before anything of that size is built."""

MAX_GPUS = 65_536
MAX_SWITCHES = 262_144
MAX_LINKS = 4_000_000
"""Each direction counts."""


def check_size(gpus: int = 0, switches: int = 0, links: int = 0) -> None:
    """Raise a ValueError that names the first limit passed."""
    if gpus > MAX_GPUS:
        raise ValueError(f"this makes {gpus:,} GPUs, and the limit is {MAX_GPUS:,}")
    if switches > MAX_SWITCHES:
        raise ValueError(f"this makes {switches:,} switches, and the limit is {MAX_SWITCHES:,}")
    if links > MAX_LINKS:
        raise ValueError(f"this makes {links:,} one-way links, and the limit is {MAX_LINKS:,}")
