"""Finding the C++ modules, each of which has a reference implementation in Python."""

import os
from importlib import import_module
from types import ModuleType


def load_native(package: str) -> ModuleType | None:
    """None if no compiler was found at install, or if FORESTCOLL_NATIVE is 0."""
    if os.environ.get("FORESTCOLL_NATIVE") == "0":
        return None
    try:
        return import_module(f"forestcoll_cli.{package}._native")
    except ImportError:
        return None
