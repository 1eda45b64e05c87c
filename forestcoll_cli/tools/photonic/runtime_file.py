"""A pattern's steps as a file for a runtime."""

from dataclasses import replace
from fractions import Fraction

from forestcoll_cli.baselines.rings.hops import has_route
from forestcoll_cli.compiler.options import Options
from forestcoll_cli.compiler.result import Compilation
from forestcoll_cli.compiler.runtime_file import compile_schedule
from forestcoll_cli.support.errors import InfeasibleError
from forestcoll_cli.tools.photonic.patterns import Pattern
from forestcoll_cli.tools.photonic.planner import Setting
from forestcoll_cli.tools.photonic.schedule import schedule_of
from forestcoll_cli.topology.model import Link, Topology
from forestcoll_cli.topology.routing import Routing

_MOST_TRANSFERS = 1 << 21
_NEEDS_CIRCUITS = (
    "Some partners have no route on the base that a runtime would take, so the fabric must connect "
    "them."
)


def compile_steps(setting: Setting, options: Options) -> Compilation:
    """The same for every plan: a file names the ends of each transfer, and no circuits."""
    pattern = setting.pattern
    if (transfers := pattern.gpus * sum(step.shards for step in pattern.steps)) > _MOST_TRANSFERS:
        raise InfeasibleError(
            f"these steps are {transfers:,} transfers, and a file is written for up to "
            f"{_MOST_TRANSFERS:,}; leave out -o"
        )
    topology = _with_circuits(setting.base, pattern, setting.bandwidth)
    schedule = schedule_of(pattern, topology.box_numbers)
    result = compile_schedule(topology, schedule, pattern.name, options)
    if topology is setting.base:
        return result
    return replace(result, notes=(_NEEDS_CIRCUITS, *result.notes))


def _with_circuits(base: Topology, pattern: Pattern, bandwidth: Fraction) -> Topology:
    """What a runtime sees: rewired or not, the fabric connects the partners of each step."""
    routing = Routing(base)
    pairs = (pair for matching in pattern.matchings.tolist() for pair in enumerate(matching))
    circuits = [Link(*pair, bandwidth) for pair in pairs if not has_route(routing, *pair)]
    return replace(base, links=(*base.links, *circuits)) if circuits else base
