"""`forestcoll probe`: what does this network really deliver?"""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import click

from forestcoll_cli.cli import common
from forestcoll_cli.cli.options.ranks import conditions, rank_options
from forestcoll_cli.cli.options.topology import ChangeFlags, load_changed, topology_options
from forestcoll_cli.cli.output import tables
from forestcoll_cli.support.errors import InfeasibleError, InputError
from forestcoll_cli.support.files import check_output, write_atomically
from forestcoll_cli.tools.execute.ranks.settings import Settings

if TYPE_CHECKING:
    from forestcoll_cli.tools.execute.probe.patterns import Case, Groups
    from forestcoll_cli.topology.model import Topology

_PATTERNS = ("rail", "symmetric", "asymmetric", "striping", "links")
_DIRECTIONS = ("uni", "bi", "omni")
_SIZES = {"gloo": 1 << 20, "nccl": 64 << 20}
_MOST_RECEIVED = 4 << 30
"""By default, by a rank to which all the others send."""


@click.command()
@common.topology_argument
@click.option(
    "--pattern",
    "patterns",
    type=click.Choice(_PATTERNS, case_sensitive=False),
    multiple=True,
    help="May be repeated.  [default: all, unless --matrix is given]",
)
@click.option(
    "--direction",
    "directions",
    type=click.Choice(_DIRECTIONS, case_sensitive=False),
    multiple=True,
    help="From the first group to the others, also back, or among all.  [default: each]",
)
@click.option(
    "--groups", "count", type=click.IntRange(2), metavar="N", help="How many.  [default: all]"
)
@click.option(
    "--group-size", type=click.IntRange(1), metavar="G", help="Ranks in each.  [default: a box]"
)
@click.option(
    "--active",
    "actives",
    type=click.IntRange(1),
    metavar="K",
    multiple=True,
    help="The ranks of a group that send. May be repeated.  [default: all]",
)
@click.option("--matrix", metavar="FILE", help="Time this traffic, with a row for each sender.")
@tables.sizes_option("Of each message: one, or a range.  [default: 1MiB, or with NCCL 64MiB]")
@click.option("-o", "--output", metavar="FILE", help="Write a topology with the measured rates.")
@rank_options
@topology_options
@common.json_option
def probe(
    topology_path: str,
    patterns: tuple[str, ...],
    directions: tuple[str, ...],
    count: int | None,
    group_size: int | None,
    actives: tuple[int, ...],
    matrix: str | None,
    sizes: list[int] | None,
    output: str | None,
    settings: Settings,
    changes: ChangeFlags,
    as_json: bool,
) -> None:
    """Measure a network with CommBench's patterns, beside what its topology predicts.

    It runs one rank for each GPU of TOPOLOGY, and points out slow links. This needs PyTorch.

    \b
    Examples:
      forestcoll probe cluster.yaml --local --pattern rail --active 1 --active 4
      torchrun --nproc-per-node 8 -m forestcoll_cli probe cluster.yaml -o measured.yaml
    """
    from forestcoll_cli.cli.output import probe as probe_output
    from forestcoll_cli.tools.execute.probe.calibrated import calibrated_text
    from forestcoll_cli.tools.execute.probe.patterns import find_groups
    from forestcoll_cli.tools.execute.ranks import launch

    topology = load_changed(topology_path, changes)
    if (gpus := topology.gpu_count) == 1:
        raise InputError("it has one GPU, so there is nothing to measure", topology_path)
    groups, leads = find_groups(topology, count, group_size), not launch.launched_rank(settings)
    if max(actives, default=0) > len(groups[0]):
        raise InputError(f"--active must be at most the {len(groups[0])} ranks of a group")
    if set(patterns) == {"asymmetric"} and set(directions) == {"omni"}:
        raise InputError("the asymmetric pattern has no omni direction; choose uni or bi")
    if output is not None and leads:
        check_output(output, [topology_path, matrix])
    patterns = patterns or (_PATTERNS if matrix is None else ())
    given = [] if matrix is None else [_matrix_case(matrix, gpus)]
    launch.check_launch(settings, gpus, topology_path)
    with common.progress("starting the ranks"):
        settings = launch.with_backend(settings, gpus)
        from forestcoll_cli.tools.execute.probe.task import run_probes

        sizes = sizes or [min(_SIZES[settings.backend], _MOST_RECEIVED >> (gpus - 1).bit_length())]
        asked = _cases(patterns, directions, groups, actives, sizes, settings) + given
        cases, unrouted = _routable(asked, topology)
        survey_size = sizes[-1] if "links" in patterns or output is not None else None
        if not cases and survey_size is None:
            raise InfeasibleError(unrouted[0])
        launch.check_memory(settings, 2 * max([sizes[-1], *(case.total for case in cases)]))
        task = partial(run_probes, cases, topology, survey_size)
        times, survey = launch.launch(task, gpus, settings)
        if not leads:
            return
        fields = probe_output.fields(topology, groups, cases, times, survey)
    if output is not None and survey:
        text = calibrated_text(topology, survey, conditions(settings))
        write_atomically(output, [text.encode()], approve=lambda _: None)
    fields |= {"backend": settings.backend, "skipped": unrouted, "file": output}
    if as_json:
        common.print_json(fields)
    else:
        probe_output.print_fields(topology.name, fields, settings)


def _matrix_case(path: str, gpus: int) -> "Case":
    from forestcoll_cli.ir.size_files import read_matrix
    from forestcoll_cli.tools.execute.probe.patterns import matrix_case

    if not (case := matrix_case(read_matrix(path, gpus))).total:
        raise InputError("no rank sends anything to another; check the sizes", path)
    return case


def _cases(
    patterns: Sequence[str],
    directions: Sequence[str],
    groups: "Groups",
    actives: Sequence[int],
    sizes: Sequence[int],
    settings: Settings,
) -> list["Case"]:
    from forestcoll_cli.tools.execute.probe.patterns import (
        GROUP_PATTERNS,
        group_cases,
        striping_cases,
    )

    actives = sorted(set(actives)) or [len(groups[0])]
    among_groups = [each for each in GROUP_PATTERNS if each in patterns]
    directions = [each for each in _DIRECTIONS if each in directions or not directions]
    cases = list(group_cases(among_groups, directions, groups, actives, sizes))
    if "striping" in patterns:
        cases += striping_cases(groups, actives, sizes, settings.backend, settings.pipeline_unit)
    return cases


def _routable(cases: list["Case"], topology: "Topology") -> tuple[list["Case"], list[str]]:
    """The cases that the network can carry, and why it cannot carry the others."""
    from forestcoll_cli.topology.routing import Routing
    from forestcoll_cli.topology.traffic import Traffic

    routing, kept = Routing(topology), []
    reasons: dict[str, str] = {}
    for case in cases:
        hops = (hop for stream in case.traffic.streams for hop in stream.hops)
        try:
            routing.loads(Traffic({(hop.sender, hop.receiver): 1 for hop in hops}))
            kept.append(case)
        except InfeasibleError as error:
            name = " ".join(filter(None, (case.pattern, case.direction)))
            reasons.setdefault(name, f"in {name}, {error}")
    return kept, list(reasons.values())
