"""The most that is read back. No runtime comes near the first three; they stop hostile files."""

from forestcoll_cli.targets.runtimes import GIB

FILE_BYTES = 2 * GIB
GPUS = 1 << 14
CHUNKS = 1 << 24
CHUNKS_EXECUTED = 1 << 16
"""The most, summed over the GPUs, of a file that `compile` proves in full before it writes it."""
