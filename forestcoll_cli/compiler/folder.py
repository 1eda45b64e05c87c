"""Writes several files into one directory, all of them or none."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from forestcoll_cli.compiler.compilation import Compilation
from forestcoll_cli.compiler.groups import Group
from forestcoll_cli.errors import InputError
from forestcoll_cli.text import STANDARD_STREAM


class FileSet(NamedTuple):
    files: Mapping[str, Compilation]
    family: str
    """Matches the names of earlier files that these replace."""

    def leftovers(self, folder: Path) -> Iterator[Path]:
        for old in sorted(folder.iterdir()) if folder.is_dir() else ():
            if old.name not in self.files and re.fullmatch(self.family, old.name):
                yield old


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


def check_folder(path: str) -> None:
    """Fail now, rather than after the work is done."""
    folder = Path(path).resolve()
    if path == STANDARD_STREAM or (folder.exists() and not folder.is_dir()):
        raise InputError("several files are to be written, so name a directory", path)
    if not folder.parent.is_dir():
        raise InputError("the directory above it does not exist; create that first", path)


def write_folder(path: str, contents: FileSet) -> list[bool]:
    """Returns whether each file was proved in full."""
    check_folder(path)
    folder = Path(path).resolve()
    # Drafts go beside the directory if they can: some runtimes parse everything that is in it.
    has_room = os.access(folder.parent, os.W_OK) and not folder.is_mount()
    try:
        with TemporaryDirectory(
            None, ".forestcoll-", folder.parent if has_room else folder
        ) as drafts:
            proved = [each.write(Path(drafts, name)) for name, each in contents.files.items()]
            folder.mkdir(exist_ok=True)
            for name in contents.files:
                Path(drafts, name).replace(folder / name)
        for old in contents.leftovers(folder):
            old.unlink()
    except OSError as error:
        raise InputError(f"cannot write there: {error.strerror}", path) from None
    return proved


def _suffix(compilation: Compilation) -> str:
    return ".xml" if compilation.deployment and not compilation.deployment.is_plan else ".json"
