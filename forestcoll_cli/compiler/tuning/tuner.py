"""The fastest file for a size, or a few files for a range of sizes."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from math import inf

from forestcoll_cli.baselines.catalogue import ALGORITHMS
from forestcoll_cli.compiler.emitting import Emitter, Fit
from forestcoll_cli.compiler.fitting import Fitter
from forestcoll_cli.compiler.tuning.bands import Band, choose_bands, edges_of
from forestcoll_cli.compiler.tuning.search import Search
from forestcoll_cli.compiler.tuning.space import MOST_HOPS
from forestcoll_cli.compiler.tuning.trials import Choice, Result, Trials
from forestcoll_cli.errors import InfeasibleError
from forestcoll_cli.forest.job import Job
from forestcoll_cli.parallel import ordered_map
from forestcoll_cli.simulate.prediction import Prediction
from forestcoll_cli.targets.runtimes import PlanRuntime
from forestcoll_cli.units import format_exact_size

_log = logging.getLogger(__name__)
_MOST_GPUS_RECHECKED = 64
_FEW_CHUNKS = 128
_REACH = 5
"""A file is tried at so many sizes on either side of its own."""
_WIDEST_PADDED_BAND = 6
"""Packets beside plain data need scratch in proportion to the band's most over its least."""


def is_tunable(emitter: Emitter) -> bool:
    job = emitter.whole.job
    hops = job.gpus * job.units * len(job.collective.flows)
    return emitter.problem.bound.algbw is not None and hops <= MOST_HOPS


def tune(emitter: Emitter, size: int) -> Fit:
    """Where tuning cannot be done, the fitter chooses, or says why nothing serves the size."""
    if is_tunable(emitter) and (best := Search(trials := Trials(emitter), size).run()):
        fits = [_fit(trials, best, None)]
        # The search starts elsewhere, so it could miss what a user would have had without it.
        if emitter.whole.job.gpus <= _MOST_GPUS_RECHECKED and best.prediction.limit != "bandwidth":
            with suppress(InfeasibleError):
                fits.append(trials.predicted(Fitter(emitter).fit(), size))
        fit = min(fits, key=lambda fit: fit.prediction.seconds if fit.prediction else inf)
        return replace(fit, notes=[*fit.notes, *_of_few_factors(emitter.whole.job, size, fit)])
    fit = Fitter(emitter).fit()
    if fit.algbw is None:
        return fit
    note = "It is too large to tune by simulation, so it was chosen by its links' loads alone."
    return replace(fit, notes=[*fit.notes, note])


def _of_few_factors(job: Job, size: int, fit: Fit) -> Iterator[str]:
    chunk, even = size // fit.emission.chunks, divisible_size(job, size)
    is_slow = fit.prediction and fit.prediction.limit != "bandwidth"
    if is_slow and even != size and job.is_regular and fit.emission.chunks < _FEW_CHUNKS < chunk:
        yield (
            f"Warning: {size:,} bytes cannot be cut into many equal chunks, which slows the file. "
            f"A size such as {format_exact_size(even)} can."
        )


def tune_bands(emitter: Emitter, sizes: Sequence[int]) -> list[Fit]:
    """Files whose bands meet, and cover the sizes from the first to the last."""
    if not is_tunable(emitter):
        raise InfeasibleError(
            "a range of sizes is tuned by simulation, which needs data to move, and at most about "
            f"{MOST_HOPS:,} chunk transfers (256 GPUs); give one --size"
        )
    trials = Trials(emitter)
    winners = list(_tune_each(trials, sizes))
    tuned = [winner.size for winner in winners]

    def row(place: int) -> dict[int, Prediction]:
        _log.info("trying the file for %s at other sizes", format_exact_size(tuned[place]))
        return trials.predictions(
            winners[place], tuned[max(place - _REACH, 0) : place + _REACH + 1]
        )

    rows = list(ordered_map(row, range(len(winners)), in_parallel=True))
    seconds = [[row[size].seconds if size in row else inf for size in tuned] for row in rows]
    edges, runtime = edges_of(tuned), emitter.runtime
    edges[0], edges[-1] = min(edges[0], sizes[0]), sizes[-1] + 1

    def can_serve(band: Band) -> bool:
        winner, least, most = winners[band.file], edges[band.first], edges[band.end] - 1
        if isinstance(runtime, PlanRuntime) and least > runtime.largest_minimum:
            return False
        if winner.sizes.least and most > _WIDEST_PADDED_BAND * least:
            return False
        return most <= (
            _WIDEST_PADDED_BAND * winner.size
            if winner.choice.protocol == "packets"
            else winner.sizes.largest
        )

    if not (bands := choose_bands(seconds, runtime.files or len(tuned), can_serve)):
        raise InfeasibleError(
            f"no set of files that {runtime.name} can load covers this range; narrow it"
        )
    return [
        replace(
            _fit(trials, winners[file], (edges[first], edges[end] - 1)),
            prediction=rows[file][tuned[end - 1]],
        )
        for first, end, file in bands
    ]


def _tune_each(trials: Trials, sizes: Sequence[int]) -> Iterator[Result]:
    """The best file for each size, which is rounded down until it can be cut into chunks."""
    hints: list[Choice] = []
    for size in dict.fromkeys(divisible_size(trials.emitter.whole.job, size) for size in sizes):
        if not (best := Search(trials, size).run(hints)):
            # The fitter knows the reason, if the runtime is to blame.
            options = replace(trials.emitter.options, size=size)
            Fitter(Emitter(trials.emitter.whole, trials.emitter.runtime, options)).fit()
            raise InfeasibleError(
                f"nothing small enough to simulate serves {format_exact_size(size)}"
            )
        hints = [best.choice]
        yield best


def divisible_size(job: Job, size: int) -> int:
    """The size, rounded down by at most an eighth so that it cuts into very many chunks."""
    units = 1 if len(job.collective.flows) > 1 else job.units
    grain = units << max((size // units).bit_length() - 4, 0)
    return size // grain * grain or size


def _fit(trials: Trials, result: Result, band: tuple[int, int] | None) -> Fit:
    candidate, settings = trials.written(result.choice, result.size, result.unit)
    notes = []
    if not candidate.solved:
        chosen = (
            "the fastest found" if trials.emitter.options.algorithm == "forest" else "a baseline"
        )
        notes.append(f"This is {chosen}: {ALGORITHMS[candidate.algorithm].description}.")
    elif result.choice.regrowth:
        notes.append("Its trees were grown again in time, so that links are busy from the start.")
    fit = trials.emitter.fit(candidate, settings._replace(band=band), notes)
    return replace(fit, prediction=result.prediction)
