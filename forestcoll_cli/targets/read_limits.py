"""The most that is read back. No runtime comes near these; they stop hostile files."""

from forestcoll_cli.targets.runtimes import GIB

FILE_BYTES = 2 * GIB
GPUS = 1 << 14
CHUNKS = 1 << 24
