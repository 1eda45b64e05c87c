"""`forestcoll run`: does this forest give torch's result, and how fast?"""

from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from forestcoll_cli.cli import common
from forestcoll_cli.cli.options.ranks import conditions, figure, method, rank_options, rate
from forestcoll_cli.cli.options.topology import ChangeFlags, load_changed, topology_options
from forestcoll_cli.cli.output import tables
from forestcoll_cli.ir.collectives import Collective
from forestcoll_cli.support.errors import InfeasibleError, InputError
from forestcoll_cli.support.units import counted, format_bandwidth, format_time
from forestcoll_cli.tools.execute.ranks.settings import Settings, Times

if TYPE_CHECKING:
    from forestcoll_cli.ir.forest.model import Forest
    from forestcoll_cli.tools.execute.trial import Trial
    from forestcoll_cli.topology.model import Topology

_ITEMSIZES = {
    "float32": 4,
    "float16": 2,
    "bfloat16": 2,
    "float64": 8,
    "uint8": 1,
    "int32": 4,
    "int64": 8,
}
_BUFFERS_PER_RANK = 4
"""An input, our output and torch's, and scratch."""

Fields = dict[str, Any]


@click.command()
@click.argument("path", metavar="FILE", type=click.Path())
@tables.sizes_option("Of the full buffer: one, or a range that doubles, such as 1MiB..1GiB.")
@click.option(
    "--dtype",
    type=click.Choice(list(_ITEMSIZES), case_sensitive=False),
    default="float32",
    show_default=True,
)
@click.option(
    "--topology",
    "topology_path",
    metavar="TOPOLOGY",
    help="Show its bound and its prediction beside the measurement.",
)
@rank_options
@topology_options
@common.json_option
def run(
    path: str,
    sizes: list[int] | None,
    dtype: str,
    topology_path: str | None,
    settings: Settings,
    changes: ChangeFlags,
    as_json: bool,
) -> int:
    """Run a forest on real tensors, and check and time it against torch's own collective.

    FILE comes from `compile --target forest`. This needs PyTorch.

    \b
    Examples:
      forestcoll run allreduce.json --size 1MiB..64MiB --local
      torchrun --nproc-per-node 8 -m forestcoll_cli run allreduce.json --size 1GiB
    """
    from forestcoll_cli.tools.execute.buffers import Layout
    from forestcoll_cli.tools.execute.ranks.launch import (
        check_launch,
        check_memory,
        launch,
        launched_rank,
        with_backend,
    )
    from forestcoll_cli.tools.execute.slicing import load_forest

    if changes and topology_path is None:
        raise InputError(f"--{next(iter(changes))} changes a topology; give one with --topology")
    cluster = None if topology_path is None else load_changed(topology_path, changes)
    forest, _, topology, _ = load_forest(path, cluster)
    job, itemsize = forest.job, _ITEMSIZES[dtype]
    if not (sizes or job.size or job.collective is Collective.BARRIER):
        raise click.UsageError("give --size, the bytes of the full buffer")
    check_launch(settings, job.gpus, path)
    nearest = (Layout.nearest(job, size, itemsize) for size in sizes or [job.size or 0])
    layouts = list(dict.fromkeys(nearest))
    check_memory(settings, job.gpus * _BUFFERS_PER_RANK * layouts[-1].count * itemsize)
    with common.progress("starting the ranks"):
        settings = with_backend(settings, job.gpus)
        from forestcoll_cli.tools.execute.trial import run_trials

        trials = launch(partial(run_trials, path, layouts, dtype), job.gpus, settings)
        if launched_rank(settings):
            # Were this rank to fail on a wrong result, torchrun would end rank 0 before it spoke.
            return 0
        rows = [_fields(trial, itemsize) for trial in trials]
        bound = None
        if topology:
            bound = _add_predictions(rows, trials, forest, topology, itemsize, settings)
    correct = all(row["correct"] for row in rows)
    if as_json:
        subject = {"gpus": job.gpus, "collective": job.collective, "backend": settings.backend}
        overall = {"dtype": dtype, "bound": bound, "correct": correct, "sizes": rows}
        common.print_json(subject | rows[-1] | overall)
    else:
        ranks = counted(job.gpus, "rank")
        click.echo(f"{path}: {job.collective} of {dtype} on {ranks} ({conditions(settings)})")
        _print_rows(rows, bound, settings)
        claim = (
            "waits for the last" if job.collective is Collective.BARRIER else "agrees with torch"
        )
        click.echo(f"  {'Correct:' if correct else 'WRONG: not'} every rank {claim}.")
    return 0 if correct else 1


def _fields(trial: "Trial", itemsize: int) -> Fields:
    size, factor = trial.layout.count * itemsize, trial.layout.job.bus_factor

    def speeds(times: Times, prefix: str) -> Fields:
        fields = {
            "seconds": times.median,
            "algbw": rate(size, times.median),
            "busbw": rate(float(size * factor), times.median),
            "times": times._asdict(),
        }
        return {prefix + key: value for key, value in fields.items()}

    checks = {"wrong": trial.wrong, "correct": not trial.wrong, "predicted_seconds": None}
    measured = speeds(trial.forest, "") | speeds(trial.torch, "torch_")
    return {"size": size, "count": trial.layout.count} | measured | checks


def _add_predictions(
    rows: list[Fields],
    trials: list["Trial"],
    forest: "Forest",
    topology: "Topology",
    itemsize: int,
    settings: Settings,
) -> float | None:
    """Returns the bound."""
    from forestcoll_cli.solve.solvers import solver_for
    from forestcoll_cli.tools.execute.forecast import predict_seconds
    from forestcoll_cli.tools.execute.rounds import pipelined
    from forestcoll_cli.tools.execute.slicing import courses_of, streams_of

    courses = courses_of(forest)
    try:
        for row, trial in zip(rows, trials, strict=True):
            streams = streams_of(courses, trial.layout)
            traffic = pipelined(streams, itemsize, settings.backend, settings.pipeline_unit)
            row["predicted_seconds"] = predict_seconds(traffic, topology)
    except InfeasibleError as error:
        click.echo(f"Note: there is no prediction, since {error}.", err=True)
    with suppress(InfeasibleError):
        if algbw := solver_for(topology, forest.job).bound.algbw:
            return float(algbw)
    return None


def _print_rows(rows: list[Fields], bound: float | None, settings: Settings) -> None:
    predicted = any(row["predicted_seconds"] for row in rows)
    header = ["Size (B)", "Count", "Forest", "algbw", "busbw", "Wrong", "torch", "algbw", "busbw"]
    table = [header + ["Predicted"] * predicted + ["Of bound"] * bool(bound)]
    for row in rows:
        cells = [f"{row['size']:,}", f"{row['count']:,}", *_speeds(row, ""), f"{row['wrong']:,}"]
        cells += _speeds(row, "torch_")
        if predicted:
            cells.append(format_time(seconds) if (seconds := row["predicted_seconds"]) else "-")
        if bound:
            cells.append(f"{row['algbw'] / bound:.1%}")
        table.append(cells)
    tables.print_table(table)
    click.echo(f"  Throughput is in GB/s. Times are medians of {method(settings)}.")
    if bound:
        click.echo(f"  The topology's bound is {format_bandwidth(bound)} algbw.")


def _speeds(row: Fields, prefix: str) -> list[str]:
    rates = (figure(row[prefix + key]) for key in ("algbw", "busbw"))
    return [format_time(row[prefix + "seconds"]), *rates]
