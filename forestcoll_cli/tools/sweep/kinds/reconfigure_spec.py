"""The settings of a case that plans the rewiring of an optical fabric."""

from typing import Annotated

from pydantic import Field

from forestcoll_cli.targets.runtimes import RUNTIMES
from forestcoll_cli.tools.photonic.pattern_names import PATTERN_NAMES
from forestcoll_cli.tools.photonic.times import USUAL_LATENCY, parse_time
from forestcoll_cli.tools.sweep.kinds.values import CollectiveName, Size, one_of, scalar
from forestcoll_cli.topology.language.values import Bandwidth, Count, Spec

_Time = Annotated[float, scalar(parse_time, str)]


class ReconfigureSpec(Spec):
    """The flags of `forestcoll reconfigure`. Without a topology, the base is a one-way ring."""

    pattern: Annotated[str, one_of(PATTERN_NAMES)] | None = None
    collective: CollectiveName | None = Field(default=None, description="By default the pattern's.")
    gpus: Count | None = Field(default=None, description="On the one-way ring.")
    size: Size | None = Field(default=None, description="Of the full buffer, such as 64 MiB.")
    delay: _Time | None = Field(default=None, description="Of one rewiring, such as 25 us.")
    bandwidth: Bandwidth | None = Field(default=None, description="Of a GPU's port.")
    alpha: _Time = Field(
        default_factory=lambda: parse_time(USUAL_LATENCY), description="To start a step."
    )
    delta: _Time = Field(
        default_factory=lambda: parse_time(USUAL_LATENCY), description="For each hop."
    )
    from_base: bool = Field(False, description="Whether runs pay for their first wiring.")
    target: Annotated[str, one_of(tuple(RUNTIMES))] = Field(
        "mscclpp", description="Of the file that `schedules` keeps."
    )
