"""A sweep's results as one HTML page, which needs no network and runs no script."""

from collections.abc import Iterator

import forestcoll_cli
from forestcoll_cli.tools.report.html import Content, Html, page, section, table, tag
from forestcoll_cli.tools.sweep.definition.cases import Sweep
from forestcoll_cli.tools.sweep.results.maps import Maps
from forestcoll_cli.tools.sweep.results.plots import REPEATS, Plots
from forestcoll_cli.tools.sweep.results.rows import Row, Summary

_TEXT_COLUMNS = ("winner", "bottleneck_links")


def sweep_page(sweep: Sweep, summary: Summary, plots: Plots, maps: Maps) -> bytes:
    introduction = tag(
        "p",
        f"Cases: {summary.tally}. Worked out by forestcoll {forestcoll_cli.__version__}; "
        "no figure here was measured on GPUs. Every row and figure is in ",
        tag("a", "results.csv", href="results.csv"),
        ".",
    )
    parts = [section("Maps", maps.figures())] if maps else []
    if not maps or sweep.spec.plot.model_fields_set:
        parts.append(section("Plots", _plots(sweep, plots)))
    parts.append(section("Cases", _tables(sweep, summary)))
    return page(sweep.name, introduction, parts, style=maps.style if maps else "")


def _plots(sweep: Sweep, plots: Plots) -> Iterator[Content]:
    charts = list(plots.charts())
    if not charts:
        wanted = f"a number under '{sweep.spec.plot.y}'" if sweep.spec.plot.y else "a figure"
        yield tag("p", f"No case has {wanted} to plot." if plots.x else "Nothing is varied.")
        return
    if plots.averages:
        yield tag("p", f"A point is the mean over '{REPEATS}', of the cases that are ok.")
    if plots.is_partial:
        yield tag("p", "There are more plots, lines or points than fit here; some are left out.")
    for title, figures in charts:
        yield tag("h3", title) if title else None, figures


def _tables(sweep: Sweep, summary: Summary) -> Iterator[Html]:
    keys = sweep.distinguishing_keys
    if summary.failures:
        caption = _caption("Cases that failed", len(summary.failures), summary.failed)
        yield _table(caption, [*keys, "status", "reason"], summary.failures, text_columns=2)
    wanted = dict.fromkeys(["gpus", *sweep.kind.plotted, sweep.spec.plot.y or "", *_TEXT_COLUMNS])
    figures = [
        column
        for column in wanted
        if column not in keys and any(row.get(column) is not None for row in summary.first_rows)
    ]
    caption = _caption("All cases", len(summary.first_rows), summary.statuses.total())
    text_columns = sum(column in figures for column in _TEXT_COLUMNS)
    yield _table(caption, [*keys, "status", *figures], summary.first_rows, text_columns)


def _caption(subject: str, shown: int, total: int) -> str:
    return subject if shown == total else f"{subject}: the first {shown:,} of {total:,}"


def _table(caption: str, columns: list[str], rows: list[Row], text_columns: int) -> Html:
    cells = ([_text(row.get(column)) for column in columns] for row in rows)
    return table(caption, columns, cells, min(text_columns, len(columns) - 1))


def _text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.5g}"
    return "" if value is None else str(value)
