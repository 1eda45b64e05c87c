"""What `simulate --measured` prints: a log beside the prediction, and the fitted parameters."""

import textwrap
from collections.abc import Iterator
from typing import Any

import click

from forestcoll_cli.cli import common
from forestcoll_cli.cli.output import tables
from forestcoll_cli.simulate.measured.calibration import Calibration
from forestcoll_cli.simulate.measured.comparison import LogComparison, SizeRow
from forestcoll_cli.support.units import format_size, format_time
from forestcoll_cli.topology.timing import Timing

_WIDTH = 84


def print_measured(result: LogComparison, log: str, path: str | None) -> None:
    measured, fit = result.measurements, result.calibration
    placement = "in place" if measured.in_place else "out of place"
    click.echo(
        f"{log}: {measured.collective} on {result.topology.gpu_count} GPUs, {placement}, "
        f"beside {path or 'stock NCCL'} as simulated"
    )
    _print_table(result)
    lines = (
        (label, line)
        for label, text in _fit_rows(result)
        for line in textwrap.wrap(text, _WIDTH, subsequent_indent="  ")
    )
    common.print_rows("", list(lines))
    if fit.fitted:
        caution = "The fit is poor, so check the topology before you use"
        advice = caution if result.fits_poorly else "Put"
        click.echo(f"\n{advice} this in the topology file:\n\n{_yaml(fit)}", nl=False)


def measured_fields(result: LogComparison) -> dict[str, Any]:
    def figures(row: SizeRow, seconds: float) -> dict[str, float]:
        algbw = row.size / seconds / 1e9
        return {"seconds": seconds, "algbw": algbw, "busbw": algbw * result.bus_factor}

    fit = result.calibration
    sizes = [
        {
            "size": row.size,
            "measured": figures(row, row.measured),
            "predicted": figures(row, row.predicted) | {"error": row.error(row.predicted)},
            "fitted": figures(row, row.fitted) | {"error": row.error(row.fitted), "runs": row.runs},
        }
        for row in result.rows
    ]
    return {
        "gpus": result.topology.gpu_count,
        "collective": result.measurements.collective.value,
        "in_place": result.measurements.in_place,
        "sizes": sizes,
        "fitted": {name: getattr(fit.timing, name) for name in fit.fitted},
        "fitted_on": fit.fitted,
        "not_fitted": fit.not_fitted,
        "yaml": _yaml(fit),
        "warnings": result.warnings,
    }


def _print_table(result: LogComparison) -> None:
    fitted = bool(result.calibration.fitted)

    def cells(row: SizeRow) -> Iterator[str]:
        yield from (format_size(row.size), format_time(row.measured))
        yield f"{row.size / row.measured / 1e9 * result.bus_factor:.2f}"
        for seconds in (row.predicted, row.fitted)[: 1 + fitted]:
            yield from (format_time(seconds), f"{row.error(seconds):+.1%}")
        yield row.runs

    header = ["Size", "Measured", "busbw", "Predicted", "Error", *["Fitted", "Error"] * fitted]
    tables.print_table([[*header, "Simulated as"], *(list(cells(row)) for row in result.rows)], 1)
    errors = f"{result.error_before_fit:.1%}"
    errors += f", and {result.error_after_fit:.1%} after the fit" * fitted
    click.echo(f"  busbw is measured, in GB/s. Errors are of time; their median is {errors}.")


def _fit_rows(result: LogComparison) -> Iterator[tuple[str, str]]:
    fit = result.calibration
    for name, sizes in fit.fitted.items():
        change = f"{_setting(result.topology.timing, name)} -> {_setting(fit.timing, name)}"
        yield "Fitted", f"{name}: {change}, on {', '.join(map(format_size, sizes))}"
    for reason in dict.fromkeys(fit.not_fitted.values()):
        names = ", ".join(name for name, why in fit.not_fitted.items() if why == reason)
        yield "Not fitted", f"{names}: {reason}"
    for warning in result.warnings:
        yield "Warning", warning


def _yaml(fit: Calibration) -> str:
    lines = [f"  {name}: {_setting(fit.timing, name)}\n" for name in fit.fitted]
    return "".join(["simulation:\n", *lines]) if lines else ""


def _setting(timing: Timing, name: str) -> str:
    """A parameter's value, as a topology file has it."""
    value = getattr(timing, name)
    if name.endswith("latency"):
        return f"{value * 1e6:g} us"
    return f"{value:g}" + " GB/s" * name.endswith("rate")
