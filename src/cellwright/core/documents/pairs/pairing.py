"""Finds the files of a pair, from a notebook's metadata, a script's header or a configuration.

jupytext is called only once one of those mentions it. Its own search for a configuration is not
used, as that would run a `.jupytext.py`.
"""

import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cellwright.core.documents.pairs.jupytext_calls import JupytextFailure, call
from cellwright.core.documents.pairs.script_access import ScriptAccess
from cellwright.errors import Refusal
from cellwright.guest.file_rules import start_of

_NAMES = ["jupytext", *(f"jupytext.{ending}" for ending in ("toml", "yml", "yaml", "json"))]
# In jupytext's order.
_CONFIGURATIONS = [*_NAMES, *(f".{name}" for name in _NAMES), ".jupytext.py", "pyproject.toml"]
_IN_PYPROJECT = re.compile(rb"^[ \t]*(\[+[ \t]*)?(tool\.)?jupytext[ \t]*[].]", re.M)
_HEADER = re.compile(r"^(# )? *jupytext:\s*$", re.M)
_HEADER_BYTES = 8000
_CONFIGURATION_BYTES = 1_000_000
_MOST_SCRIPTS = 8

# A configuration's path and text.
Configuration = tuple[str, str]


@dataclass
class Pairing:
    """A notebook's scripts, each by its path from the root, with its format in jupytext's terms."""

    scripts: dict[str, dict[str, Any]] = field(default_factory=dict)
    config: Configuration | None = None
    # Why it has none, although it may be meant to.
    obstacle: str | None = None
    # It changes only with the notebook's metadata, with the files that were read for it, or when
    # one appears that was looked for in vain. The first holds times, and the second is by folder.
    _times: dict[str, int] = field(default_factory=dict)
    _absent: dict[str, list[str]] = field(default_factory=dict)

    def look_for(self, path: Path) -> bool:
        """Whether the file exists. Either way, a change of it is noticed from now on."""
        folder, file = str(path.parent), str(path)
        if folder not in self._absent:
            self._times[folder], self._absent[folder] = _changed_ns(folder), []
        if exists := os.path.isfile(file):
            self._times[file] = _changed_ns(file)
        else:
            self._absent[folder].append(file)
        return exists

    @property
    def may_have_changed(self) -> bool:
        for path, known in self._times.items():
            if (now := _changed_ns(path)) != known:
                if path not in self._absent or any(map(os.path.isfile, self._absent[path])):
                    return True
                self._times[path] = now
        return False


def _changed_ns(path: str) -> int:
    try:
        return os.stat(path).st_ctime_ns
    except OSError:
        return 0


def has_header(text: str) -> bool:
    return bool(_HEADER.search(text, 0, _HEADER_BYTES))


def find_pairing(
    access: ScriptAccess, notebook: str, metadata: dict[str, Any], script: str | None
) -> Pairing:
    """`script` is one that may name the notebook in its header, from any folder."""
    top, found = access.caller.settings.root, Pairing()
    found.config = _configuration_for(access, top / notebook, found)
    own = metadata.get("jupytext")
    pair = []
    try:
        if found.config or "jupytext_formats" in metadata or (own and "formats" in str(own)):
            pair = call("pair_of_notebook", str(top / notebook), metadata, found.config)
    except JupytextFailure as failure:
        found.obstacle = str(failure)
    stem = posixpath.splitext(notebook)[0]
    for candidate in filter(None, (script, f"{stem}.py", f"{stem}.md")):
        if not pair and found.look_for(top / candidate):
            with suppress(JupytextFailure, Refusal):
                named = _pair_in_header(access, candidate, found.config)
                pair = named if str(top / notebook) in dict(named) else []
    scripts = [(path, fmt) for path, fmt in pair if fmt["extension"] != ".ipynb"]
    found.scripts = {os.path.relpath(path, top): fmt for path, fmt in scripts[:_MOST_SCRIPTS]}
    found.obstacle = None if found.scripts else found.obstacle
    return found


def notebook_of(access: ScriptAccess, script: str) -> str:
    """The path of the .ipynb that a script is paired with, whether or not that exists."""
    top, found = access.caller.settings.root, Pairing()
    config = _configuration_for(access, top / script, found)
    try:
        pair = _pair_in_header(access, script, config, needs_header=not config)
    except JupytextFailure as failure:
        pair, found.obstacle = [], str(failure)
    if notebook := next((path for path, fmt in pair if fmt["extension"] == ".ipynb"), None):
        return os.path.relpath(notebook, top)
    cause = f" ({found.obstacle})" if found.obstacle else ""
    raise Refusal(
        "invalid_input",
        f"{script} is not a notebook, and is not paired with one{cause}. Name an .ipynb, or pair "
        f"a script with `jupytext --set-formats ipynb,py:percent FILE`.",
    )


def _pair_in_header(
    access: ScriptAccess, script: str, config: Configuration | None, needs_header: bool = True
) -> list[tuple[str, dict[str, Any]]]:
    root = access.caller.root
    if access.against_touching(script) or not root.find(script):
        return []
    with root.open(script) as file:
        start = file.read(_HEADER_BYTES).decode("utf-8-sig", "replace")
    if needs_header and not has_header(start):
        return []
    return list(call("pair_of_script", str(root.top / script), start, config))


def _configuration_for(access: ScriptAccess, file: Path, found: Pairing) -> Configuration | None:
    top = access.caller.settings.root
    for folder in (*file.parents, *_users_folders(access)):
        is_inside = folder.is_relative_to(top)
        for name in _CONFIGURATIONS:
            path = folder / name
            # Each folder that is watched costs every call a stat.
            if not ((is_inside or os.path.isfile(path)) and found.look_for(path)):
                continue
            real = os.path.realpath(path)
            if is_inside and access.against_touching(os.path.relpath(real, top)):
                continue
            text = start_of(real, _CONFIGURATION_BYTES)
            if name == "pyproject.toml" and not _IN_PYPROJECT.search(text):
                continue
            if name.endswith(".py"):
                found.obstacle = f"{path} is code, which is never run. Write it as jupytext.toml"
                return None
            return (str(path), text.decode(errors="replace")) if text.strip() else None
    return None


def _users_folders(access: ScriptAccess) -> Iterator[Path]:
    variables = access.caller.settings.environment
    home = variables.get("HOME")
    usual = [f"{home}/.config", home] if home else []
    given = variables.get("XDG_CONFIG_HOME")
    for folder in filter(os.path.isabs, given.split(":") if given else usual):
        yield from (Path(folder, "jupytext"), Path(folder))
