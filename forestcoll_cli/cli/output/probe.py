"""What `forestcoll probe` prints."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from statistics import median
from typing import Any

import click

from forestcoll_cli.cli import common
from forestcoll_cli.cli.options.ranks import conditions, figure, method, rate
from forestcoll_cli.cli.output import tables
from forestcoll_cli.support.errors import InfeasibleError
from forestcoll_cli.support.units import counted, format_bandwidth, format_size, format_time
from forestcoll_cli.tools.execute.forecast import predict_seconds
from forestcoll_cli.tools.execute.probe.link_rates import NEAR, Survey
from forestcoll_cli.tools.execute.probe.patterns import Case, Groups
from forestcoll_cli.tools.execute.ranks.settings import Settings, Times
from forestcoll_cli.topology.model import Topology

_SLOW_LINKS_SHOWN = 12

Fields = dict[str, Any]


def fields(
    topology: Topology,
    groups: Groups,
    cases: Sequence[Case],
    times: Sequence[Times],
    survey: Survey | None,
) -> Fields:
    links = list(_link_fields(topology, survey)) if survey else []
    slow = sorted((each for each in links if each["slow"]), key=_share)
    return {
        "gpus": topology.gpu_count,
        "groups": len(groups),
        "group_size": len(groups[0]),
        "cases": [_case_fields(*each, topology) for each in zip(cases, times, strict=True)],
        "links": links,
        "slow_links": slow,
        "latencies": survey.latencies if survey else {},
        "size_too_small": bool(survey and survey.is_brief),
    }


def _case_fields(case: Case, times: Times, topology: Topology) -> Fields:
    predicted = None
    with suppress(InfeasibleError):
        predicted = predict_seconds(case.traffic, topology)
    return {
        "pattern": case.pattern,
        "direction": case.direction,
        "active": case.active,
        "size": case.size,
        "transfers": len(case.traffic.streams),
        "bytes": case.total,
        "seconds": times.median,
        "times": times._asdict(),
        "bandwidth": rate(case.total, times.median),
        "predicted_seconds": predicted,
        "predicted_bandwidth": rate(case.total, predicted),
    }


def _link_fields(topology: Topology, survey: Survey) -> Iterator[Fields]:
    for (source, target), reading in survey.links.items():
        yield {
            "source": topology.nodes[source].id,
            "target": topology.nodes[target].id,
            "described": float(topology.bandwidths[source, target]),
            "expected": reading.expected,
            "measured": reading.seen,
            "filled": reading.is_limit,
            "slow": reading.is_slow,
        }


def print_fields(name: str, fields: Fields, settings: Settings) -> None:
    groups = f"{fields['groups']} groups of {fields['group_size']}"
    click.echo(f"{name}: {fields['gpus']} ranks, in {groups} ({conditions(settings)})")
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
        yield (
            "Not filled",
            f"{counted(unfilled, 'link')}, held back by others or on no route",
        )
    for key, seconds in fields["latencies"].items():
        yield "Latency", f"{format_time(seconds)} {'in a box' if 'box' in key else 'between boxes'}"
    for link in slow[:_SLOW_LINKS_SHOWN]:
        speed = f"{format_bandwidth(link['measured'])}, {_share(link):.0%} of what is expected"
        yield "Slow", f"{link['source']} -> {link['target']}: {speed}"
    if (more := len(slow) - _SLOW_LINKS_SHOWN) > 0:
        yield "Slow", f"and {more:,} more, which --json lists"
    if not slow:
        yield "Slow", f"none is under {NEAR:.0%} of what is expected"
    if fields["size_too_small"]:
        yield "Note", "latency was much of the time, so rates are understated; raise --size"
    if fields["file"]:
        yield "Wrote", fields["file"]


def _share(link: Fields) -> float:
    return float(link["measured"] / link["expected"])
