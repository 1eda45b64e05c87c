"""Writes several files into one directory, all of them or none."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from forestcoll_cli.compiler.compilation import Compilation
from forestcoll_cli.compiler.groups import Group
from forestcoll_cli.errors import InputError


def check_folder(path: str | os.PathLike[str]) -> None:
    """Fail now, rather than after the work is done."""
    folder = Path(path).resolve()
    if folder.exists() and not folder.is_dir():
        raise InputError(
            "this is a file, and several are to be written; name a directory", str(path)
        )
    if not folder.parent.is_dir():
        raise InputError("the directory above it does not exist; create that first", str(path))


def write_bands(path: str | os.PathLike[str], bands: Sequence[Compilation]) -> dict[str, bool]:
    """Earlier bands of the same collective and placement are replaced, as they would overlap."""
    files = {}
    for band in bands:
        deployment = band.deployment
        assert deployment
        stem = f"{deployment.collective}-{'in' if deployment.in_place else 'out-of'}-place-from-"
        suffix = _suffix(band)
        files[f"{stem}{deployment.min_size}{suffix}"] = band
    return write_folder(path, files, replaced=re.escape(stem) + r"\d+" + re.escape(suffix))


def write_groups(path: str | os.PathLike[str], groups: Sequence[Group]) -> dict[str, bool]:
    """Earlier files of the same families are replaced, as there may have been more of them."""
    suffix = _suffix(groups[0].compilation)
    families = "|".join({group.name.rpartition("-")[0] for group in groups})
    files = {group.name + suffix: group.compilation for group in groups}
    return write_folder(path, files, replaced=rf"({families})-\d+{re.escape(suffix)}")


def _suffix(compilation: Compilation) -> str:
    return ".xml" if compilation.deployment and not compilation.deployment.is_plan else ".json"


def write_folder(
    path: str | os.PathLike[str], files: Mapping[str, Compilation], replaced: str = ""
) -> dict[str, bool]:
    """Each file's path, and whether it was proved in full. `replaced` matches names to remove."""
    check_folder(path)
    folder = Path(path).resolve()
    try:
        # Beside the directory, if it can be: some runtimes parse everything that is in it.
        beside = (
            folder.parent if os.access(folder.parent, os.W_OK) and not folder.is_mount() else folder
        )
        with TemporaryDirectory(prefix=".forestcoll-", dir=beside) as drafts:
            proved = {name: each.write(Path(drafts, name)) for name, each in files.items()}
            folder.mkdir(exist_ok=True)
            for name in files:
                Path(drafts, name).replace(folder / name)
        for old in folder.iterdir():
            if old.name not in files and re.fullmatch(replaced, old.name):
                old.unlink()
    except OSError as error:
        raise InputError(f"cannot write there: {error.strerror}", os.fspath(path)) from None
    return {str(Path(path, name)): in_full for name, in_full in proved.items()}
