"""What each rank does for `forestcoll probe`."""

import logging
from collections.abc import Sequence

import torch

from forestcoll_cli.tools.execute.exchange import Exchange
from forestcoll_cli.tools.execute.probe.link_rates import Survey, survey_links
from forestcoll_cli.tools.execute.probe.patterns import Case, at_once, buffer_lengths
from forestcoll_cli.tools.execute.ranks.settings import Times
from forestcoll_cli.tools.execute.ranks.world import World
from forestcoll_cli.tools.execute.rounds import Pipeline, rounds_of
from forestcoll_cli.topology.model import Topology

_LOGGER = logging.getLogger(__name__)


def run_probes(
    cases: Sequence[Case], topology: Topology, survey_size: int | None, world: World
) -> tuple[list[Times], Survey | None]:
    """The times of each case, and with `survey_size` the rate of each link."""
    times = []
    for number, case in enumerate(cases, 1):
        _LOGGER.info("timing %s, case %d of %d", case.pattern, number, len(cases))
        times.append(_time(case.pipeline, world))
    if survey_size is None:
        return times, None
    # Whatever disturbs a round makes it slower, so the best is the nearest to a link's own rate.
    survey = survey_links(topology, survey_size, lambda sends: _time(at_once(sends), world).min)
    return times, survey


def _time(pipeline: Pipeline, world: World) -> Times:
    rounds = rounds_of(pipeline, [world.rank])[world.rank]
    input, output = (
        torch.zeros(length, dtype=torch.uint8, device=world.device)
        for length in buffer_lengths(pipeline, world.rank)
    )
    exchange = Exchange(input, output, batched=input.is_cuda)
    return world.time(lambda: exchange.run(rounds))
