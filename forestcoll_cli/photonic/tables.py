"""Plans as rows of text, for a terminal or a page."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from math import ceil

from forestcoll_cli.photonic.planner import STRATEGIES, Outcome, Planner, Setting
from forestcoll_cli.photonic.plans import Plan
from forestcoll_cli.photonic.slices import Slice
from forestcoll_cli.photonic.wirings import in_words
from forestcoll_cli.units import format_bandwidth, format_size, format_time

Table = list[list[str]]
Grid = Sequence[Sequence[Outcome]]
"""A row for each size, and in it an outcome for each delay. Both rise."""
PREDICTED = "Times are predicted by the model of steps; nothing was measured on an optical fabric."


def title(setting: Setting) -> str:
    pattern = setting.pattern
    return f"{setting.base.name}: {pattern.name} {pattern.collective} on {pattern.gpus:,} GPUs"


def costs(setting: Setting) -> str:
    return (
        f"{format_bandwidth(setting.bandwidth)} a port, {format_time(setting.alpha)} to start a "
        f"step, {format_time(setting.delta)} a hop"
    )


def letter(strategy: str) -> str:
    return strategy[0].upper()


def strategy_table(outcome: Outcome) -> Table:
    rewirings = {
        "always": len(outcome.best.choices),
        "best": outcome.best.rewirings,
        "runs": outcome.runs.rewirings,
    }
    rows = [["Time", "Speed-up", "Rewirings", "Strategy", ""]]
    for name, seconds in outcome.seconds.items():
        gain = f"{outcome.seconds['static'] / seconds:.2f}x"
        words = STRATEGIES[name] + "  <- fastest" * (name == outcome.winner())
        rows.append([format_time(seconds), gain, f"{rewirings.get(name, 0):,}", name, words])
    return rows


def step_table(planner: Planner, plan: Plan, size: int) -> Table:
    """Steps that repeat the one before share its row."""
    rows = [["Step", "Sends", "Theta", "Hops", "Time", "Pairs", "Choice", "Circuits"]]
    for cells, run in groupby(enumerate(_steps(planner, plan, size), 1), lambda each: each[1]):
        numbers = [number for number, _ in run]
        rows.append(["-".join(map(str, dict.fromkeys([numbers[0], numbers[-1]]))), *cells])
    return rows


def sum_in_words(plan: Plan) -> str:
    steps = format_time(plan.seconds - plan.rewirings * plan.delay)
    if not plan.rewirings:
        return f"{steps} of steps, and no rewiring"
    delays = f"{plan.rewirings:,} x {format_time(plan.delay)}"
    return f"{steps} of steps + {delays} of rewiring = {format_time(plan.seconds)}"


def maps_of(grid: Grid) -> dict[str, bool]:
    """The heading of each map, and whether the forest competes in it."""
    has_forest = "forest" in grid[0][0].seconds
    return {"The steps alone": False} | ({"Beside the forest": True} if has_forest else {})


def maps_in_text(grid: Grid) -> Iterator[str]:
    """A letter for each winner, with the largest size on top and the delays along the bottom."""
    sizes = [format_size(row[0].size) for row in grid]
    margin = 2 + max(map(len, sizes))
    delays = "".join(f"{format_time(each.delay):<8} " for each in grid[0][::3]).rstrip()
    for heading, with_forest in maps_of(grid).items():
        yield f"\n{heading}: the fastest, by size and delay"
        for size, row in reversed(list(zip(sizes, grid, strict=True))):
            yield "  ".join([size.rjust(margin), *(letter(o.winner(with_forest)) for o in row)])
        yield " " * (margin + 2) + delays
    yield ""
    yield from (f"  {letter(name)}  {name}: {STRATEGIES[name]}" for name in grid[0][0].seconds)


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


def _steps(planner: Planner, plan: Plan, size: int) -> Iterator[list[str]]:
    pattern = planner.setting.pattern
    for number, (step, choice) in enumerate(zip(pattern.steps, plan.choices, strict=True)):
        theta, hops = planner.congestion(number, choice.wiring)
        action = "preset" if choice.wiring and not number else "stay"
        yield [
            format_size(ceil(size * step.shards / pattern.gpus)),
            f"{theta:.4g}",
            str(hops),
            format_time(choice.seconds),
            in_words(pattern.matchings[step.matching]),
            "rewire" if choice.rewires else action,
            planner.name_of(choice.wiring),
        ]
