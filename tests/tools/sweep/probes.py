"""A kind of case that needs no topology, and that misbehaves on request."""

import gc
import os
import signal
import time
from pathlib import Path

from forestcoll_cli.tools.sweep.kinds.registry import Kind
from forestcoll_cli.topology.language.values import Spec

_leaked = []


class ProbeSpec(Spec):
    act: str = "nothing"
    number: int = 0
    marker: str = ""


def probe(settings, context):
    if settings.act == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    elif settings.act == "exit":
        os._exit(7)
    elif settings.act == "raise":
        raise ZeroDivisionError("on purpose")
    elif settings.act == "hang":
        time.sleep(60)
    elif settings.act == "hog":
        b"x" * (300 << 20)
    elif settings.act == "leak":
        _leaked.append(b"x" * (80 << 20))
    elif settings.act == "litter":
        cycle = [b"x" * (40 << 20), *([] for _ in range(1000))]
        cycle.append(cycle)
        return {"process": os.getpid(), "collects": gc.isenabled()}
    elif settings.act == "dawdle":
        time.sleep(0.05 * (settings.number % 2 == 0))
    elif settings.act == "hang once" and not (marker := Path(settings.marker)).exists():
        marker.with_suffix(".draft").write_text(f"{os.getppid()} {os.getpid()}")
        marker.with_suffix(".draft").rename(marker)
        time.sleep(60)
    return {"square": settings.number**2}


PROBE = Kind(ProbeSpec, f"{__name__}:probe", {"square": "Square"})
