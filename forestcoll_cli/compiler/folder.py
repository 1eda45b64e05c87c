"""Writes several files into one directory, all of them or none."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from forestcoll_cli.compiler.compilation import Compilation
from forestcoll_cli.compiler.groups import Group
from forestcoll_cli.support.files import drafting


class FileSet(NamedTuple):
    files: Mapping[str, Compilation]
    family: str
    """Matches the names of earlier files that these replace."""


def band_files(bands: Sequence[Compilation]) -> FileSet:
    """Earlier bands of the same collective and placement are replaced, as they would overlap."""
    files, suffix = {}, _suffix(bands[0])
    for band in bands:
        deployment = band.deployment
        assert deployment
        stem = f"{deployment.collective}-{'in' if deployment.in_place else 'out-of'}-place-from-"
        files[f"{stem}{deployment.min_size}{suffix}"] = band
    return FileSet(files, re.escape(stem) + r"\d+" + re.escape(suffix))


def group_files(groups: Sequence[Group]) -> FileSet:
    """Earlier files of the same families are replaced, as there may have been more of them."""
    suffix = _suffix(groups[0].compilation)
    families = "|".join({group.name.rpartition("-")[0] for group in groups})
    files = {group.name + suffix: group.compilation for group in groups}
    return FileSet(files, rf"({families})-\d+{re.escape(suffix)}")


def write_folder(path: str, contents: FileSet) -> list[bool]:
    """Returns whether each file was proved in full."""
    with drafting(path, replaces=contents.family) as drafts:
        return [each.write(drafts / name) for name, each in contents.files.items()]


def _suffix(compilation: Compilation) -> str:
    return ".xml" if compilation.deployment and not compilation.deployment.is_plan else ".json"
