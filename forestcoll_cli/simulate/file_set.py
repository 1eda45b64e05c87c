"""Simulates a file, or a directory of files from which the runtime chooses by size."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace

from forestcoll_cli.simulate.files import FileSimulator
from forestcoll_cli.simulate.prediction import Prediction
from forestcoll_cli.support.errors import InputError
from forestcoll_cli.support.units import format_size
from forestcoll_cli.targets.loading import runtime_files
from forestcoll_cli.topology.model import Topology

_log = logging.getLogger(__name__)


class FileSet:
    def __init__(self, path: str, topology: Topology, target: str | None = None) -> None:
        self._path, paths = path, runtime_files(path)
        self.files = [FileSimulator(each, topology, target) for each in paths]
        if len(collectives := sorted({file.collective for file in self.files})) > 1:
            raise InputError(f"it holds {' and '.join(collectives)}; name one file", path)

    def predict(self, sizes: Sequence[int]) -> Iterator[tuple[FileSimulator, Prediction]]:
        """As in nccl-tests, a range's sizes are rounded down; those not served are left out."""
        if not (first := self.files[0]).collective.moves_data:
            yield first, replace(first.run(first.sizes.min), size=0)
            return
        if not sizes:
            raise InputError("give --size, such as 8MiB or 1MiB..1GiB")
        served = dict(filter(None, map(self._served, sizes)))
        if not served or (len(sizes) == 1 and sizes[0] not in served):
            wanted = f"{sizes[0]:,} bytes" if len(sizes) == 1 else "any of these sizes"
            ranges = "; ".join(str(file.sizes) for file in self.files)
            nearest = f"; try --size {max(served)}" if served else ""
            raise InputError(f"it does not serve {wanted}, only {ranges}{nearest}", self._path)
        for size, file in served.items():
            _log.info("simulating %s", format_size(size))
            yield file, file.run(size)

    def _served(self, size: int) -> tuple[int, FileSimulator] | None:
        rounded = ((size - size % file.sizes.multiple, file) for file in self.files)
        served = ((size, file) for size, file in rounded if size in file.sizes)
        return max(served, key=lambda each: each[0], default=None)
