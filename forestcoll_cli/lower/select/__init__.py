"""The instruction selection pass: what each GPU does with its data in each round.

Before: a Schedule in rounds.
After: Code that has only data operations. Run in order of round, and phase by phase, it does the
collective. Its messages and dependencies say what must be ordered to run it in parallel.
"""

from forestcoll_cli.lower.code import Code
from forestcoll_cli.lower.order import Ordered
from forestcoll_cli.lower.select.fifo import FifoSelector
from forestcoll_cli.lower.select.one_sided import OneSidedSelector
from forestcoll_cli.lower.settings import Settings
from forestcoll_cli.targets.runtimes import Limits


def select_instructions(ordered: Ordered, limits: Limits, settings: Settings) -> Code:
    if limits.has_fifos:
        return FifoSelector(ordered, settings).select(limits.sums_on_receipt)
    return OneSidedSelector(ordered, settings).select()
