"""Gathers the rows into lines, keeping only as many as a page can show."""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from math import ceil, inf

from forestcoll_cli.support.units import parse_bandwidth, parse_latency, parse_ratio, parse_size
from forestcoll_cli.tools.report.charts import Axis, Series, line_chart
from forestcoll_cli.tools.report.html import Html
from forestcoll_cli.tools.sweep.definition.axes import Label
from forestcoll_cli.tools.sweep.definition.cases import Sweep
from forestcoll_cli.tools.sweep.results.rows import Row

REPEATS = "seed"
"""The key whose values are trials of one thing, and so are averaged."""
_NAMES = ("variant", "topology", "collective", "target", "box", "fabric", "fabric.kind")
"""Keys whose values are clear in a label without the key."""
_MOST_PLOTS = 12
_MOST_LINES = 16
_MOST_POINTS = 200
_COLOURS = 8
_CHARACTERS_ACROSS = 110
_FEW_NAMES = 10
_WIDE_SPAN = 16


@dataclass
class _Point:
    count: int = 0
    total: float = 0
    least: float = inf


_Line = dict[Label | None, _Point]
"""By the value of x, or under None for a variant that lacks that key."""


class Plots:
    def __init__(self, sweep: Sweep) -> None:
        chosen, labels, keys = sweep.spec.plot, sweep.axes, sweep.distinguishing_keys
        self.x = chosen.x or _best_x([key for key in keys if key != REPEATS] or keys, labels)
        self.averages = REPEATS in keys and REPEATS not in (self.x, chosen.lines)
        rest = [key for key in keys if key != self.x and not (key == REPEATS and self.averages)]
        shared = set.intersection(*({axis[0].key for axis in grid} for grid in sweep.grids))
        self._line_keys = [
            key for key in rest if key in ("variant", chosen.lines) or key not in shared
        ] or [key for key in rest if len(labels[key]) <= _COLOURS][:1]
        self._plot_keys = [key for key in rest if key not in self._line_keys]
        self._titles = {chosen.y: chosen.y} if chosen.y else {}
        self._titles |= {y: t for y, t in sweep.kind.plotted.items() if chosen.y in (None, y)}
        values = labels.get(self.x or "", [])
        self._axis, self._places = _x_axis(self.x or "", values)
        self._plots: dict[str, dict[str, dict[str, _Line]]] = {}
        self.is_partial = len(self._places) < len(values)

    def add(self, row: Row) -> None:
        if not self.x or (row[self.x] is not None and row[self.x] not in self._places):
            return
        title, name = case_name(row, self._plot_keys), case_name(row, self._line_keys)
        for column in self._titles:
            if not isinstance(value := row.get(column), int | float):
                continue
            if not self._has_room(self._plots, title, _MOST_PLOTS):
                return
            lines = self._plots.setdefault(title, {}).setdefault(column, {})
            if self._has_room(lines, name, _MOST_LINES):
                point = lines.setdefault(name, {}).setdefault(row[self.x], _Point())
                point.count, point.total = point.count + 1, point.total + value
                point.least = min(point.least, value)

    def charts(self) -> Iterator[tuple[str, list[Html]]]:
        """Each plot's title, and a chart for each figure that it has."""
        for title, columns in self._plots.items():
            yield title, [self._chart(column, lines) for column, lines in columns.items()]

    def _has_room(self, table: Collection[str], key: str, most: int) -> bool:
        has_room = key in table or len(table) < most
        self.is_partial |= not has_room
        return has_room

    def _chart(self, column: str, lines: dict[str, _Line]) -> Html:
        series = []
        for colour, (name, line) in enumerate(lines.items()):
            means = self._points(line, lambda point: point.total / point.count)
            series.append(
                Series(name or column, means, "limit" if None in line else "line", colour)
            )
            if self.averages:
                lowest = self._points(line, lambda point: point.least)
                series.append(Series(f"{name or column}, lowest", lowest, "limit", colour))
        label = self._titles[column]
        return line_chart(f"{label}, against {self.x}", self._axis, Axis(label), series)

    def _points(
        self, line: _Line, height: Callable[[_Point], float]
    ) -> list[tuple[float, float | None]]:
        if None in line:
            return [(min(self._places.values()), height(line[None]))]
        places = self._places.items()
        return [(place, height(line[x]) if x in line else None) for x, place in places]


def case_name(row: Row, keys: list[str]) -> str:
    given = ((key, str(row[key])) for key in keys if row[key] is not None)
    return ", ".join(
        text if key in _NAMES and not text.isdecimal() else f"{key} {text}" for key, text in given
    )


def _best_x(keys: list[str], labels: dict[str, list[Label]]) -> str | None:
    return max(keys, key=lambda key: (bool(_amounts(labels[key])), len(labels[key])), default=None)


def _amounts(labels: list[Label]) -> list[float] | None:
    """The labels as numbers, if all are quantities of one kind."""
    if not any(isinstance(label, str) for label in labels):
        return list(map(float, labels))
    for parse in (parse_size, parse_bandwidth, parse_latency, parse_ratio):
        with suppress(ValueError):
            return [float(parse(str(label).removesuffix("%"))) for label in labels]
    return None


def _x_axis(key: str, labels: list[Label]) -> tuple[Axis, dict[Label, float]]:
    """The axis, and where on it each label that is plotted stands."""
    labels = labels[:: ceil(len(labels) / _MOST_POINTS) or 1]
    amounts = _amounts(labels)
    # Names stand at even steps, with a half step of margin at each end.
    placed = zip(labels, amounts or range(1, 2 * len(labels), 2), strict=True)
    places: dict[Label, float] = dict(sorted(placed, key=lambda each: each[1]))
    room = max(_CHARACTERS_ACROSS // max(len(labels), 1), 10)
    names = {place: _shortened(str(label), room) for label, place in places.items()}
    if not amounts:
        margins = [0, 2 * len(labels)] * (len(labels) <= _FEW_NAMES)
        return Axis(key, False, lambda place: names.get(place, ""), [*names, *margins]), places
    least, middle, most = min(amounts), sorted(amounts)[len(amounts) // 2], max(amounts)
    is_geometric = least > 0 and most >= _WIDE_SPAN * least and middle < most / 3
    return Axis(key, is_geometric, names.__getitem__, list(names)), places


def _shortened(text: str, room: int) -> str:
    return text if len(text) <= room else f"\N{HORIZONTAL ELLIPSIS}{text[1 - room :]}"
