"""`forestcoll simulate --measured`: a log beside the prediction, and the model fitted to it."""

import logging
import textwrap
from collections.abc import Iterator
from dataclasses import replace
from statistics import median
from typing import Any, NamedTuple

import click

from forestcoll_cli.cli import common
from forestcoll_cli.cli.output import tables
from forestcoll_cli.ir.collectives import Collective
from forestcoll_cli.simulate.measured.calibration import Calibration, Predictor, calibrate
from forestcoll_cli.simulate.measured.measurements import Measurements, read_measurements
from forestcoll_cli.simulate.measured.subjects import FileSubject, StockSubject
from forestcoll_cli.support.errors import InputError
from forestcoll_cli.support.units import counted, format_bandwidth, format_size, format_time
from forestcoll_cli.topology.model import Topology

_log = logging.getLogger(__name__)
_POOR_FIT = 0.25
_SUSPICIOUS_GAIN = 1.05


class _Row(NamedTuple):
    size: int
    measured: float
    predicted: float
    fitted: float
    """Like the two before, in seconds."""
    runs: str

    def error(self, seconds: float) -> float:
        return seconds / self.measured - 1


def show_measured(
    log: str,
    topology: Topology,
    path: str | None,
    target: str | None,
    collective: str | None,
    as_json: bool,
) -> None:
    """Without `path`, the log is taken to be of stock NCCL."""
    with common.progress("reading the log"):
        subject, measured = _read(log, topology, path, target, collective)
        seconds = {size: time for size, time in measured.seconds.items() if subject.serves(size)}
        if not seconds:
            raise InputError(f"{path} serves none of the sizes that were measured", log)

        def model(cluster: Topology) -> Predictor:
            predict = subject.on(cluster)
            return lambda size: predict(size)[1]

        fit = calibrate(topology, model, seconds, subject.ceiling)
        before = subject.on(topology)
        after = subject.on(replace(topology, timing=fit.timing)) if fit.fitted else None
        rows = []
        for size, time in seconds.items():
            _log.info("simulating %s", format_size(size))
            first = before(size)
            runs, second = after(size) if after else first
            rows.append(_Row(size, time, first[1].seconds, second.seconds, runs))
    warnings = [*measured.notes, *_warnings(subject, measured, topology, fit, rows)]
    factor = float(measured.collective.bus_factor(topology.gpu_count))
    if as_json:
        subject_fields = {"log": log, "file": path, "gpus": topology.gpu_count}
        common.print_json(subject_fields | _fields(measured, fit, rows, factor, warnings))
        return
    placement = "in place" if measured.in_place else "out of place"
    click.echo(
        f"{log}: {measured.collective} on {topology.gpu_count} GPUs, {placement}, "
        f"beside {path or 'stock NCCL'} as simulated"
    )
    _print_table(rows, factor, bool(fit.fitted))
    _print_fit(fit, topology, warnings)
    if fit.fitted:
        is_poor = median(abs(row.error(row.fitted)) for row in rows) > _POOR_FIT
        advice = "The fit is poor, so check the topology before you use" if is_poor else "Put"
        click.echo(f"\n{advice} this in the topology file:\n\n{_yaml(fit)}", nl=False)


def _read(
    log: str, topology: Topology, path: str | None, target: str | None, collective: str | None
) -> tuple[StockSubject | FileSubject, Measurements]:
    wanted = None if collective is None else Collective.parse(collective)
    if path is None:
        if target is not None:
            raise InputError("--target applies to a FILE; without one, the log is of stock NCCL")
        measured = read_measurements(log, topology, wanted)
        return StockSubject(topology, measured.collective, measured.root), measured
    files = FileSubject(path, topology, target)
    if wanted not in (None, files.collective):
        raise InputError(f"it is for {files.collective}, not {wanted}; leave out -c", path)
    return files, read_measurements(log, topology, files.collective, files.in_place)


def _warnings(
    subject: StockSubject | FileSubject,
    measured: Measurements,
    topology: Topology,
    fit: Calibration,
    rows: list[_Row],
) -> Iterator[str]:
    stock = isinstance(subject, StockSubject)
    if not stock:
        yield (
            "The fit holds only if the log is of this very file. For a log of stock NCCL, leave "
            "the file out."
        )
    if left_out := len(measured.seconds) - len(rows):
        yield f"Left out, as not served by the file: {counted(left_out, 'size')}."
    if fit.too_fast:
        busbw = subject.ceiling * measured.collective.bus_factor(topology.gpu_count)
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


def _settings(fit: Calibration) -> dict[str, str]:
    """As a topology file spells them."""
    values = {name: getattr(fit.timing, name) for name in fit.fitted}
    return {name: _spelled(name, value) for name, value in values.items()}


def _spelled(name: str, value: float) -> str:
    if name.endswith("latency"):
        return f"{value * 1e6:g} us"
    return f"{value:g}" + " GB/s" * name.endswith("rate")


def _yaml(fit: Calibration) -> str:
    lines = [f"  {name}: {value}\n" for name, value in _settings(fit).items()]
    return "".join(["simulation:\n", *lines]) if lines else ""


def _fields(
    measured: Measurements, fit: Calibration, rows: list[_Row], factor: float, warnings: list[str]
) -> dict[str, Any]:
    def figures(row: _Row, seconds: float) -> dict[str, float]:
        algbw = row.size / seconds / 1e9
        return {"seconds": seconds, "algbw": algbw, "busbw": algbw * factor}

    sizes = [
        {
            "size": row.size,
            "measured": figures(row, row.measured),
            "predicted": figures(row, row.predicted) | {"error": row.error(row.predicted)},
            "fitted": figures(row, row.fitted) | {"error": row.error(row.fitted), "runs": row.runs},
        }
        for row in rows
    ]
    return {
        "collective": measured.collective.value,
        "in_place": measured.in_place,
        "sizes": sizes,
        "fitted": {name: getattr(fit.timing, name) for name in fit.fitted},
        "fitted_on": fit.fitted,
        "not_fitted": fit.open,
        "yaml": _yaml(fit),
        "warnings": warnings,
    }


def _print_table(rows: list[_Row], factor: float, fitted: bool) -> None:
    def cells(row: _Row) -> Iterator[str]:
        yield from (format_size(row.size), format_time(row.measured))
        yield f"{row.size / row.measured / 1e9 * factor:.2f}"
        for seconds in (row.predicted, row.fitted)[: 1 + fitted]:
            yield from (format_time(seconds), f"{row.error(seconds):+.1%}")
        yield row.runs

    header = ["Size", "Measured", "busbw", "Predicted", "Error", *["Fitted", "Error"] * fitted]
    tables.print_table([[*header, "Simulated as"], *(list(cells(row)) for row in rows)], 1)
    first = median(abs(row.error(row.predicted)) for row in rows)
    second = median(abs(row.error(row.fitted)) for row in rows)
    errors = f"{first:.1%}" + f", and {second:.1%} after the fit" * fitted
    click.echo(f"  busbw is measured, in GB/s. Errors are of time; their median is {errors}.")


def _print_fit(fit: Calibration, topology: Topology, warnings: list[str]) -> None:
    rows = []
    for name, value in _settings(fit).items():
        was, sizes = (
            _spelled(name, getattr(topology.timing, name)),
            map(format_size, fit.fitted[name]),
        )
        rows.append(("Fitted", f"{name}: {was} -> {value}, on {', '.join(sizes)}"))
    for reason in dict.fromkeys(fit.open.values()):
        names = ", ".join(name for name, why in fit.open.items() if why == reason)
        rows.append(("Not fitted", f"{names}: {reason}"))
    rows += [("Warning", warning) for warning in warnings]
    common.print_rows("", [(label, line) for label, text in rows for line in _wrapped(text)])


def _wrapped(text: str) -> list[str]:
    return textwrap.wrap(text, 84, subsequent_indent="  ")
