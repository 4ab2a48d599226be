"""The installed packages that a cell depends on, and the versions that are loaded and installed.

The resource `package:NAME` has the version as its hash.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import re
import sys
from collections.abc import Iterable
from typing import NamedTuple

from cellwright.guest.analysis import known_libraries
from cellwright.guest.constants import BUILD_MARK, PACKAGE
from cellwright.guest.dataflow import file_hashes
from cellwright.guest.file_signatures import Signature, hash_of_content
from cellwright.guest.kernel import installed_packages, package_path
from cellwright.guest.kernel.installed_packages import normalised

# Every kernel has these loaded, and libraries name them only for their own documentation.
_FOR_DISPLAY = frozenset(
    ("ipython", "ipykernel", "jupyter-client", "pygments", "psutil", "tornado")
)
_REQUIREMENT = re.compile(r"^Requires-Dist: *([\w.-]+)(.*)", re.M)


class _Installed(NamedTuple):
    version: str
    metadata_folder: str


_installed: dict[str, _Installed] = {}
# By folder and its signature, so that a new layer does not have the others read again.
_by_folder: dict[tuple[str, Signature | None], list[tuple[str, _Installed]]] = {}
# For each top-level module: what was installed when it was loaded.
_at_load: dict[str, dict[str, _Installed]] = {}
_loaded: dict[str, str] = {}
_providers: dict[str, set[str]] = {}


def look() -> None:
    """Notices what has been installed or removed."""
    global _installed, _by_folder
    folders = [one for one in sys.path if one == package_path.folder or "-packages" in str(one)]
    signatures = [(one, file_hashes.signature_at(one)) for one in dict.fromkeys(folders)]
    if signatures == list(_by_folder):
        return
    _by_folder = {one: _by_folder.get(one) or _installed_in(one[0]) for one in signatures}
    _installed = {}
    _providers.clear()
    _used_through.cache_clear()
    for name, found in itertools.chain(*_by_folder.values()):
        _installed.setdefault(name, found)


def _installed_in(folder: str) -> list[tuple[str, _Installed]]:
    try:
        records, real = installed_packages.records_in(folder), os.path.realpath(folder)
    except OSError:
        return []
    return [
        (normalised(one[1]), _with_build(_Installed(one[2], f"{real}/{one[0]}"))) for one in records
    ]


def _with_build(found: _Installed) -> _Installed:
    """Adds a hash of the files to a version from a folder or a URL, which may be built again."""
    if mark := _text(found, BUILD_MARK):
        return found._replace(version=f"{found.version} ({mark})")
    if file_hashes.signature_at(f"{found.metadata_folder}/direct_url.json") is None:
        return found
    build = hash_of_content([_text(found, "RECORD").encode()])[:8]
    return found._replace(version=f"{found.version} ({build})")


def _text(found: _Installed, name: str) -> str:
    with contextlib.suppress(OSError):
        blocks = file_hashes.blocks_of(f"{found.metadata_folder}/{name}")
        return b"".join(blocks).decode("utf-8", "replace")
    return ""


def note_loaded(modules: Iterable[str]) -> None:
    if new := [name for name in modules if "." not in name and name not in _at_load]:
        look()
        _at_load.update(dict.fromkeys(new, _installed))
        _used_through.cache_clear()


@functools.cache
def _modules_in(found: _Installed) -> frozenset[str]:
    listed = _text(found, "top_level.txt") or _text(found, "RECORD")
    return frozenset(re.findall(r"^(\w+)(?:/|\.py\b|\.\S*\.so\b|$)", listed, re.M)) - {"tests"}


@functools.cache
def _requirements(found: _Installed) -> tuple[set[str], set[str]]:
    """The packages that it needs, and those that it can use."""
    lines = _REQUIREMENT.findall(_text(found, "METADATA").partition("\n\n")[0])
    needed = {normalised(name) for name, rest in lines if "extra" not in rest}
    return needed, {normalised(name) for name, _ in lines} - needed


def _providing(library: str) -> set[str]:
    if library not in _providers:
        alike = [name for name in _installed if normalised(library)[-4:] in name]
        # Reading the file lists of all packages can take a second.
        for names in (_installed.keys() & {normalised(library)}, alike, _installed):
            _providers[library] = {n for n in names if library in _modules_in(_installed[n])}
            if _providers[library]:
                break
    return _providers[library]


def loaded_version(resource: str) -> str | None:
    name = resource.removeprefix(PACKAGE)
    if name in _loaded:
        return _loaded[name]
    modules = _modules_in(_installed[name]) if name in _installed else ()
    then = (_at_load[module].get(name) for module in modules if module in _at_load)
    if version := next((found.version for found in then if found), None):
        _loaded[name] = version
    return version


def used_through(libraries: Iterable[str]) -> tuple[dict[str, str], dict[str, str]]:
    """By resource, the loaded versions of what these libraries need, and of what they can use."""
    return _used_through(frozenset(libraries))


@functools.lru_cache(256)
def _used_through(libraries: frozenset[str]) -> tuple[dict[str, str], dict[str, str]]:
    direct = _direct(libraries)
    optional = {one for name in direct for one in _requirements(_installed[name])[1]}
    needed = _with_requirements(direct)
    loaded = {PACKAGE + name: loaded_version(name) for name in optional - _FOR_DISPLAY}
    return needed, {r: version for r, version in loaded.items() if version and r not in needed}


def _with_requirements(names: Iterable[str]) -> dict[str, str]:
    found: dict[str, str | None] = {}
    pending = list(names)
    while pending:
        if (name := pending.pop()) not in found:
            found[name] = loaded_version(name)
            if found[name] and name in _installed:
                pending += _requirements(_installed[name])[0]
    return {PACKAGE + name: version for name, version in found.items() if version}


def _direct(libraries: Iterable[str]) -> set[str]:
    installed = (one for one in libraries if one in _at_load and _is_installed(one))
    return set().union(*map(_providing, installed))


def _is_installed(library: str) -> bool:
    members = getattr(sys.modules.get(library), "__dict__", {})
    return not (known_libraries.is_standard(library) or file_hashes.source_of(members))


def lacking(libraries: Iterable[str]) -> list[str]:
    """The packages that these libraries would use if they were installed."""
    optional = set().union(*(_requirements(_installed[name])[1] for name in _direct(libraries)))
    return sorted(optional - _installed.keys())


def installed_version(resource: str) -> str | None:
    found = _installed.get(resource.removeprefix(PACKAGE))
    return found and found.version
