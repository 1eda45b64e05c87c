"""Runs sweeps for the tests, and reads what they leave."""

import csv
import json
import subprocess
import sys
import time
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

from forestcoll_cli.cli.main import run

ROOT = Path(__file__).parents[3]
_WITH_PROBES = """
import sys
sys.path.insert(0, sys.argv.pop(1))
from forestcoll_cli.__main__ import main
from forestcoll_cli.tools.sweep.kinds.registry import KINDS
from tools.sweep.probes import PROBE
KINDS["probe"] = PROBE
main()
"""


def command(*arguments):
    with redirect_stdout(StringIO()) as output:
        status = run([*map(str, arguments), "--json"])
    return {"exit": status} | json.loads(output.getvalue())


def sweep(text, *flags, output="out"):
    Path("sweep.yaml").write_text(text)
    return command("sweep", "sweep.yaml", "-o", output, *flags)


def start(*flags, path="sweep.yaml", stderr=subprocess.PIPE):
    """The command in a process of its own."""
    arguments = [str(ROOT / "tests"), "sweep", path, "-o", "out", "--json", *map(str, flags)]
    return subprocess.Popen(
        [sys.executable, "-c", _WITH_PROBES, *arguments],
        stdout=subprocess.PIPE,
        stderr=stderr,
        text=True,
    )


def rows(folder="out"):
    return list(map(json.loads, Path(folder, "results.jsonl").read_text().splitlines()))


def column(key, folder="out"):
    return [row.get(key) for row in rows(folder)]


def csv_rows(folder="out"):
    with Path(folder, "results.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def results(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("results.*")}


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_ended(process):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(process)], capture_output=True).stdout
    return state.strip()[:1] in (b"", b"Z")
