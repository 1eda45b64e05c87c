"""The files that a sweep leaves. Each is written a row at a time, and appears whole."""

import csv
import io
from collections.abc import Iterable, Iterator
from pathlib import Path

import orjson

from forestcoll_cli.support.files import write_atomically
from forestcoll_cli.tools.sweep.definition.cases import Sweep
from forestcoll_cli.tools.sweep.results.maps import Maps
from forestcoll_cli.tools.sweep.results.page import sweep_page
from forestcoll_cli.tools.sweep.results.plots import Plots
from forestcoll_cli.tools.sweep.results.rows import Row, Summary, csv_cell, flat, rows_of
from forestcoll_cli.tools.sweep.results.store import Store
from forestcoll_cli.tools.sweep.tasks import compiler_identity

CSV, JSON_LINES, PAGE, MANIFEST = RESULT_FILES = (
    "results.csv",
    "results.jsonl",
    "results.html",
    "results.json",
)
VERSION = 1
"""Of these files. Later releases may add columns and keys without changing it."""


def write_results(sweep: Sweep, store: Store, folder: Path) -> Summary:
    summary, plots, maps = Summary(), Plots(sweep), Maps(sweep)

    def lines() -> Iterator[bytes]:
        for row in rows_of(sweep, store):
            summary.add(cells := flat(row))
            plots.add(cells)
            maps.add(cells)
            yield orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE)

    def write(name: str, content: Iterable[bytes]) -> None:
        write_atomically(folder / name, content, approve=lambda _: None)

    write(JSON_LINES, lines())
    columns = list(summary.columns)
    write(CSV, _csv_lines(columns, map(flat, rows_of(sweep, store))))
    write(PAGE, [sweep_page(sweep, summary, plots, maps)])
    manifest = {
        "format": "forestcoll-sweep-results",
        "version": VERSION,
        "forestcoll": compiler_identity(),
        "name": sweep.name,
        "varied": list(sweep.axes),
        "columns": columns,
        "statuses": summary.statuses,
    }
    write(MANIFEST, [orjson.dumps(manifest, option=orjson.OPT_INDENT_2), b"\n"])
    return summary


def _csv_lines(columns: list[str], rows: Iterable[Row]) -> Iterator[bytes]:
    def line(values: Iterable[object]) -> bytes:
        csv.writer(text := io.StringIO()).writerow(map(csv_cell, values))
        return text.getvalue().encode()

    yield line(columns)
    for row in rows:
        yield line(map(row.get, columns))
