"""Finds the Target of a runtime."""

from forestcoll_cli.targets.interface import Target
from forestcoll_cli.targets.runtimes import Runtime, XmlRuntime


def target_of(runtime: Runtime) -> Target:
    # Imported on use, to keep numpy out of start-up.
    from forestcoll_cli.targets.msccl.target import XmlTarget
    from forestcoll_cli.targets.mscclpp.target import PlanTarget

    return XmlTarget(runtime) if isinstance(runtime, XmlRuntime) else PlanTarget(runtime)
