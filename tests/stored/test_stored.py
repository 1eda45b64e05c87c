"""Files that a release wrote, and that every later one must open whole. Never write them again."""

from pathlib import Path

from forestcoll_cli import load_topology, verify_file

HERE = Path(__file__).parent


def test_a_topology_and_its_forest_from_0_1_0():
    report = verify_file(HERE / "forest-0.1.0.json", load_topology(HERE / "topology-0.1.0.yaml"))
    assert (report.ok, report.collective, report.optimal) == (True, "allreduce", True)
    assert (report.algbw, report.topology_matches) == (7.5, None)
