"""`forestcoll bound`: the best throughput that any schedule could have."""

from functools import partial
from typing import TYPE_CHECKING

import click

import forestcoll_cli as api
from forestcoll_cli.cli import common
from forestcoll_cli.cli.options.job import job_options
from forestcoll_cli.cli.options.requirement import Requirement, require_option
from forestcoll_cli.cli.options.topology import ChangeFlags, load_changed, topology_options
from forestcoll_cli.cli.output import bound as explain
from forestcoll_cli.tools import json_keys as figures

if TYPE_CHECKING:
    from forestcoll_cli.ir.job import JobFlags


@click.command()
@common.topology_argument
@job_options
@topology_options
@explain.options
@require_option("Fail if the bound's algbw is below this, such as 300GB/s.")
@common.json_option
def bound(
    topology_path: str,
    collective: str,
    job: "JobFlags",
    groups: tuple[str, ...],
    changes: ChangeFlags,
    upgrades: bool | None,
    failures: bool,
    required: Requirement,
    as_json: bool,
) -> None:
    """Give the best possible throughput, the links that limit it, and what would raise it.

    \b
    Examples:
      forestcoll bound topologies/dgx-a100-2.yaml
      forestcoll bound topologies/dgx-h100-16.yaml -c allreduce --json
      forestcoll bound topologies/dgx-a100-2.yaml --send 0:8:1GB
      forestcoll bound topologies/dgx-h100-16.yaml --dead box3/nic2 --failures
    """
    bound_of = partial(api.find_bound, collective=collective, groups=groups, **job)
    with common.progress("finding the bound"):
        topology = load_changed(topology_path, changes)
        found = bound_of(topology)
        required.enforce("the bound is", found.algbw, None)
        fields, rows = explain.explained(topology, found, bound_of, upgrades, failures)
    common.notice_slow_solver()
    if as_json:
        common.print_json(figures.bound_fields(found) | fields)
    else:
        title = f"{topology.name}: {common.subject(found)}"
        common.print_rows(title, [*common.bound_rows(found), *rows])
