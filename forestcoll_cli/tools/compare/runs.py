"""Tunes a file at a few of the sizes, and simulates each at the sizes around it too."""

import gc
import logging
from collections.abc import Iterable, Sequence
from math import ceil
from typing import NamedTuple

from forestcoll_cli.compiler.tuning.search import Search
from forestcoll_cli.compiler.tuning.trials import Result, Trials
from forestcoll_cli.simulate.prediction import Prediction
from forestcoll_cli.support.parallel import ordered_map
from forestcoll_cli.tools.compare.results import Point

_log = logging.getLogger(__name__)


class TuningPlan(NamedTuple):
    """How much tuning one algorithm gets."""

    trials: Trials
    sizes: Sequence[int]
    files: int
    """At how many of the sizes a file is tuned."""
    effort: float
    """The share of `compile`'s search that each gets. With none, the first that fits is taken."""


class Run(NamedTuple):
    """A file, and its prediction at a size that need not be the one it was tuned for."""

    trials: Trials
    file: Result
    prediction: Prediction

    @property
    def point(self) -> Point:
        choice, factors = self.file.choice, self.trials.backend.options.factors
        nvls = choice.source.nvls != "none"
        return Point(self.prediction, choice.protocol, self.file.blocks, nvls, factors)


class _Task(NamedTuple):
    trials: Trials
    size: int
    effort: float
    neighbours: Sequence[int] = ()


def run_files(plans: Sequence[TuningPlan]) -> list[Run]:
    """Every file that was tuned, at every size that it was tried at."""
    runs = _run_tasks(task for plan in plans for task in _spread(plan))
    served = {(run.trials, run.prediction.size) for run in runs}
    # A size that its neighbours' files cannot serve gets one of its own.
    return runs + _run_tasks(
        _Task(plan.trials, size, 0)
        for plan in plans
        for size in plan.sizes
        if (plan.trials, size) not in served
    )


def fastest(runs: Iterable[Run]) -> dict[int, Run]:
    """By size, from the least."""
    in_order = sorted(runs, key=lambda run: (run.prediction.size, -run.prediction.seconds))
    return {run.prediction.size: run for run in in_order}


def _spread(plan: TuningPlan) -> Iterable[_Task]:
    """From the largest size down, in even steps."""
    trials, sizes, files, effort = plan
    step = ceil(len(sizes) / files)
    for place in range(len(sizes) - 1, -1, -step):
        near = sizes[max(place - step + 1, 0) : place + step]
        yield _Task(trials, sizes[place], effort, [s for s in near if s != sizes[place]])


def _run_tasks(waiting: Iterable[_Task]) -> list[Run]:
    tasks, runs = list(waiting), []
    outcomes = ordered_map(lambda number: _tune(tasks[number]), range(len(tasks)), len(tasks) > 1)
    _log.info("tuning %d files by simulation", len(tasks))
    for done, (outcome, task) in enumerate(zip(outcomes, tasks, strict=True), start=1):
        _log.info("tuning files by simulation: %d of %d done", done, len(tasks))
        runs += [Run(task.trials, *each) for each in outcome]
    return runs


def _tune(task: _Task) -> list[tuple[Result, Prediction]]:
    gc.collect()  # The command turns the collector off, and each search leaves large cycles.
    if not (file := Search(task.trials, task.size, task.effort).run()):
        return []
    served = [size for size in task.neighbours if file.sizes.least <= size <= file.sizes.largest]
    others = task.trials.predictions(file, served).values() if served else ()
    return [(file, prediction) for prediction in (file.prediction, *others)]
