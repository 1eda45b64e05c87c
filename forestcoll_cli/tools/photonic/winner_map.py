"""The map of which strategy wins at each size and delay, as an SVG figure."""

from collections.abc import Iterator, Sequence
from math import ceil, log2

from forestcoll_cli.support.units import format_size, format_time
from forestcoll_cli.tools.photonic.strategies import STRATEGIES, Times, axes_of, letter
from forestcoll_cli.tools.report.html import Html, scrolling, tag

_WIDTH, _LEFT, _RIGHT, _TOP, _BELOW = 880, 92, 856, 4, 52
_ROW = 20
_MOST_DELAYS_NAMED = 10
_PALEST, _DARKEST = 0.14, 0.5
_COLOURS = {"static": 7, "forest": 0, "always": 2, "best": 1, "runs": 3}
STYLE = """
.cell rect { fill: currentColor; stroke: var(--paper); }
svg .cell text { fill: var(--ink); font-size: 11px; text-anchor: middle; }
.chart .cell:hover rect { stroke: var(--ink); }
"""


def winner_map(cases: Sequence[Times], with_forest: bool) -> Html:
    """A figure for a page that has `STYLE`. It has a gap where a case is missing."""
    sizes, delays = axes_of(cases)
    width, bottom = (_RIGHT - _LEFT) / len(delays), _TOP + _ROW * len(sizes)
    winners = [each.winner(with_forest) for each in cases]
    gains = [c.seconds["static"] / c.seconds[name] for c, name in zip(cases, winners, strict=True)]
    cells, span = [], max(log2(max(gains)), 1)
    for case, winner, gain in zip(cases, winners, gains, strict=True):
        x = _LEFT + delays.index(case.delay) * width
        y = bottom - (sizes.index(case.size) + 1) * _ROW
        cells.append(_cell(winner, x, y, width, log2(gain) / span, _details(case)))
    shown = [name for name in STRATEGIES if name in winners]
    description = f"The fastest strategy by size and delay: {', '.join(shown)}"
    picture = tag(
        "svg",
        cells,
        _axes(sizes, delays, width, bottom),
        viewBox=f"0 0 {_WIDTH} {bottom + _BELOW}",
        role="img",
        aria_label=description,
        class_="chart",
    )
    caption = (
        f"A stronger colour is a larger gain over static, up to {max(gains):,.1f}x. Ties go to the "
        "simpler strategy. Point at a cell for its times."
    )
    legend = tag("ul", map(_legend_item, shown), class_="legend")
    return tag("figure", scrolling(description, picture), legend, tag("figcaption", caption))


def _cell(winner: str, x: float, y: float, width: float, depth: float, details: str) -> Html:
    opacity = _PALEST + depth * (_DARKEST - _PALEST)
    return tag(
        "g",
        tag("title", details),
        tag("rect", x=x, y=y, width=width, height=_ROW, fill_opacity=opacity),
        tag("text", letter(winner), x=x + width / 2, y=y + _ROW / 2 + 4),
        class_=f"cell colour-{_COLOURS[winner]}",
    )


def _details(case: Times) -> str:
    times = (f"{name}: {format_time(seconds)}" for name, seconds in case.seconds.items())
    return "\n".join([f"{format_size(case.size)}, delay {format_time(case.delay)}", *times])


def _legend_item(name: str) -> Html:
    swatch = tag("svg", _cell(name, 0, 0, 30, 0.6, name), width=30, height=_ROW, aria_hidden="true")
    return tag("li", swatch, f"{name}: {STRATEGIES[name]}")


def _axes(sizes: list[int], delays: list[float], width: float, bottom: int) -> Iterator[Html]:
    for up, size in enumerate(sizes):
        y = bottom - up * _ROW - _ROW / 2 + 4
        yield tag("text", format_size(size), x=_LEFT - 8, y=y, text_anchor="end")
    # Three columns of a range make a decade.
    count = len(delays)
    every = 1 if count <= _MOST_DELAYS_NAMED else 3 * ceil(count / 3 / _MOST_DELAYS_NAMED)
    for across in range(0, count, every):
        x = _LEFT + (across + 0.5) * width
        yield tag("path", d=f"M{x:.1f} {bottom}v5", class_="axis")
        yield tag("text", format_time(delays[across]), x=x, y=bottom + 20, text_anchor="middle")
    middle = (_LEFT + _RIGHT) / 2
    yield tag("text", "Delay of a rewiring", x=middle, y=bottom + 44, text_anchor="middle")
    turned = f"translate(12 {(_TOP + bottom) // 2})rotate(-90)"
    yield tag("text", "Size", transform=turned, text_anchor="middle")
