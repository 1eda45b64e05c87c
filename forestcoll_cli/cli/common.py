"""Options and ways of printing that the commands share."""

import json
import logging
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from typing import TYPE_CHECKING, Any, TypeVar

import click

from forestcoll_cli.units import format_bandwidth, parse_size

if TYPE_CHECKING:
    from forestcoll_cli.solve.bound import Bound

Command = TypeVar("Command", bound=Callable[..., Any])
Row = tuple[str, str]
_LABEL_WIDTH = 13


def _notice_unused_root(_: click.Context, __: click.Parameter, root: int | None) -> None:
    if root is not None:
        click.echo("Note: --root has no effect, since this collective has no root.", err=True)


topology_argument = click.argument("topology_path", metavar="TOPOLOGY", type=click.Path())
collective_option = click.option(
    "-c",
    "--collective",
    default="allgather",
    show_default=True,
    metavar="NAME",
    help="allgather, reducescatter or allreduce.",
)
root_option = click.option(
    "--root",
    type=click.IntRange(min=0),
    metavar="RANK",
    expose_value=False,
    callback=_notice_unused_root,
    help="For rooted collectives; none of these three has a root.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")


def size_option(flag: str, description: str) -> Callable[[Command], Command]:
    return click.option(flag, type=parse_size, metavar="SIZE", help=description)


def print_json(fields: dict[str, Any]) -> None:
    click.echo(json.dumps(fields))


def print_rows(title: str, rows: Iterable[Row]) -> None:
    click.echo(title)
    previous = None
    for label, text in rows:
        click.echo(f"  {'' if label == previous else label:<{_LABEL_WIDTH}}{text}")
        previous = label


def bound_fields(bound: "Bound") -> dict[str, Any]:
    return {
        "gpus": bound.gpus,
        "collective": bound.collective.value,
        "bound": bound.algbw and float(bound.algbw),
        "bound_exact": bound.algbw and str(bound.algbw),
        "bound_busbw": bound.busbw and float(bound.busbw),
        "bound_assumes": list(bound.assumptions),
        "bottleneck": list(bound.bottleneck),
        "bottleneck_links": bound.explanation,
    }


def bound_rows(bound: "Bound") -> Iterator[Row]:
    if bound.algbw is None:
        yield "Bound", "none: one GPU has nothing to send"
        return
    yield "Bound", throughput(bound.algbw, bound)
    if bound.assumptions:
        yield "Bound", f"assumes {', and '.join(bound.assumptions)}"
    yield "Bottleneck", bound.explanation


def throughput(algbw: float | Fraction, bound: "Bound") -> str:
    busbw = algbw * bound.collective.bus_factor(bound.gpus)
    return f"{format_bandwidth(algbw)} algbw, {format_bandwidth(busbw)} busbw"


def share_of_bound(algbw: float, bound: "Bound") -> str:
    return f"{throughput(algbw, bound)} ({algbw / (bound.algbw or algbw):.1%} of the bound)"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


@contextmanager
def progress(first: str) -> Iterator[None]:
    """Show what the library logs beside a spinner, on a terminal only."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console

    logger = logging.getLogger("forestcoll_cli")
    with Console(stderr=True).status(first) as status:

        class Handler(logging.Handler):
            def emit(self, record: logging.LogRecord) -> None:
                status.update(record.getMessage())

        logger.setLevel(logging.INFO)
        logger.addHandler(handler := Handler())
        try:
            yield
        finally:
            logger.removeHandler(handler)


def notice_slow_solver() -> None:
    from forestcoll_cli.solve.kernels import NATIVE

    if not NATIVE:
        click.echo(
            "Note: solving in pure Python; install with a C++ compiler for large clusters.",
            err=True,
        )
