"""`forestcoll reconfigure`: when an optical fabric should rewire during a collective."""

from collections.abc import Callable
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from forestcoll_cli.cli import common
from forestcoll_cli.cli.tables import print_table, sizes_option
from forestcoll_cli.cli.topology_options import ChangeFlags, load_changed, topology_options
from forestcoll_cli.errors import InputError
from forestcoll_cli.output import check_writable, write_atomically
from forestcoll_cli.photonic.names import PATTERN_NAMES
from forestcoll_cli.photonic.times import USUAL_LATENCY, parse_time, parse_times
from forestcoll_cli.targets.runtimes import RUNTIMES
from forestcoll_cli.units import format_size, format_time, parse_bandwidth, parse_sizes

if TYPE_CHECKING:
    from forestcoll_cli.photonic.planner import Outcome, Planner

_MAP_SIZES, _MAP_DELAYS = "1KiB..1GiB", "10ns..10ms"
_FOR_SLICES = ("cubes", "collective", "bandwidth", "sizes", "as_json")


def _latency_option(flag: str, description: str) -> Callable[[common.Command], common.Command]:
    words = f"{description}  [default: {USUAL_LATENCY}]"
    return click.option(flag, type=parse_time, default=USUAL_LATENCY, metavar="TIME", help=words)


@click.command()
@click.argument("topology_path", metavar="[TOPOLOGY]", type=click.Path(), required=False)
@click.option("--gpus", type=int, metavar="N", help="On a one-way ring, if no topology is given.")
@click.option("--pattern", metavar="NAME", help=f"{', '.join(PATTERN_NAMES)}.")
@click.option(
    "-c",
    "--collective",
    metavar="NAME",
    help="reducescatter, allgather, allreduce or alltoall.  [default: the pattern's usual one]",
)
@sizes_option("Of the full buffer. A range doubles from its start, and gives a map.")
@click.option(
    "--delay",
    "delays",
    type=parse_times,
    metavar="TIME[..TIME]",
    help="Of one rewiring. A range rises by 1, 2, 5, and gives a map.",
)
@click.option(
    "--bandwidth",
    type=parse_bandwidth,
    metavar="SPEED",
    help="Of a GPU's port, and so of a circuit.  [default: that of the topology's GPU links]",
)
@_latency_option("--alpha", "To start a step.")
@_latency_option("--delta", "For each hop.")
@click.option("--from-base", is_flag=True, help="Make the plan in runs pay for its first wiring.")
@topology_options
@click.option(
    "--map",
    "map_path",
    metavar="FILE",
    help=f"Draw the winners as an HTML page; by default over {_MAP_SIZES} and {_MAP_DELAYS}.",
)
@click.option("-o", "--output", metavar="FILE", help="Write the steps as a verified file.")
@click.option(
    "--target",
    type=click.Choice(tuple(RUNTIMES), case_sensitive=False),
    help="The runtime that -o writes for.  [default: mscclpp]",
)
@click.option(
    "--cubes", type=int, metavar="N", help="Instead, rank the TPU v4 slices of so many cubes."
)
@common.json_option
def reconfigure(
    topology_path: str | None,
    pattern: str | None,
    collective: str | None,
    sizes: list[int] | None,
    delays: list[float] | None,
    changes: ChangeFlags,
    map_path: str | None,
    output: str | None,
    target: str | None,
    cubes: int | None,
    as_json: bool,
    **fabric: Any,
) -> None:
    """Plan when an optical fabric should rewire during a collective.

    \b
    Examples:
      forestcoll reconfigure --gpus 8 --pattern halving --size 8MB --bandwidth 100GB/s --delay 25us
      forestcoll reconfigure --gpus 64 --pattern swing --bandwidth 800Gb/s --map map.html
      forestcoll reconfigure --cubes 8 -c alltoall
    """
    if cubes is not None:
        _rank_slices(cubes, collective or "allgather", fabric["bandwidth"], sizes, as_json)
        return
    if map_path is not None:
        sizes, delays = sizes or parse_sizes(_MAP_SIZES), delays or parse_times(_MAP_DELAYS)
    if not (pattern and sizes and delays):
        needed = {"--pattern": pattern, "--size": sizes, "--delay": delays}
        raise click.UsageError(f"a plan needs {' and '.join(f for f in needed if not needed[f])}")
    if topology_path is None and None in (fabric["gpus"], fabric["bandwidth"]):
        raise click.UsageError("give a topology file, or --gpus and --bandwidth for a one-way ring")
    if topology_path is None and changes:
        raise click.UsageError(f"--{next(iter(changes))} needs a topology file")
    _check_outputs(topology_path, output, map_path, target)

    from forestcoll_cli.photonic.planner import Planner, make_setting

    with common.progress("finding each step's congestion"):
        base = None if topology_path is None else load_changed(topology_path, changes)
        planner = Planner(make_setting(pattern, collective, base, **fabric))
        outcomes = planner.plan_all(sizes, delays)
        written = _write(planner, outcomes, output, target or "mscclpp", map_path)
    common.notice_slow_solver()
    (_print_json if as_json else _print_text)(planner, outcomes, written)


def _check_outputs(
    topology_path: str | None, output: str | None, map_path: str | None, target: str | None
) -> None:
    taken = [Path(topology_path).resolve()] if topology_path else []
    for flag, path in (("-o", output), ("--map", map_path)):
        if path == "-":
            raise InputError(f"{flag} needs a file, since standard output is for the summary")
        if path is not None:
            check_writable(path)
            if Path(path).resolve() in taken:
                raise InputError(f"this command already uses it; give {flag} another name", path)
            taken.append(Path(path).resolve())
    if map_path and Path(map_path).suffix.casefold() in (".svg", ".png", ".pdf", ".jpg"):
        raise InputError("the map is an HTML page; end its name in .html", map_path)
    if target is None and output and Path(output).suffix.casefold() == ".xml":
        remedy = "for XML, add --target msccl, msccl-azure or rccl"
        raise InputError(f"the default target, mscclpp, writes JSON; {remedy}", output)
    if target and output is None:
        raise click.UsageError("--target applies only to the file that -o writes")


def _write(
    planner: "Planner",
    outcomes: list["Outcome"],
    output: str | None,
    target: str,
    map_path: str | None,
) -> dict[str, Any]:
    written: dict[str, Any] = {"file": output, "target": None, "verified": None, "map": map_path}
    if output is not None:
        from forestcoll_cli.photonic.files import compile_steps

        compilation = compile_steps(planner.setting, target)
        proved, deployment = compilation.write(output), compilation.deployment
        assert deployment
        written |= {
            "target": target,
            "verified": "full" if proved else "static",
            "size_multiple": deployment.size_multiple,
            "usage": deployment.instructions(output),
        }
    if map_path is not None:
        from forestcoll_cli.photonic.picture import map_page
        from forestcoll_cli.photonic.tables import costs, notes, title

        setting, cases = planner.setting, [each.times for each in outcomes]
        page = map_page(title(setting), costs(setting), notes(planner, outcomes), cases)
        write_atomically(map_path, [page], lambda _: None)
    return written


def _print_json(planner: "Planner", outcomes: list["Outcome"], written: dict[str, Any]) -> None:
    from forestcoll_cli.photonic.fields import outcome_fields, plan_fields, setting_fields

    if len(outcomes) == 1:
        found = plan_fields(planner, outcomes[0])
    else:
        found = {"cases": [outcome_fields(planner, outcome) for outcome in outcomes]}
    common.print_json(setting_fields(planner) | found | written)


def _print_text(planner: "Planner", outcomes: list["Outcome"], written: dict[str, Any]) -> None:
    from forestcoll_cli.photonic import tables

    only = outcomes[0].times if len(outcomes) == 1 else None
    rows = [("Costs", tables.costs(planner.setting))]
    if only:
        size, delay = format_size(only.size), format_time(only.delay)
        rows.append(("Costs", f"{delay} to rewire; the full buffer is {size}"))
    if only and planner.forest:
        least = format_time(only.size / (planner.forest.bound * 1e9))
        rows.append(("Bound", f"{least} for any schedule that leaves the fabric unchanged"))
    if written["file"]:
        checked = "verified" if written["verified"] == "full" else "checked, but too large to prove"
        rows.append(("Wrote", f"{written['file']}: the steps for {written['target']}, {checked}"))
    if written["map"]:
        rows.append(("Wrote", f"{written['map']}: the map"))
    rows += [("Note", note) for note in tables.notes(planner, outcomes)]
    common.print_rows(tables.title(planner.setting), rows)
    if only:
        _print_plans(planner, outcomes[0])
    else:
        click.echo("\n".join(tables.maps_in_text([each.times for each in outcomes])))


def _print_plans(planner: "Planner", outcome: "Outcome") -> None:
    from forestcoll_cli.photonic import tables

    click.echo()
    print_table(tables.strategy_table(outcome), text_columns=2)
    for name, plan in (("best", outcome.best), ("runs", outcome.runs)):
        click.echo(f"\n{name}: {tables.sum_in_words(plan)}")
        print_table(tables.step_table(planner, plan, outcome.times.size), text_columns=3)


def _rank_slices(
    cubes: int, collective: str, bandwidth: Fraction | None, sizes: list[int] | None, as_json: bool
) -> None:
    from forestcoll_cli.photonic.fields import ranking_fields
    from forestcoll_cli.photonic.slices import notes_on, rank_slices
    from forestcoll_cli.photonic.tables import slice_table

    context = click.get_current_context()
    for each in context.command.params:
        given = context.get_parameter_source(each.name or "") is ParameterSource.COMMANDLINE
        if given and each.name not in _FOR_SLICES:
            raise click.UsageError(f"{each.get_error_hint(context)} does not go with --cubes")
    if sizes and len(sizes) > 1:
        raise InputError("--cubes takes one --size, not a range")
    size = sizes[0] if sizes else None
    with common.progress("bounding each shape"):
        slices = rank_slices(cubes, collective, bandwidth)
    common.notice_slow_solver()
    if as_json:
        common.print_json({"cubes": cubes} | ranking_fields(slices, size))
        return
    bound = slices[0].bound
    subject = f"{common.counted(cubes, 'cube')} ({bound.gpus:,} chips)"
    notes = [("Note", note) for note in notes_on(slices)]
    common.print_rows(
        f"TPU v4: the slices of {subject}, by their bound for {bound.collective}", notes
    )
    print_table(slice_table(slices, size), text_columns=1)
