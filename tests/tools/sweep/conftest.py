from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from tools.sweep.probes import PROBE

from forestcoll_cli.tools.sweep.kinds.registry import KINDS
from forestcoll_cli.tools.sweep.tasks import compiler_identity
from forestcoll_cli.tools.sweep.workers.child import outcome_of
from forestcoll_cli.tools.sweep.workers.isolation import Sandboxes


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(KINDS, "probe", PROBE)
    compiler_identity.cache_clear()  # As the processes that a test starts will find it.


@pytest.fixture
def in_process(monkeypatch):
    """Saves starting processes, where isolation is not what is tested."""

    def run(_, task):
        with TemporaryDirectory() as folder:
            return outcome_of(task, Path(folder))

    monkeypatch.setattr(Sandboxes, "run", run)
    monkeypatch.setattr("forestcoll_cli.tools.sweep.workers.local.usable_cores", lambda: 1)
