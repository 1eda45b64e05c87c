"""What a log can be a measurement of: stock NCCL, or a runtime's files."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from math import inf
from pathlib import Path

from forestcoll_cli.ir.collectives import Collective
from forestcoll_cli.simulate.library import Library
from forestcoll_cli.simulate.nccl.stock import Stock
from forestcoll_cli.simulate.prediction import Prediction
from forestcoll_cli.support.errors import InfeasibleError
from forestcoll_cli.topology.model import Topology
from forestcoll_cli.verify.report import verify_file
from forestcoll_cli.verify.verdict import OUT_OF_PLACE

_HALF_IDLE = 0.5

Labelled = Callable[[int], tuple[str, Prediction]]
"""For a size, what would run and how long it would take."""


class StockSubject:
    """The ring; but across boxes, NCCL takes the tree for an allreduce that is short."""

    def __init__(self, topology: Topology, collective: Collective, root: int) -> None:
        self._ring = Stock(topology, collective, "ring", root)
        self.ceiling = self._ring.ceiling
        self._tree = None
        if collective is Collective.ALLREDUCE and len(topology.boxes) > 1:
            with suppress(InfeasibleError):
                self._tree = Stock(topology, collective, "tree")

    def serves(self, size: int) -> bool:
        return True

    def on(self, topology: Topology) -> Labelled:
        ring, tree = self._ring.on(topology), self._tree and self._tree.on(topology)

        def predict(size: int) -> tuple[str, Prediction]:
            runs = {"ring": ring.fastest(size)}
            if tree and runs["ring"][1].links[0].utilisation < _HALF_IDLE:
                runs["tree"] = tree.fastest(size)
            name, (protocol, prediction) = min(runs.items(), key=lambda run: run[1][1].seconds)
            return f"{name} {protocol}", prediction

        return predict


class FileSubject:
    """A file, or a directory of them."""

    def __init__(self, path: str, topology: Topology, target: str | None) -> None:
        self._files = Library(path, topology, target).files
        self.collective = Collective(self._files[0].collective)
        reports = [
            verify_file(file.name, topology, target=file.target, static=True)
            for file in self._files
        ]
        self.ceiling = max(report.algbw or inf for report in reports)
        self.in_place = not all(OUT_OF_PLACE in (report.serves or "") for report in reports)
        """Which of a log's columns the files ran in; in the others NCCL would have."""

    def serves(self, size: int) -> bool:
        return any(size in file.sizes for file in self._files)

    def on(self, topology: Topology) -> Labelled:
        moved = cache(lambda file: file.on(topology))

        def predict(size: int) -> tuple[str, Prediction]:
            file = next(file for file in self._files if size in file.sizes)
            return Path(file.name).name, moved(file).run(size)

        return predict
