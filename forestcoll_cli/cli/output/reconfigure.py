"""What `forestcoll reconfigure` prints."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import click

from forestcoll_cli.cli import common
from forestcoll_cli.cli.output.tables import print_table
from forestcoll_cli.compiler.delivery import Written
from forestcoll_cli.support.units import counted, format_size, format_time
from forestcoll_cli.tools.json_keys import file_fields
from forestcoll_cli.tools.photonic import json_keys, tables
from forestcoll_cli.tools.photonic.planner import Outcome, Planner
from forestcoll_cli.tools.photonic.slices import Slice, notes_on

_OF_THE_FILE = "file target verified in_place size_multiple max_size conditions usage"


class Answer(NamedTuple):
    planner: Planner
    outcomes: list[Outcome]
    steps: Written | None
    map_path: str | None


def show_plans(answer: Answer, as_json: bool) -> None:
    planner, outcomes, _, _ = answer
    if as_json:
        common.print_json(_fields(answer))
        return
    common.print_rows(tables.title(planner.setting), _rows(answer))
    if len(outcomes) > 1:
        click.echo("\n".join(tables.maps_in_text([each.times for each in outcomes])))
        return
    ((times, best, runs),) = outcomes
    click.echo()
    print_table(tables.strategy_table(outcomes[0]), text_columns=2)
    for name, plan in (("best", best), ("runs", runs)):
        click.echo(f"\n{name}: {tables.describe_total(plan)}")
        print_table(tables.step_table(planner, plan, times.size), text_columns=3)


def show_slices(cubes: int, slices: list[Slice], size: int | None, as_json: bool) -> None:
    if as_json:
        common.print_json({"cubes": cubes} | json_keys.ranking_fields(slices, size))
        return
    bound = slices[0].bound
    subject = f"{counted(cubes, 'cube')} ({bound.gpus:,} chips)"
    title = f"TPU v4: the slices of {subject}, by their bound for {bound.collective}"
    common.print_rows(title, (("Note", note) for note in notes_on(slices)))
    print_table(tables.slice_table(slices, size), text_columns=1)


def _fields(answer: Answer) -> dict[str, Any]:
    planner, outcomes, steps, map_path = answer
    if len(outcomes) == 1:
        found = json_keys.plan_fields(planner, outcomes[0])
    else:
        found = {"cases": [json_keys.outcome_fields(planner, outcome) for outcome in outcomes]}
    found = json_keys.setting_fields(planner) | found | {"map": map_path, "file": None}
    if steps:
        written = file_fields(*steps)
        found |= {key: written[key] for key in _OF_THE_FILE.split()}
        found["notes"] = [*planner.notes, *steps.result.notes]
    return found


def _rows(answer: Answer) -> Iterator[common.Row]:
    planner, outcomes, steps, map_path = answer
    yield "Costs", tables.costs(planner.setting)
    if len(outcomes) == 1:
        size, delay, _ = outcomes[0].times
        yield "Costs", f"{format_time(delay)} to rewire; the full buffer is {format_size(size)}"
        if planner.forest:
            least = format_time(size / (planner.forest.bound * 1e9))
            yield "Bound", f"{least} for any schedule that leaves the fabric unchanged"
    yield from (("Note", note) for note in tables.notes(planner, outcomes))
    if map_path:
        yield "Map", map_path
    if steps and (deployment := steps.result.deployment):
        checked = "verified" if steps.proved else "checked, but too large to prove in full"
        yield "File", f"{steps.path}: the steps for {deployment.target}, {checked}"
        yield "File", f"{deployment.placement}, for multiples of {deployment.size_multiple:,} bytes"
        yield from (("File", text) for text in (*deployment.conditions, *steps.result.notes))
