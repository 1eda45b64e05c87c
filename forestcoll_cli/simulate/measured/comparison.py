"""Sets an nccl-tests log beside the predictions, before and after the model is fitted to it."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from statistics import median
from typing import NamedTuple

from forestcoll_cli.ir.collectives import Collective
from forestcoll_cli.simulate.measured.calibration import Calibration, calibrate
from forestcoll_cli.simulate.measured.measurements import Measurements, read_measurements
from forestcoll_cli.simulate.measured.predictors import FilePredictor, StockPredictor
from forestcoll_cli.simulate.prediction import Prediction
from forestcoll_cli.support.errors import InputError
from forestcoll_cli.support.units import counted, format_bandwidth, format_size
from forestcoll_cli.topology.model import Topology

_log = logging.getLogger(__name__)
_POOR_FIT = 0.25
_SUSPICIOUS_GAIN = 1.05


class SizeRow(NamedTuple):
    size: int
    measured: float
    predicted: float
    fitted: float
    """Like the two before, in seconds."""
    runs: str
    """What was simulated after the fit: NCCL's algorithm and protocol, or a file's name."""

    def error(self, seconds: float) -> float:
        return seconds / self.measured - 1


@dataclass(frozen=True)
class LogComparison:
    topology: Topology
    measurements: Measurements
    calibration: Calibration
    rows: list[SizeRow]
    warnings: list[str]

    @property
    def bus_factor(self) -> float:
        return float(self.measurements.collective.bus_factor(self.topology.gpu_count))

    @property
    def error_before_fit(self) -> float:
        """The median over the sizes, as is `error_after_fit`."""
        return median(abs(row.error(row.predicted)) for row in self.rows)

    @property
    def error_after_fit(self) -> float:
        return median(abs(row.error(row.fitted)) for row in self.rows)

    @property
    def fits_poorly(self) -> bool:
        return self.error_after_fit > _POOR_FIT


def compare_with_log(
    log: str,
    topology: Topology,
    path: str | None = None,
    target: str | None = None,
    collective: Collective | None = None,
) -> LogComparison:
    """The log is of the files at `path`, or without one of stock NCCL."""
    predictor: StockPredictor | FilePredictor
    if path is None:
        measured = read_measurements(log, topology, collective)
        predictor = StockPredictor(topology, measured.collective, measured.root)
    else:
        predictor = FilePredictor(path, topology, target)
        if collective not in (None, predictor.collective):
            message = f"it is for {predictor.collective}, not {collective}; leave out -c"
            raise InputError(message, path)
        measured = read_measurements(log, topology, predictor.collective, predictor.in_place)
    seconds = {size: time for size, time in measured.seconds.items() if predictor.serves(size)}
    if not seconds:
        raise InputError(f"{path} serves none of the sizes that were measured", log)

    def model(cluster: Topology) -> Callable[[int], Prediction]:
        predict = predictor.on(cluster)
        return lambda size: predict(size)[1]

    fit = calibrate(topology, model, seconds, predictor.ceiling)
    before = predictor.on(topology)
    after = predictor.on(replace(topology, timing=fit.timing)) if fit.fitted else None
    rows = []
    for size, time in seconds.items():
        _log.info("simulating %s", format_size(size))
        first = before(size)
        runs, second = after(size) if after else first
        rows.append(SizeRow(size, time, first[1].seconds, second.seconds, runs))
    warnings = [*measured.notes, *_warnings(predictor, measured, topology, fit, rows)]
    return LogComparison(topology, measured, fit, rows, warnings)


def _warnings(
    predictor: StockPredictor | FilePredictor,
    measured: Measurements,
    topology: Topology,
    fit: Calibration,
    rows: list[SizeRow],
) -> Iterator[str]:
    stock = isinstance(predictor, StockPredictor)
    if not stock:
        yield (
            "The fit holds only if the log is of this very file. For a log of stock NCCL, leave "
            "the file out."
        )
    if left_out := len(measured.seconds) - len(rows):
        yield f"Left out, as not served by the file: {counted(left_out, 'size')}."
    if fit.too_fast:
        busbw = predictor.ceiling * measured.collective.bus_factor(topology.gpu_count)
        yield (
            f"At {format_size(fit.too_fast[0])} the log beats the {format_bandwidth(busbw)} busbw "
            f"that the links allow {'a ring' if stock else 'the file'}. Either the topology lacks "
            "links or speed, or "
            + (
                "NCCL chose a tree or NVLS; measure again with NCCL_ALGO=Ring."
                if stock
                else "the runtime did not use the file."
            )
        )
    gain = fit.timing.box_efficiency / topology.timing.box_efficiency
    if stock and gain > _SUSPICIOUS_GAIN and any(node.multicast for node in topology.nodes):
        yield "box_efficiency comes out high, as NVLS would make it; try NCCL_ALGO=Ring."
    yield from fit.warnings
    worst = max(rows, key=lambda row: abs(row.error(row.fitted)))
    if abs(error := worst.error(worst.fitted)) > _POOR_FIT and not fit.too_fast:
        yield f"The prediction is still {error:+.0%} off at {format_size(worst.size)}."
