import pytest

from forestcoll_cli.cli.main import run
from forestcoll_cli.compiler.tuning import search
from forestcoll_cli.tools.compare import comparison


@pytest.fixture
def write_report(tmp_path, monkeypatch):
    """Unless it is to be `simulated`, our file is taken to be too large for that."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(search, "_BUDGET", 0)

    def write(text, *arguments, simulated=False):
        monkeypatch.setattr(comparison, "is_tunable", lambda _: simulated)
        (tmp_path / "my cluster.yaml").write_text(text)
        assert (
            run(["report", "my cluster.yaml", "-o", "page.html", "--size=64M..128M", *arguments])
            == 0
        )
        return tmp_path / "page.html"

    return write
