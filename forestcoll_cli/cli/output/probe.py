"""What `forestcoll probe` prints."""

from collections.abc import Iterator
from statistics import median

import click

from forestcoll_cli.cli import common
from forestcoll_cli.cli.options.ranks import figure, method
from forestcoll_cli.cli.output import tables
from forestcoll_cli.support.units import counted, format_bandwidth, format_size, format_time
from forestcoll_cli.tools.execute.json_keys import Fields, share_of_expected
from forestcoll_cli.tools.execute.probe.link_rates import NEAR
from forestcoll_cli.tools.execute.ranks.settings import Settings

_SLOW_LINKS_SHOWN = 12


def print_fields(name: str, fields: Fields, settings: Settings) -> None:
    groups = f"{fields['groups']} groups of {fields['group_size']}"
    click.echo(f"{name}: {fields['gpus']} ranks, in {groups} ({settings.conditions})")
    if fields["cases"]:
        header = "Pattern Direction Active Size Transfers Min Median Max Mean Measured Predicted"
        tables.print_table([header.split(), *map(_case_cells, fields["cases"])])
        click.echo(f"  Times are of {method(settings)}. Rates are all bytes / median, in GB/s.")
    for reason in fields["skipped"]:
        click.echo(f"  Left out: {reason}.")
    if fields["links"]:
        common.print_rows("Links", _link_rows(fields))


def _case_cells(case: Fields) -> list[str]:
    size = format_size(case["size"] or case["bytes"])
    cells = [case["pattern"], case["direction"] or "-", str(case["active"] or "-"), size]
    rates = figure(case["bandwidth"]), figure(case["predicted_bandwidth"])
    return [*cells, str(case["transfers"]), *map(format_time, case["times"].values()), *rates]


def _link_rows(fields: Fields) -> Iterator[common.Row]:
    links, slow = fields["links"], fields["slow_links"]
    filled = [link for link in links if link["filled"]]
    for expected in sorted({link["expected"] for link in filled}, reverse=True):
        rates = [link["measured"] for link in filled if link["expected"] == expected]
        usual, count = format_bandwidth(median(rates)), counted(len(rates), "link")
        yield (
            "Measured",
            f"{usual}, the median of {count} expected at {format_bandwidth(expected)}",
        )
    if unfilled := len(links) - len(filled):
        yield "Not filled", f"{counted(unfilled, 'link')}, held back by others or on no route"
    for key, seconds in fields["latencies"].items():
        yield "Latency", f"{format_time(seconds)} {'in a box' if 'box' in key else 'between boxes'}"
    for link in slow[:_SLOW_LINKS_SHOWN]:
        speed = f"{format_bandwidth(link['measured'])}, {share_of_expected(link):.0%}"
        yield "Slow", f"{link['source']} -> {link['target']}: {speed} of what is expected"
    if (more := len(slow) - _SLOW_LINKS_SHOWN) > 0:
        yield "Slow", f"and {more:,} more, which --json lists"
    if not slow:
        yield "Slow", f"none is under {NEAR:.0%} of what is expected"
    if fields["size_too_small"]:
        yield "Note", "latency was much of the time, so rates are understated; raise --size"
    if fields["file"]:
        yield "Wrote", fields["file"]
