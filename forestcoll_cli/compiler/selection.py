"""Takes the first candidate, in order of preference, that fits the runtime."""

import logging
from collections.abc import Iterable
from dataclasses import replace

from forestcoll_cli.compiler.backend import Backend, Build
from forestcoll_cli.compiler.candidates import Candidate, Candidates
from forestcoll_cli.compiler.notes import explain_schedule
from forestcoll_cli.errors import InfeasibleError
from forestcoll_cli.lower.pipeline import layouts
from forestcoll_cli.lower.settings import DoesNotFitError
from forestcoll_cli.units import format_bandwidth

_log = logging.getLogger(__name__)
Obstacles = dict[Candidate, str]
"""Why each candidate does not fit, even in its leanest layout."""


def default_build(backend: Backend) -> Build:
    """The simplest schedule that comes near the bound and fits, or else the best that fits."""
    candidates = Candidates(backend.problem, backend.options, backend.nominal)
    try:
        build, obstacles = first_that_fits(backend, candidates.in_order())
    except DoesNotFitError as error:
        job, reason = backend.whole.job, str(error)
        if not job.is_regular and job.units > job.gpus:
            reason += f". The sizes share only a {job.unit_name}; pad them to share a larger one"
        raise InfeasibleError(f"no schedule fits {backend.runtime.name}: {reason}") from None
    notes = [*build.notes, *explain_schedule(candidates, build.candidate, backend.options)]
    if better := next((each for each in obstacles if each.algbw > build.candidate.algbw), None):
        notes.append(
            f"A schedule of {format_bandwidth(better.algbw)} does not fit: {obstacles[better]}."
        )
    return replace(build, notes=notes)


def first_that_fits(backend: Backend, candidates: Iterable[Candidate]) -> tuple[Build, Obstacles]:
    """Raises the DoesNotFitError of the candidate with the fewest chunks."""
    obstacles: Obstacles = {}
    for candidate in candidates:
        _log.info("laying out thread blocks")
        left_open = backend.settings(candidate, backend.protocols[0])
        for settings in layouts(candidate.schedule, backend.runtime.limits, left_open):
            try:
                return backend.build(candidate, settings), obstacles
            except DoesNotFitError as error:
                obstacles[candidate] = str(error)
    if not obstacles:
        raise InfeasibleError(
            "--nvls on cannot be met: no tree has a star that covers all the GPUs of a "
            "multicast switch; try --trees 1, or --nvls auto"
        )
    simplest = min(reversed(obstacles), key=lambda each: each.schedule.chunks)
    raise DoesNotFitError(obstacles[simplest])
