"""`rocm-smi --showtopo`: matrices of weights, hops and link types, then NUMA nodes."""

import re
from collections.abc import Iterator
from itertools import combinations

from forestcoll_cli.topology.importers.hardware.machine import (
    MAX_DEVICES,
    Machine,
    Pair,
    PcieKind,
    PcieNode,
)
from forestcoll_cli.topology.importers.options import Options
from forestcoll_cli.topology.importers.source import Notes, Source

SIGNATURE = re.compile(r"(?:Weight|Hops|Link\s+Type)\s+between\s+two\s+GPUs", re.IGNORECASE)

_TITLE = re.compile(r"=+\s*(weight|hops|link|bandwidth)\b|(weight|hops|link).{1,9}between|=")
_NUMA_NODE = re.compile(r"gpu ?\[?([0-9]{1,4})\]?\s*: \(topology\) numa node: (-?[0-9]+)")
_CELLS = {
    "weight": re.compile(r"[0-9]{1,9}|n/a"),
    "hops": re.compile(r"[0-9]{1,9}|n/a"),
    "link": re.compile(r"0|xgmi|pcie|xxxx|n/a"),
    "bandwidth": re.compile(r"[0-9]{1,9}-[0-9]{1,9}|n/a"),
}
_ONE_HOP_WEIGHTS = ("13", "15", "41")
"""Those that RCCL takes for a direct link."""

Rows = list[tuple[int, list[str]]]
Matrix = dict[Pair, str]


def read(source: Source, options: Options, notes: Notes) -> Iterator[Machine]:
    sections, numa_nodes = _split(source)
    last_line = source.text.rstrip().count("\n") + 1
    if not sections.get("link"):
        raise source.error(
            "the output is cut short: it has no 'Link Type' matrix; paste all of "
            "`rocm-smi --showtopo`",
            last_line,
        )
    count = len(sections["link"][0][1])
    if count > MAX_DEVICES:
        raise source.error(f"a box has at most {MAX_DEVICES} GPUs", sections["link"][0][0])
    matrices = {title: _matrix(source, title, rows, count) for title, rows in sections.items()}
    if numa_nodes and numa_nodes.keys() != set(range(count)):
        raise source.error("the list of NUMA nodes is cut short; paste all of it", last_line)
    if not (model := options.gpu) or not (model.is_amd or model.name == "other"):
        raise source.error(
            "rocm-smi does not name the GPU, which sets the speed of its links; "
            "give --gpu one of AMD's models, such as mi210, mi250x or mi300x"
        )
    root = PcieNode(PcieKind.HOST)
    cpus = {node: PcieNode(PcieKind.CPU, root) for node in (None, *numa_nodes.values())}
    machine = Machine(
        model, [PcieNode(PcieKind.GPU, cpus[numa_nodes.get(gpu)]) for gpu in range(count)]
    )
    machine.shows_nics = False
    machine.direct = _direct_links(matrices, notes)
    if machine.direct and "bandwidth" not in matrices and not options.links:
        notes.assume("Each linked pair has one xGMI link; the file has no counts (--links).")
    notes.assume("Ranks follow rocm-smi's numbers.")
    yield machine


def _split(source: Source) -> tuple[dict[str, Rows], dict[int, str]]:
    sections: dict[str, Rows] = {}
    numa_nodes: dict[int, str] = {}
    rows: Rows = []
    for number, line in source.lines():
        line = " ".join(line.lower().split())
        if title := _TITLE.match(line):
            rows = []
            if (name := title[1] or title[2]) in sections:
                raise source.error("a second machine starts here; give each its own file", number)
            if name:
                sections[name] = rows
        elif node := _NUMA_NODE.match(line):
            numa_nodes[int(node[1])] = node[2]
        elif re.match(r"gpu[0-9]", line) and "topology" not in line:
            rows.append((number, line.split()))
    return sections, numa_nodes


def _matrix(source: Source, title: str, rows: Rows, count: int) -> Matrix:
    names = [f"gpu{gpu}" for gpu in range(count)]
    fault = f"the {title} matrix is cut short or garbled; paste the whole output, unedited"
    if len(rows) != count + 1 or rows[0][1] != names:
        raise source.error(fault, rows[-1][0] if rows else None)
    for name, (number, (label, *cells)) in zip(names, rows[1:], strict=True):
        if label != name or len(cells) != count or not all(map(_CELLS[title].fullmatch, cells)):
            raise source.error(fault, number)
    matrix = {(a, b): rows[a + 1][1][b + 1] for a, b in combinations(range(count), 2)}
    for (a, b), cell in matrix.items():
        if title == "link" and cell != rows[b + 1][1][a + 1]:
            raise source.error(f"GPU{a} and GPU{b} disagree on their link type", rows[b + 1][0])
    return matrix


def _direct_links(matrices: dict[str, Matrix], notes: Notes) -> dict[Pair, int]:
    """XGMI also marks pairs that are joined only through other GPUs."""
    pairs = [pair for pair, kind in matrices["link"].items() if kind == "xgmi"]
    if "weight" in matrices:
        direct = [pair for pair in pairs if matrices["weight"][pair] in _ONE_HOP_WEIGHTS]
    else:
        direct = pairs
        notes.warn("Without the weight matrix, every XGMI pair is taken to be directly linked.")
    if pairs and not direct:
        notes.warn("No XGMI pair has the weight of a direct link (13, 15 or 41); give --links.")
    counts = {}
    for pair in direct:
        # `--shownodesbw` gives the bandwidth of one link and of them all.
        one, _, whole = matrices.get("bandwidth", {}).get(pair, "").partition("-")
        counts[pair] = max(int(whole) // int(one), 1) if whole and int(one) else 1
    return counts
