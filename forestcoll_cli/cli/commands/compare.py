"""`forestcoll compare`: whether a file is worth deploying, and at which sizes."""

from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from forestcoll_cli.cli import common
from forestcoll_cli.cli.options.topology import ChangeFlags, load_changed, topology_options
from forestcoll_cli.cli.output import tables
from forestcoll_cli.compiler.options import Options
from forestcoll_cli.ir.collectives import Collective
from forestcoll_cli.support.units import format_bandwidth
from forestcoll_cli.targets.runtimes import RUNTIMES
from forestcoll_cli.tools import json_keys as figures

if TYPE_CHECKING:
    from forestcoll_cli.tools.compare.comparison import Comparison
    from forestcoll_cli.tools.compare.results import Contender
    from forestcoll_cli.tools.compare.verdict import Verdict

_OPTIONS = (
    common.topology_argument,
    click.option(
        "-c",
        "--collective",
        default="allgather",
        metavar="NAME",
        help=f"{', '.join(Collective)}.  [default: allgather]",
    ),
    click.option("--root", type=int, metavar="RANK", help="If it has one.  [default: 0]"),
    click.option(
        "--target",
        type=click.Choice(tuple(RUNTIMES), case_sensitive=False),
        default="mscclpp",
        help="The runtime that would run our file.  [default: mscclpp]",
    ),
    tables.sizes_option(
        "Of the full buffer. A range doubles from its start.  [default: 1MiB..1GiB]",
        default="1MiB..1GiB",
    ),
    click.option("--zero-copy", is_flag=True, help="Compare files written with --zero-copy."),
    topology_options,
)


class Question(NamedTuple):
    """The arguments that `compare` and `report` share."""

    topology_path: str
    collective: str
    root: int | None
    target: str
    sizes: list[int]
    zero_copy: bool
    changes: ChangeFlags

    def answer(self) -> "Comparison":
        from forestcoll_cli.tools.compare.comparison import compare

        options = Options(target=self.target, zero_copy=self.zero_copy)
        topology = load_changed(self.topology_path, self.changes)
        return compare(topology, self.collective, options, self.sizes, self.root)


def question_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds a Question's arguments, and passes them on as `question`."""

    @wraps(command)
    def asked(**flags: Any) -> Any:
        question = Question(*map(flags.pop, Question._fields))
        if not Collective.parse(question.collective).has_root and question.root is not None:
            click.echo("Note: --root has no effect, since this collective has no root.", err=True)
        return command(question=question, **flags)

    for option in reversed(_OPTIONS):
        asked = option(asked)
    return asked


@click.command()
@question_options
@common.json_option
def compare(question: Question, as_json: bool) -> None:
    """Predict our file, stock NCCL and the baselines by size, and say whether to switch.

    \b
    Examples:
      forestcoll compare topologies/dgx-a100-2.yaml
      forestcoll compare topologies/mi250-2.yaml -c allreduce --target rccl --size 64MiB
      forestcoll compare topologies/dgx-a100-2.yaml --dead box1/nic2 --json
    """
    from forestcoll_cli.tools.compare.rows import (
        ALLOWED,
        PREDICTED,
        allowed_table,
        notes,
        predicted_table,
    )
    from forestcoll_cli.tools.compare.verdict import judge

    with common.progress("reading the topology"):
        comparison = question.answer()
        verdict = judge(comparison)
    common.notice_slow_solver()
    if as_json:
        common.print_json(comparison_fields(comparison, verdict))
        return
    rows = list(common.bound_rows(comparison.bound))
    if delivered := comparison.delivered_bound.algbw:
        rows.insert(1, ("Bound", f"{format_bandwidth(delivered)} algbw at what the links deliver"))
    common.print_rows(title(comparison), rows)
    for heading, table, text_columns in (
        (PREDICTED, predicted_table(comparison, verdict), int(bool(verdict.duels))),
        (ALLOWED, allowed_table(comparison), 1),
    ):
        if table:
            click.echo(f"\n{heading}")
            tables.print_table(table, text_columns)
    click.echo("\n  ".join(["\nNotes", *notes(comparison)]))
    click.echo("\n  ".join([f"\n{verdict.headline}", *verdict.reasons]))


def title(comparison: "Comparison") -> str:
    subject = common.subject(comparison.bound)
    return f"{comparison.topology.name}: {subject}, for {comparison.options.target}"


def comparison_fields(comparison: "Comparison", verdict: "Verdict") -> dict[str, Any]:
    from forestcoll_cli.tools.compare.rows import notes
    from forestcoll_cli.tools.compare.verdict import margin

    delivered = comparison.delivered_bound.algbw
    return figures.bound_fields(comparison.bound) | {
        "bound_delivered": delivered and float(delivered),
        "target": comparison.options.target,
        "sizes": comparison.sizes,
        "contenders": list(map(_contender_fields, comparison.contenders)),
        "left_out": dict(comparison.absentees),
        "against_nccl": [
            duel._asdict() | {"needed": margin(size), "outcome": duel.outcome}
            for size, duel in verdict.duels.items()
        ],
        "wins": verdict.wins,
        "advice": verdict.advice,
        "verdict": verdict.headline,
        "reasons": verdict.reasons,
        "notes": list(notes(comparison)),
    }


def _contender_fields(contender: "Contender") -> dict[str, Any]:
    shown = ("size", "seconds", "algbw", "busbw", "limit")
    predicted = [
        {name: getattr(point.prediction, name) for name in shown}
        | {name: value for name, value in point._asdict().items() if name != "prediction"}
        for point in contender.points.values()
    ]
    return {
        "name": contender.name,
        "kind": contender.kind,
        "links_allow": contender.footprint.allowed,
        "links_allow_delivered": contender.footprint.delivered,
        "inter_box": contender.footprint.inter_box,
        "predicted": predicted,
    }
