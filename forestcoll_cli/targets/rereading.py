"""Reads what an emitter has just written, as its runtime would, without a file in between."""

from io import BytesIO

from forestcoll_cli.targets.emission import Emission
from forestcoll_cli.targets.msccl.read import read_xml
from forestcoll_cli.targets.mscclpp import document
from forestcoll_cli.targets.mscclpp.read import PlanReader
from forestcoll_cli.targets.program import Program
from forestcoll_cli.targets.runtimes import Runtime, XmlRuntime


def program_of(emission: Emission, runtime: Runtime) -> Program:
    text = b"".join(emission.content())
    if isinstance(runtime, XmlRuntime):
        file = read_xml(text, emission.name, runtime)
        assert file.program and not file.findings, list(file.findings)
        return file.program
    header, lines = document.parse_by_line(BytesIO(text), emission.name)
    reader = PlanReader(header, emission.name, runtime)
    gpus = list(reader.gpus(map(document.parse_line, lines)))
    shape = reader.finish()
    assert shape and not reader.findings, list(reader.findings)
    return reader.program(shape, gpus)
