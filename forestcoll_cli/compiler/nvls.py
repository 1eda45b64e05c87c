"""What NVLS a request can have."""

from forestcoll_cli.compiler.options import Options
from forestcoll_cli.ir.collectives import Collective, Flow
from forestcoll_cli.lower.multicast import Abilities, find_teams
from forestcoll_cli.support.errors import InfeasibleError
from forestcoll_cli.topology.routing import Routing


def nvls_abilities(options: Options, collective: Collective, routing: Routing) -> Abilities | None:
    """None if there can be no NVLS, unless it is forced: then an error says why."""
    if options.nvls == "off":
        return None
    if not ((runtime := options.runtime) and (limits := runtime.limits).switch_sums):
        reason = f"{options.target} has no NVLS operations; choose --target mscclpp"
    else:
        flows = frozenset(Flow) if limits.switch_stores else frozenset({Flow.REDUCE})
        abilities = Abilities(flows, limits.channels_per_op + 1, options.nvls_pairs)
        if options.protocol == "packets":
            reason = "it is not used with packets; choose --protocol Simple"
        elif not collective.has_trees:
            reason = f"in {collective}, no data goes to several GPUs or is summed"
        elif flows.isdisjoint(collective.flows):
            reason = f"{runtime.name} cannot multicast (gstore); choose --target mscclpp"
        elif find_teams(routing, abilities).max() < 0:
            reason = (
                f"no switch with 'multicast: true' joins 3 to {abilities.largest_team} GPUs "
                "of one box (2 with --nvls-pairs)"
            )
        else:
            return abilities
    if options.nvls == "on":
        raise InfeasibleError(f"--nvls on cannot be met: {reason}")
    return None
