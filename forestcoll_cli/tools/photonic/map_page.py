"""The page that `reconfigure --map` writes. It needs no network."""

from collections.abc import Sequence

from forestcoll_cli.support.files import write_atomically
from forestcoll_cli.support.units import format_size, format_time
from forestcoll_cli.tools.photonic.planner import Outcome, Planner
from forestcoll_cli.tools.photonic.strategies import Times, comparisons
from forestcoll_cli.tools.photonic.tables import costs, notes, title
from forestcoll_cli.tools.photonic.winner_map import STYLE, winner_map
from forestcoll_cli.tools.report.html import Html, page, section, table, tag


def write_map(planner: Planner, outcomes: Sequence[Outcome], path: str) -> None:
    cases = [outcome.times for outcome in outcomes]
    introduction = (
        tag("p", f"Which strategy is fastest, with {costs(planner.setting)}."),
        tag("p", " ".join(notes(planner, outcomes)), class_="faint"),
    )
    maps = (
        section(heading.capitalize(), winner_map(cases, with_forest))
        for heading, with_forest in comparisons(cases).items()
    )
    figures = section("Figures", tag("details", tag("summary", "Every cell"), _table(cases)))
    content = page(title(planner.setting), introduction, maps, figures, style=STYLE)
    write_atomically(path, [content], approve=lambda _: None)


def _table(cases: Sequence[Times]) -> Html:
    rows = (
        [format_size(c.size), *map(format_time, [c.delay, *c.seconds.values()]), c.winner()]
        for c in cases
    )
    return table("Predicted times", ["Size", "Delay", *cases[0].seconds, "Fastest"], rows, 1)
