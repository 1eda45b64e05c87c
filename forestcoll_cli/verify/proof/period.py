"""Finds out whether a Program that lists every rank only repeats its first few."""

from forestcoll_cli.ir.program import Program
from forestcoll_cli.targets.resolved import keeps_runs_whole


def folded(program: Program) -> Program | None:
    """The shortest Program that expands to this one. Every operand of every rank is compared."""
    shape, gpus = program.shape, program.shape.gpus
    is_symmetric = shape.is_regular and shape.collective.has_a_tree_for_each_rank
    if program.period < gpus or not is_symmetric or program.credits:
        return None
    for period in (n for n in range(1, gpus) if gpus % n == shape.chunks * n % gpus == 0):
        listed = program.first_ranks(period)
        if _repeats(program, listed) and keeps_runs_whole(listed):
            return listed
    return None


def _repeats(whole: Program, listed: Program) -> bool:
    turns = whole.period // listed.period
    tables = (whole.gpus, listed.gpus), (whole.blocks, listed.blocks), (whole.ops, listed.ops)
    return all(
        len(table) == turns * len(first)
        and (column.reshape(turns, -1) == column[: len(first)]).all()
        for table, first in tables
        for column in table.columns().values()
    ) and all(whole.operands_of(rank) == listed.operands_of(rank) for rank in range(whole.period))
