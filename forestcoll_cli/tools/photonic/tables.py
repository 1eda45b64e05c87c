"""Plans as rows of text, for a terminal or a page."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from math import ceil

from forestcoll_cli.support.units import format_bandwidth, format_size, format_time
from forestcoll_cli.tools.photonic.planner import Outcome, Planner, Setting
from forestcoll_cli.tools.photonic.plans import BASE, Plan
from forestcoll_cli.tools.photonic.slices import Slice
from forestcoll_cli.tools.photonic.strategies import STRATEGIES, Times, axes_of, comparisons, letter
from forestcoll_cli.tools.photonic.wirings import describe_wiring

Table = list[list[str]]
_PRESET = "The first wiring of runs is set beforehand, at no cost; --from-base makes it pay."
_PREDICTED = "Times are predicted by the model of steps; nothing was measured on an optical fabric."


def title(setting: Setting) -> str:
    pattern = setting.pattern
    return f"{setting.base.name}: {pattern.name} {pattern.collective} on {pattern.gpus:,} GPUs"


def costs(setting: Setting) -> str:
    return (
        f"{format_bandwidth(setting.bandwidth)} a port, {format_time(setting.alpha)} to start a "
        f"step, {format_time(setting.delta)} a hop"
    )


def strategy_table(outcome: Outcome) -> Table:
    rewirings = {
        "always": len(outcome.best.choices),
        "best": outcome.best.rewirings,
        "runs": outcome.runs.rewirings,
    }
    rows = [["Time", "Speed-up", "Rewirings", "Strategy", ""]]
    for name, seconds in outcome.times.seconds.items():
        gain = f"{outcome.times.seconds['static'] / seconds:.2f}x"
        meaning = STRATEGIES[name] + "  <- fastest" * (name == outcome.times.winner())
        rows.append([format_time(seconds), gain, f"{rewirings.get(name, 0):,}", name, meaning])
    return rows


def step_table(planner: Planner, plan: Plan, size: int) -> Table:
    """Steps that repeat the one before share its row."""
    rows = [["Step", "Sends", "Theta", "Hops", "Time", "Pairs", "Choice", "Circuits"]]
    for cells, run in groupby(enumerate(_steps(planner, plan, size), 1), lambda each: each[1]):
        numbers = [number for number, _ in run]
        rows.append(["-".join(map(str, dict.fromkeys([numbers[0], numbers[-1]]))), *cells])
    return rows


def notes(planner: Planner, outcomes: Iterable[Outcome]) -> list[str]:
    presets = any(_is_preset(outcome.runs) for outcome in outcomes)
    return [_PREDICTED, *[_PRESET] * presets, *planner.notes]


def describe_total(plan: Plan) -> str:
    steps = format_time(plan.seconds - plan.rewirings * plan.delay)
    if not plan.rewirings:
        return f"{steps} of steps, and no rewiring"
    delays = f"{plan.rewirings:,} x {format_time(plan.delay)}"
    return f"{steps} of steps + {delays} of rewiring = {format_time(plan.seconds)}"


def maps_in_text(cases: Sequence[Times]) -> Iterator[str]:
    """A letter for each winner, with the largest size on top and the delays along the bottom."""
    sizes, delays = axes_of(cases)
    margin = 2 + max(len(format_size(size)) for size in sizes)
    for heading, with_forest in comparisons(cases).items():
        yield f"\nThe fastest by size and delay: {heading}"
        winners = {(each.size, each.delay): letter(each.winner(with_forest)) for each in cases}
        for size in reversed(sizes):
            yield "  ".join([format_size(size).rjust(margin), *(winners[size, d] for d in delays)])
        yield " " * (margin + 2) + " ".join(f"{format_time(d):<8}" for d in delays[::3]).rstrip()
    yield ""
    yield from (f"  {letter(name)}  {name}: {STRATEGIES[name]}" for name in cases[0].seconds)


def slice_table(slices: Sequence[Slice], size: int | None) -> Table:
    best = slices[0].bound.algbw
    if best is None:
        rounds = ([str(s.bound.rounds), str(s.diameter), s.name] for s in slices)
        return [["Rounds", "Diameter", "Shape"], *rounds]
    rows = [["algbw", "Of the best", *["Time"] * bool(size), "Diameter", "Shape"]]
    for each in slices:
        algbw = float(each.bound.algbw or 0)
        time = [format_time(size / (algbw * 1e9))] if size else []
        rows.append(
            [format_bandwidth(algbw), f"{algbw / best:.1%}", *time, str(each.diameter), each.name]
        )
    return rows


def _is_preset(plan: Plan) -> bool:
    return plan.choices[0].wiring != BASE and not plan.choices[0].rewires


def _steps(planner: Planner, plan: Plan, size: int) -> Iterator[list[str]]:
    pattern = planner.setting.pattern
    for number, (step, choice) in enumerate(zip(pattern.steps, plan.choices, strict=True)):
        theta, hops = planner.congestion(number, choice.wiring)
        action = "preset" if not number and _is_preset(plan) else "stay"
        yield [
            format_size(ceil(size * step.shards / pattern.gpus)),
            f"{theta:.4g}",
            str(hops),
            format_time(choice.seconds),
            describe_wiring(pattern.matchings[step.matching]),
            "rewire" if choice.rewires else action,
            planner.name_of(choice.wiring),
        ]
