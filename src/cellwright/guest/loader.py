"""Imports Cellwright's modules from source text, in a Python that need not have them installed.

They become the private package `_cellwright`, so a `cellwright` that this Python does have is
neither used nor disturbed. runtimes/code_bundle.py sends this file along with the sources.
"""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

PACKAGE = "_cellwright"
# A kernel that an older Cellwright, without this loader, has used has this module.
_EARLIER_GUEST = "_cellwright_wire"


class OtherVersion(Exception):
    """This Python already has the code of another version, whose hooks cannot be taken out."""


class SourceFinder:
    """An import hook for the modules in `sources`, and for the packages above them."""

    def __init__(self, sources: dict[str, str]) -> None:
        self._sources = sources

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        is_package = any(module.startswith(f"{name}.") for module in self._sources)
        if not (is_package or name in self._sources):
            return None
        return ModuleSpec(name, self, is_package=is_package)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        source = self._sources.get(module.__name__, "")
        exec(compile(source, f"<{module.__name__}>", "exec", dont_inherit=True), vars(module))


def attach(sources: dict[str, str], version: int) -> SourceFinder:
    """Makes the modules importable."""
    if PACKAGE not in sys.modules:
        # Made here, or Python would first look for it among the user's files.
        sys.modules[PACKAGE] = package = ModuleType(PACKAGE)
        vars(package).update(__path__=[], version=version, installed=set())
    if sys.modules[PACKAGE].version != version or _EARLIER_GUEST in sys.modules:
        raise OtherVersion("Another version of Cellwright has used this kernel. Restart it.")
    finder = SourceFinder(sources)
    sys.meta_path.append(finder)
    return finder


def load(sources: dict[str, str], version: int, hooks: list[str]) -> None:
    """Imports them all and leaves no import hook. Calls `install` of each of `hooks`, only once."""
    finder = attach(sources, version)
    try:
        for name in sources:
            __import__(name)
    finally:
        sys.meta_path.remove(finder)
    installed = sys.modules[PACKAGE].installed
    for name in hooks:
        if name not in installed:
            installed.add(name)
            sys.modules[name].install(sys.modules["IPython"].get_ipython())
