"""Takes the first candidate, in order of preference, that fits the runtime."""

import logging
from collections.abc import Iterable
from dataclasses import replace

from forestcoll_cli.compiler.backend import Backend, Build
from forestcoll_cli.compiler.candidates import Candidate, Candidates
from forestcoll_cli.compiler.notes import explain_schedule
from forestcoll_cli.lower.pipeline import layouts
from forestcoll_cli.lower.settings import DoesNotFitError, Limit, LimitError
from forestcoll_cli.support.errors import InfeasibleError
from forestcoll_cli.support.units import format_bandwidth

_log = logging.getLogger(__name__)
Obstacles = dict[Candidate, DoesNotFitError]
"""Why each candidate does not fit, even in its leanest layout."""


def default_build(backend: Backend) -> Build:
    """The simplest schedule that comes near the bound and fits, or else the best that fits."""
    candidates = Candidates(backend.problem, backend.options, backend.nominal)
    try:
        build, obstacles = first_that_fits(backend, candidates.in_order())
    except DoesNotFitError as error:
        job, reason = backend.whole.job, with_remedy(error, backend)
        if not job.is_regular and job.units > job.gpus:
            reason += f". The sizes share only a {job.unit_name}; pad them to share a larger one"
        raise InfeasibleError(f"no schedule fits {backend.runtime.name}: {reason}") from None
    notes = [*build.notes, *explain_schedule(candidates, build.candidate, backend.options)]
    if better := next((each for each in obstacles if each.algbw > build.candidate.algbw), None):
        reason = with_remedy(obstacles[better], backend)
        notes.append(f"A schedule of {format_bandwidth(better.algbw)} does not fit: {reason}.")
    return replace(build, notes=notes)


def with_remedy(error: DoesNotFitError, backend: Backend) -> str:
    """Advises only the flags that could change this request."""
    if not isinstance(error, LimitError):
        return str(error)
    options = backend.options
    remedies = {
        "raise --max-blocks if the GPU can keep more resident": error.limit
        is Limit.RESIDENT_BLOCKS,
        "leave out --trees": options.trees,
        "leave out --cross-box": options.cross_box != "auto",
        "leave out --max-depth": options.max_depth,
        "choose --target mscclpp": backend.runtime.limits.has_fifos,
    }
    advice = ", or ".join(remedy for remedy, helps in remedies.items() if helps)
    return f"{error}; {advice or 'take fewer GPUs'}"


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
                # Without its traceback, which would keep the whole attempt in memory.
                obstacles[candidate] = error.with_traceback(None)
    if not obstacles:
        raise InfeasibleError(
            "--nvls on cannot be met: no tree has a star that covers all the GPUs of a "
            "multicast switch; try --trees 1, or --nvls auto"
        )
    simplest = min(reversed(obstacles), key=lambda each: each.schedule.chunks)
    raise obstacles[simplest]
