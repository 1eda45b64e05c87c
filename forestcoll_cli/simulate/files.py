"""Simulates an MSCCL XML or MSCCL++ JSON file, whichever tool wrote it."""

import os
from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from pathlib import Path

from forestcoll_cli.ir.program import Program
from forestcoll_cli.simulate.prediction import Prediction
from forestcoll_cli.simulate.simulator import DeadlockError, Simulator
from forestcoll_cli.simulate.trace import trace_text
from forestcoll_cli.support.errors import InfeasibleError, InputError, did_you_mean
from forestcoll_cli.targets.findings import Kind
from forestcoll_cli.targets.hardware import usable_by
from forestcoll_cli.targets.runtimes import RUNTIMES, PlanRuntime, Runtime
from forestcoll_cli.topology.model import Topology
from forestcoll_cli.verify.report import is_forest
from forestcoll_cli.verify.runtime_file import verify_runtime_file


def simulator_for(program: Program, topology: Topology, runtime: Runtime) -> Simulator:
    usable = usable_by(runtime, topology)
    if isinstance(runtime, PlanRuntime):
        return Simulator(program, usable, put_flushes=runtime.put_flushes)
    return Simulator(program, usable, runtime.slot_bytes[program.header.protocol])


class FileSimulator:
    """Reads a file, or a directory of every rank's plan, once, to predict any number of sizes.

    Without `target`, the runtime is the first that would load the file. Raises InputError if the
    file cannot be read or is for another number of GPUs, and InfeasibleError if it would not run.
    """

    def __init__(
        self, path: str | os.PathLike[str], topology: Topology, target: str | None = None
    ) -> None:
        self._path, self.name = Path(path), os.fspath(path)
        if target not in (None, *RUNTIMES):
            raise InputError(f"unknown target '{target}'{did_you_mean(target or '', RUNTIMES)}")
        if is_forest(self._path):
            raise InputError("a forest has no timing; compile it for a runtime first", self.name)
        verdict = verify_runtime_file(
            path,
            RUNTIMES.get(target or ""),
            box_of=topology.box_numbers,
            max_blocks=topology.multiprocessors,
            root=0,
            execute=False,
        )
        self.target, self.collective, self.gpus = verdict.runtime, verdict.collective, verdict.gpus
        if verdict.findings:
            raise InfeasibleError(
                f"{self.name} would not run on {self.target}: {verdict.findings[0]}"
            )
        if not verdict.program:
            message = "a simulation needs the plan of every rank; compile with --ranks all"
            raise InputError(message, self.name)
        assert verdict.sizes
        self.sizes, self._program = verdict.sizes, verdict.program
        self.protocol = verdict.program.header.protocol
        self._simulator = self._simulator_on(topology)

    def on(self, topology: Topology) -> "FileSimulator":
        """The same file on a cluster of the same GPUs and boxes, without reading it again."""
        other = copy(self)
        other._simulator = self._simulator_on(topology)
        return other

    def run(self, size: int) -> Prediction:
        """`size` is in bytes of the full buffer."""
        if size not in self.sizes:
            raise InputError(f"it does not serve {size:,} bytes, only {self.sizes}", self.name)
        try:
            return self._simulator.run(size)
        except DeadlockError as error:
            raise DeadlockError(f"{self.name}: {self._cycle(size) or error}") from None
        except InfeasibleError as error:
            raise InfeasibleError(f"{self.name}: {error}") from None

    def trace(self, size: int) -> tuple[Iterator[bytes], int]:
        """A trace that Perfetto opens, and how many ranks fit in it."""
        return trace_text(self._simulator, size)

    def _simulator_on(self, topology: Topology) -> Simulator:
        return simulator_for(self._program, topology, RUNTIMES[self.target])

    def _cycle(self, size: int) -> str | None:
        """The verifier can name each wait of a deadlock, unless the launch is too large for it."""
        with suppress(InputError):
            findings = verify_runtime_file(self._path, RUNTIMES[self.target], size=size).findings
            return next((str(each) for each in findings if each.kind is Kind.DEADLOCK), None)
        return None
