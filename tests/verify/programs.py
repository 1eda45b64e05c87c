"""Reads the Program of a file that is held in memory."""

from io import BytesIO

from forestcoll_cli.support.errors import InputError
from forestcoll_cli.targets.loading import read


def parse(text, name, runtime):
    file = read(BytesIO(text), name, runtime)
    if file.findings or not file.program:
        raise InputError("; ".join(map(str, file.findings)), name)
    return file.program
