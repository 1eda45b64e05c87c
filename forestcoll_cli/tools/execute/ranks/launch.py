"""Gets a task running on every rank, whether a launcher starts them or we do."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from forestcoll_cli.support.errors import InfeasibleError, InputError
from forestcoll_cli.support.units import format_size
from forestcoll_cli.tools.execute.ranks.failures import RankError, require_torch
from forestcoll_cli.tools.execute.ranks.settings import Settings

if TYPE_CHECKING:
    from forestcoll_cli.tools.execute.ranks.world import World

Result = TypeVar("Result")
MOST_LOCAL_RANKS = 128
_VARIABLES = ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")


def launched_rank(settings: Settings) -> int:
    """The rank that a launcher gave this process, or 0."""
    text = os.environ.get("RANK", "")
    return int(text) if text.isdecimal() and not settings.local else 0


def check_launch(settings: Settings, ranks: int, name: str) -> None:
    """All that can be refused before torch, which takes seconds, is imported."""
    require_torch()
    if settings.local:
        if "TORCHELASTIC_RUN_ID" in os.environ:
            raise InputError("--local starts its own ranks; leave it out under torchrun")
        if ranks > MOST_LOCAL_RANKS:
            raise InfeasibleError(
                f"--local starts up to {MOST_LOCAL_RANKS} ranks, and {name} has {ranks:,}; "
                "use torchrun on a cluster"
            )
        return
    if missing := [variable for variable in _VARIABLES if not os.environ.get(variable)]:
        raise InputError(
            f"{missing[0]} is not set; start {ranks} ranks with torchrun, "
            "or pass --local to start them here"
        )
    if (size := _number("WORLD_SIZE")) != ranks:
        raise InputError(f"it is for {ranks} ranks, and the world size is {size}", name)
    if _number("RANK") >= ranks:
        raise InputError(f"RANK must be from 0 to {ranks - 1}, not {_number('RANK')}")
    _number("MASTER_PORT")


def check_memory(settings: Settings, size: int) -> None:
    """`size` is what all the ranks need together. Local ranks would take the machine down."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if settings.local and size > memory:
        raise InfeasibleError(
            f"the ranks need about {format_size(size)} together, and this machine has "
            f"{format_size(memory)}; choose a smaller size"
        )


def with_backend(settings: Settings, ranks: int) -> Settings:
    """With `auto` settled: NCCL where every rank of this host can have a GPU of its own."""
    import torch
    import torch.distributed as dist

    if not dist.is_available():
        raise InfeasibleError("this build of PyTorch lacks torch.distributed; install another")
    here = ranks if settings.local else _number("LOCAL_WORLD_SIZE") or _number("LOCAL_RANK") + 1
    # Counting leaves CUDA unstarted, so that ranks can still be forked.
    gpus = torch.cuda.device_count() if dist.is_nccl_available() else 0
    if settings.backend == "nccl" and gpus < here:
        raise InfeasibleError(
            f"NCCL needs a GPU for each of this host's {here} ranks, and PyTorch can use {gpus}; "
            "pass --backend gloo to run on CPUs"
        )
    if settings.backend != "auto":
        return settings
    return settings._replace(backend="nccl" if gpus >= here else "gloo")


def launch(task: Callable[["World"], Result], ranks: int, settings: Settings) -> Result:
    """The task's result on this rank, or with `settings.local`, on rank 0."""
    from forestcoll_cli.tools.execute.ranks.local import run_locally
    from forestcoll_cli.tools.execute.ranks.world import joined

    if settings.local:
        return run_locally(task, ranks, settings)
    try:
        with joined(settings, _number("LOCAL_RANK")) as world:
            return task(world)
    except RankError as error:
        raise error.seen_by(_number("RANK")) from None


def _number(variable: str) -> int:
    if not (text := os.environ.get(variable, "0").strip()).isdecimal():
        raise InputError(f"{variable} must be a whole number, not '{text:.40}'")
    return int(text)
