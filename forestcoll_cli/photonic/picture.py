"""The map of which strategy wins at each size and delay, as a page that needs no network."""

from collections.abc import Iterator
from math import ceil, log2

from forestcoll_cli.photonic import tables
from forestcoll_cli.photonic.planner import STRATEGIES, Outcome, Planner
from forestcoll_cli.photonic.tables import Grid
from forestcoll_cli.report.page import Html, page, scrolling, section, table, tag
from forestcoll_cli.units import format_size, format_time

_WIDTH, _LEFT, _RIGHT, _TOP, _BELOW = 880, 92, 856, 4, 52
_ROW = 20
_MOST_DELAYS_NAMED = 10
_PALEST, _DARKEST = 0.14, 0.5
_COLOURS = {"static": 7, "forest": 0, "always": 2, "best": 1, "runs": 3}
_STYLE = """
.cell rect, .legend rect { fill: currentColor; stroke: var(--paper); }
.chart .cell text, .legend text { fill: var(--ink); font-size: 11px; text-anchor: middle; }
.cell:hover rect { stroke: var(--ink); }
"""


def map_page(planner: Planner, grid: Grid) -> bytes:
    setting = planner.setting
    introduction = (
        tag("p", f"Which strategy is fastest, with {tables.costs(setting)}."),
        tag("p", " ".join([tables.PREDICTED, *planner.notes]), class_="faint"),
    )
    parts = [section(heading, _map(grid, each)) for heading, each in tables.maps_of(grid).items()]
    parts.append(section("Figures", tag("details", tag("summary", "Every cell"), _table(grid))))
    return page(tables.title(setting), introduction, parts, style=_STYLE)


def _map(grid: Grid, with_forest: bool) -> Html:
    width, bottom = (_RIGHT - _LEFT) / len(grid[0]), _TOP + _ROW * len(grid)
    greatest = max(_gain(each, with_forest) for row in grid for each in row)
    cells = []
    for up, row in enumerate(grid, 1):
        for across, outcome in enumerate(row):
            depth = log2(_gain(outcome, with_forest)) / max(log2(greatest), 1)
            place = _LEFT + across * width, bottom - up * _ROW, width
            cells.append(_cell(outcome.winner(with_forest), *place, depth, _details(outcome)))
    winners = {each.winner(with_forest) for row in grid for each in row}
    shown = [name for name in STRATEGIES if name in winners]
    description = f"The fastest strategy by size and delay: {', '.join(shown)}"
    picture = tag(
        "svg",
        cells,
        _axes(grid, width, bottom),
        viewBox=f"0 0 {_WIDTH} {bottom + _BELOW}",
        role="img",
        aria_label=description,
        class_="chart",
    )
    caption = (
        f"A stronger colour is a larger gain over static, up to {greatest:,.2f} times. A tie goes "
        "to the simpler strategy. Point at a cell for its times."
    )
    legend = tag("ul", map(_legend_item, shown), class_="legend")
    return tag("figure", scrolling(description, picture), legend, tag("figcaption", caption))


def _gain(outcome: Outcome, with_forest: bool) -> float:
    return outcome.seconds["static"] / outcome.seconds[outcome.winner(with_forest)]


def _cell(winner: str, x: float, y: float, width: float, depth: float, details: str) -> Html:
    opacity = _PALEST + depth * (_DARKEST - _PALEST)
    return tag(
        "g",
        tag("title", details),
        tag("rect", x=x, y=y, width=width, height=_ROW, fill_opacity=opacity),
        tag("text", tables.letter(winner), x=x + width / 2, y=y + _ROW / 2 + 4),
        class_=f"cell colour-{_COLOURS[winner]}",
    )


def _details(outcome: Outcome) -> str:
    times = (f"{name}: {format_time(seconds)}" for name, seconds in outcome.seconds.items())
    return "\n".join([f"{format_size(outcome.size)}, delay {format_time(outcome.delay)}", *times])


def _legend_item(name: str) -> Html:
    swatch = _cell(name, 0, 0, 30, 0.6, name)
    picture = tag("svg", swatch, width=30, height=_ROW, aria_hidden="true")
    return tag("li", picture, f"{name}: {STRATEGIES[name]}")


def _axes(grid: Grid, width: float, bottom: int) -> Iterator[Html]:
    for up, row in enumerate(grid):
        y = bottom - up * _ROW - _ROW / 2 + 4
        yield tag("text", format_size(row[0].size), x=_LEFT - 8, y=y, text_anchor="end")
    count = len(grid[0])
    # Three columns make a decade.
    every = 1 if count <= _MOST_DELAYS_NAMED else 3 * ceil(count / 3 / _MOST_DELAYS_NAMED)
    for across in range(0, count, every):
        x, label = _LEFT + (across + 0.5) * width, format_time(grid[0][across].delay)
        yield tag("path", d=f"M{x:.1f} {bottom}v5", class_="axis")
        yield tag("text", label, x=x, y=bottom + 20, text_anchor="middle")
    middle = (_LEFT + _RIGHT) / 2
    yield tag("text", "Delay of a rewiring", x=middle, y=bottom + 44, text_anchor="middle")
    turned = f"translate(12 {(_TOP + bottom) // 2})rotate(-90)"
    yield tag("text", "Size", transform=turned, text_anchor="middle")


def _table(grid: Grid) -> Html:
    rows = (
        [format_size(o.size), *map(format_time, [o.delay, *o.seconds.values()]), o.winner()]
        for row in grid
        for o in row
    )
    return table("Predicted times", ["Size", "Delay", *grid[0][0].seconds, "Fastest"], rows, 1)
