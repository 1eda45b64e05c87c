"""`forestcoll bound`: the best throughput that any schedule could have."""

import click

import forestcoll_cli as api
from forestcoll_cli.cli import common
from forestcoll_cli.cli.topology_options import ChangeFlags, load_changed, topology_options


@click.command()
@common.topology_argument
@common.collective_option
@common.root_option
@topology_options
@common.json_option
def bound(topology_path: str, collective: str, changes: ChangeFlags, as_json: bool) -> None:
    """Give the best possible throughput, and the links that limit it.

    \b
    Examples:
      forestcoll bound topologies/dgx-a100-2.yaml
      forestcoll bound topologies/dgx-h100-16.yaml -c allreduce --json
    """
    with common.progress("finding the bound"):
        topology = load_changed(topology_path, changes)
        found = api.find_bound(topology, collective)
    common.notice_slow_solver()
    if as_json:
        common.print_json(common.bound_fields(found))
    else:
        title = f"{topology.name}: {found.collective} on {common.counted(found.gpus, 'GPU')}"
        common.print_rows(title, common.bound_rows(found))
